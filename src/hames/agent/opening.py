"""Opening a tree (new, resumed or forked) and closing it. A refusal leaves nothing behind."""

import asyncio
import contextlib
import os
import resource
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from hames.agent import deadline, kernels, loop, requests, stored_flags
from hames.agent.configuring import check_settings, read_settings
from hames.agent.hooks import texts
from hames.agent.runner import DETACH
from hames.agent.session import Hames, Listener, Tree
from hames.config import HamesError, Home, Settings, UsageError, check, override, working_folder
from hames.config.load import require_trusted_checks
from hames.journal import Folder, Journal, load, new_id
from hames.journal import events as e
from hames.models.endpoint import UnknownProvider
from hames.version import __version__


class Opening(msgspec.Struct, frozen=True, kw_only=True):
    """Which tree to open, and how. `settings` are flags: they lie over the files, and last."""

    cwd: str | None = None  # None: where a resumed session was
    settings: dict[str, Any] = {}
    resume: str | None = None  # a root's id
    fork: tuple[str, str] | None = None  # a root's id, and that of the session to copy
    leaf: int | None = None  # the line from which a fork goes on
    id: str | None = None  # for a new root
    name: str | None = None
    modes: tuple[str, ...] = ()  # what features are to switch on, such as "plan"
    warm: bool = True  # start a kernel before a cell needs one
    needs_model: bool = True
    unattended: bool = False  # nobody is there to read a warning
    can_ask: bool = False  # somebody can answer an agent's question, now or later
    owns_process: bool = True  # False leaves the limits of an embedding program as they are


async def open_tree(
    home: Home,
    env: Mapping[str, str],
    opening: Opening,
    features: Callable[[Home, Mapping[str, str], Path, Settings], Hames],
    listener: Listener | None = None,
) -> Tree:
    """Nothing runs until a message arrives or `recover` is called. The caller closes the tree."""
    folder = Folder.of(home, opening.resume or opening.id or new_id())
    source = opening.fork[0] if opening.fork else opening.resume  # the root has the flags
    with contextlib.ExitStack() as undo:
        lock = None
        journal = source and Folder.of(home, source).existing(source)  # a lock makes its folder
        if opening.resume:
            undo.callback(os.close, lock := folder.lock())
        past = load(journal).state if journal else None
        if past and past.worktree and opening.cwd == past.workspace:
            opening = msgspec.structs.replace(opening, cwd=None)  # its project is meant
        cwd = _working_folder(opening, past.cwd if past else None)
        flags = override(past.settings if past else {}, check(opening.settings, "settings"))
        flags = stored_flags.restored_flags(home, env, flags)
        if opening.needs_model:
            stored_flags.require_restored(flags)
        settings, warnings = read_settings(home, cwd, flags)
        if opening.unattended:
            require_trusted_checks(home, cwd, flags)
        hooks = features(home, env, cwd, settings)
        requests.setup(hooks)
        deadline.setup(hooks)
        tree = Tree(home, env, folder, cwd, settings, hooks, loop.wake)
        tree.flags = flags
        tree.warm = opening.warm
        tree.can_ask = opening.can_ask
        tree.needs_model = opening.needs_model
        try:
            if opening.needs_model:
                tree.endpoint(None)
                if opening.warm:
                    tree.launcher.start()
            if lock is None:
                undo.callback(_remove, folder)
                undo.callback(os.close, lock := folder.lock())
                await _create(tree, opening)
            _load(tree)
            if listener:
                tree.listeners.append(listener)
            if opening.fork and not opening.resume:
                for inherit in hooks.on_fork:
                    inherit(tree, *opening.fork)
            for prepare in hooks.before_open:
                await prepare(tree, opening.modes)
            if opening.needs_model:
                warnings += await check_settings(tree)
            for hook in hooks.on_open:
                warnings += texts(await hook(tree))
            _announce(tree, opening, warnings)
            for switch_on in hooks.after_open:
                await switch_on(tree, opening.modes)
        except BaseException as error:
            await close_tree(tree)
            if isinstance(error, UnknownProvider) and hooks.problems:  # the likely cause
                raise UsageError("\n".join([*hooks.problems, str(error)])) from None
            raise
        tree.lock = lock
        undo.pop_all()
    if opening.owns_process:
        _allow_many_descriptors()
    tree.tasks.start(kernels.sweep(tree.root), keeps_busy=False)
    return tree


def recover(tree: Tree) -> None:
    """Go on with whatever the last host left unfinished."""
    if tree.recovered and not tree.broken:
        return
    tree.recovered = True
    tree.broken = None
    for hook in tree.hooks.on_recover:
        hook(tree)
    for session in list(tree.sessions.values()):
        if not session.kernel.is_live:
            kernels.forget_jobs(session, wake=True)
    for session in list(tree.sessions.values()):
        loop.wake(session)


async def close_tree(tree: Tree) -> None:
    """Unfinished runs stay unfinished in their journals, for the next host to recover."""
    tree.closing = True
    try:
        for session in tree.sessions.values():
            session.runner.halt(DETACH)
        await tree.tasks.quiet.wait()
        await asyncio.gather(*map(kernels.unload, list(tree.loaded)), return_exceptions=True)
    finally:
        await tree.tasks.cancel_all()
        await tree.launcher.close()
        await tree.trusted_launcher.close()
        await tree.models.aclose()
        await _sign_off(tree)


async def _sign_off(tree: Tree) -> None:
    try:
        for hook in tree.hooks.on_close:
            with contextlib.suppress(HamesError, OSError):
                await hook(tree)
        if tree.lock is not None:
            with contextlib.suppress(HamesError, OSError):
                tree.root.record(e.Closed())
            await tree.tasks.quiet.wait()  # for an extension that follows that event
            await tree.syncer.flush()
    finally:
        if tree.lock is not None:
            os.close(tree.lock)
            tree.lock = None


def _working_folder(opening: Opening, last: str | None) -> Path:
    """`last` is where the journal says that the session worked."""
    if opening.cwd or last is None or os.path.isdir(last):
        return working_folder(opening.cwd or last or ".")
    how = f"--fork {opening.fork[1]}" if opening.fork else f"-r {opening.resume}"
    if not last:  # this process's own folder is no substitute: a background host's is the root
        raise UsageError(
            "The session's journal is damaged, and no longer says in which folder it worked. "
            f"Name one: hames {how} --cwd DIR"
        )
    if not opening.needs_model:  # it can still be stopped or renamed
        return Path(last)
    raise UsageError(
        f"The working folder {last} does not exist. Put it back, or go on in another: "
        f"hames {how} --cwd DIR"
    )


def _remove(folder: Folder) -> None:
    import shutil

    for made in (folder.path, folder.private):
        shutil.rmtree(made, ignore_errors=True)


async def _create(tree: Tree, opening: Opening) -> None:
    id = tree.folder.root
    start = e.Started(e.VERSION, id, str(tree.cwd), __version__)
    Journal.create(tree.folder.journal(id), tree.redactor, start)
    if opening.fork:
        from hames.agent.forking import fork

        await fork(tree, *opening.fork, opening.leaf)


def _load(tree: Tree) -> None:
    journals: dict[str | None, list[Journal]] = {}
    for path in tree.folder.journals():
        journal = Journal(path, tree.redactor)
        if path.stem == tree.folder.root:
            tree.root = tree.adopt(journal, None)
        else:
            journal.drop_view()
            # One whose first line is damaged no longer names its parent.
            journals.setdefault(journal.state.start.parent or tree.folder.root, []).append(journal)
    todo = [tree.root]
    while todo:
        parent = todo.pop()
        born = sorted(journals.pop(parent.id, []), key=lambda journal: journal.state.start.time)
        todo += [tree.adopt(journal, parent) for journal in born]


def _announce(tree: Tree, opening: Opening, warnings: list[str]) -> None:
    root = tree.root
    if not opening.resume:
        tree.publish(root.id, root.state.start)
    for session in tree.sessions.values():
        if (session is root and opening.resume) or session.state.active:
            session.record(e.Opened())
        warnings += _damage(session.journal)
    flags = stored_flags.storable_flags(tree)
    if (flags, str(tree.project)) != (root.state.settings, root.state.cwd):
        root.record(e.Configured(flags, str(tree.project)))
    if opening.name:
        root.rename(opening.name)
    for warning in warnings:
        root.notice(warning, "warning", once=True)


def _damage(journal: Journal) -> list[str]:
    notes = []
    if journal.repaired:
        notes.append(f"The last line of {journal.path} was torn by a crash, and is removed.")
    if journal.damaged:
        numbers = ", ".join(map(str, journal.damaged[:10]))
        notes.append(f"{journal.path} is damaged at line {numbers}. Skipping what stood there.")
    return notes


def _allow_many_descriptors() -> None:
    """Each kernel takes two, and some systems start at 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
