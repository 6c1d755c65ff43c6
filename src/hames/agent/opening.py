"""Opening a tree: new, resumed or forked. Whatever is wrong is refused before anything is kept."""

import asyncio
import contextlib
import os
import resource
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hames.agent import answers, budget, kernels, loop, schedules
from hames.agent.session import Session
from hames.agent.tree import Listener, Tree
from hames.config import (
    HamesError,
    Home,
    Settings,
    UsageError,
    check,
    load_settings,
    override,
    working_folder,
)
from hames.config.settings import PATH_SETTINGS
from hames.journal import Folder, Journal, load, new_id
from hames.journal import events as e
from hames.sandbox import available, caveats, confine, policy_for
from hames.version import __version__
from hames.wire.text import one_line, user_path

_NO_SANDBOX = "This machine has no sandbox that hames can use (`hames doctor` says why)."
# A kernel's sandbox is fixed when it starts.
_KERNEL_SETTINGS = {*PATH_SETTINGS, "sandbox", "network", "allow_ports", "pass_env", "held_out"}
_KERNEL_SETTINGS |= {"kernel_memory", "kernel_command"}


class Opening(msgspec.Struct, frozen=True, kw_only=True):
    """Which tree to open, and how. `settings` are flags: they lie over the files, and last."""

    cwd: str | None = None  # None: where a resumed session was
    settings: dict[str, Any] = {}
    resume: str | None = None  # a root's id
    fork: tuple[str, str] | None = None  # a root's id, and that of the session to copy
    leaf: int | None = None  # the line from which a fork goes on
    id: str | None = None  # for a new root
    name: str | None = None
    warm: bool = True  # start a kernel before a cell needs one
    needs_model: bool = True
    owns_process: bool = True  # False leaves the limits of an embedding program as they are


async def open_tree(
    home: Home, env: Mapping[str, str], opening: Opening, listener: Listener | None = None
) -> Tree:
    """Nothing runs until a message arrives or `take_up` is called. The caller closes the tree."""
    folder = Folder.of(home, opening.resume or opening.id or new_id())
    source = opening.fork[0] if opening.fork else opening.resume  # the root has the flags
    with contextlib.ExitStack() as undo:
        lock = None
        if opening.resume:
            undo.callback(os.close, lock := folder.lock())
        past = load(Folder.of(home, source).journal(source)).state if source else None
        cwd = _working_folder(opening, past.cwd if past else "")
        flags = override(past.settings if past else {}, check(opening.settings, "settings"))
        settings, warnings = _settings(home, cwd, flags)
        tree = Tree(home, env, folder, cwd, settings, warm=opening.warm)
        try:
            if opening.needs_model:
                tree.endpoint(None)
                if opening.warm:
                    tree.launcher.start()
            if lock is None:
                undo.callback(shutil.rmtree, folder.path, ignore_errors=True)
                undo.callback(os.close, lock := folder.lock())
                await _create(tree, opening)
            _load(tree)
            if opening.needs_model:
                warnings += await vet(tree)
            tree.listeners += [listener] if listener else []
            await _announce(tree, opening, flags, warnings)
        except BaseException:
            await tree.close()
            raise
        tree.lock = lock
        undo.pop_all()
    if opening.owns_process:
        _allow_many_descriptors()
    tree.own(kernels.sweep(tree.root), keeps_busy=False)
    schedules.start(tree.root)
    return tree


def take_up(tree: Tree) -> None:
    """Go on with whatever the last host left unfinished."""
    if tree.taken_up and not tree.broken:
        return
    tree.taken_up, tree.broken = True, None
    for session in list(tree.sessions.values()):
        answers.report(session)
        if not kernels.is_live(session):
            kernels.forget_jobs(session, wake=True)
    for session in list(tree.sessions.values()):
        loop.wake(session)
    tree.watch_time()


async def configure(tree: Tree, changes: Mapping[str, Any]) -> None:
    """Change settings under a live tree. If they are refused, the old ones stay."""
    flags, old = override(tree.root.state.settings, check(changes, "settings")), tree.settings
    settings, warnings = _settings(tree.home, tree.cwd, flags)
    new_kernels = any(getattr(old, key) != getattr(settings, key) for key in _KERNEL_SETTINGS)
    if new_kernels and not tree.quiet.is_set():
        raise UsageError("The sandbox cannot change while agents work. Stop them first.")
    tree.apply(settings)
    try:
        warnings += await vet(tree) + await _arm(tree, afresh=False)
    except BaseException:
        tree.apply(old)
        raise
    tree.root.record(e.Configured(flags))
    for _ in range(settings.max_agents - old.max_agents):
        tree.slots.release()
    for _ in range(old.max_agents - settings.max_agents):  # taken for good, as they come free
        tree.own(tree.slots.acquire(), keeps_busy=False)
    for warning in warnings:
        tree.root.notice(warning, "warning", once=True)
    if new_kernels:
        await asyncio.gather(*map(kernels.unload, list(tree.loaded)))


async def vet(tree: Tree) -> list[str]:
    """Refuse settings that cannot be honoured. Returns warnings."""
    settings = tree.settings
    for model in {None, settings.side_model, settings.fallback_model, settings.refine_model}:
        await budget.require_price(tree.root, tree.endpoint(model))
    if settings.held_out and not os.path.isdir(settings.held_out):
        raise UsageError(f"The held-out folder {settings.held_out} does not exist.")
    if (settings.tools, settings.tool_mode) == ("shell", "text"):
        raise UsageError("tools=shell needs a model with tool calls. Leave out --tool-mode text.")
    if any(not gate.strip() for gate in settings.gates):
        raise UsageError("A gate is empty, so it would always pass. Give it a command.")
    if tree.autonomous or settings.sandbox != "workspace":
        require_sandbox(tree)
    elif not available(settings):
        return [f"{_NO_SANDBOX} Cells run with all your rights."]
    policy = policy_for(settings, tree.home, tree.env, workspace=tree.cwd, own=[])
    if (ruleset := confine(policy).ruleset) is not None:
        os.close(ruleset)
    return caveats(policy)


def require_sandbox(tree: Tree) -> None:
    """Unattended work without a sandbox must be asked for by name."""
    if tree.settings.sandbox not in ("off", "strict") and not available(tree.settings):
        raise UsageError(f"{_NO_SANDBOX} To run without one, pass --sandbox off.")


def rename(session: Session, name: str) -> None:
    if not name or name != one_line(name, 200):
        raise UsageError("A name is one line of 1 to 200 characters.")
    siblings = session.parent.children.values() if session.parent else ()
    if any(each.state.name == name and each is not session for each in siblings):
        raise UsageError(f"A sibling is named {name!r} already. Choose another name.")
    session.record(e.Renamed(name))


def _working_folder(opening: Opening, last: str) -> Path:
    if opening.cwd or not last or os.path.isdir(last):
        return working_folder(opening.cwd or last or ".")
    if not opening.needs_model:  # it can still be stopped or renamed
        return Path(last)
    how = f"--fork {opening.fork[1]}" if opening.fork else f"-r {opening.resume}"
    raise UsageError(
        f"The working folder {last} does not exist. Put it back, or go on in another: "
        f"hames {how} --cwd DIR"
    )


def _settings(home: Home, cwd: Path, flags: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    settings, warnings = load_settings(home, cwd, flags)

    def absolute(path: str) -> str:
        return str((cwd / user_path(path)).resolve())

    paths: dict[str, Any] = {k: tuple(map(absolute, getattr(settings, k))) for k in PATH_SETTINGS}
    paths["held_out"] = settings.held_out and absolute(settings.held_out)
    return msgspec.structs.replace(settings, **paths), warnings


async def _create(tree: Tree, opening: Opening) -> None:
    id = tree.folder.root
    start = e.Started(e.VERSION, id, str(tree.cwd), __version__)
    journal = Journal.create(tree.folder.journal(id), tree.redactor, start)
    if opening.fork:
        try:
            await asyncio.to_thread(
                _copy, Folder.of(tree.home, opening.fork[0]), opening.fork[1], tree
            )
        except OSError as error:
            raise HamesError(f"Cannot copy session {opening.fork[1]}: {error}") from None
        journal = Journal(journal.path, tree.redactor)
        journal.append(e.Forked(opening.fork[1]))
        tree.learning.store.inherit(*opening.fork)
        if opening.leaf is not None:
            journal.append(e.Branched(opening.leaf))


def _copy(source: Folder, session: str, tree: Tree) -> None:
    """The conversation, the inputs and the variables; not the children or the spend."""
    target, id = tree.folder, tree.folder.root
    with source.journal(session).open("rb") as old, target.journal(id).open("ab") as new:
        old.readline()
        shutil.copyfileobj(old, new)
    kept = [(source.files(session), target.files(id))]
    kept += [(source.scratch(session) / part, target.scratch(id) / part) for part in _SAVED]
    for old_folder, new_folder in kept:
        # A kernel wrote these, so a link is copied as a link and never followed.
        if old_folder.is_dir() and not old_folder.is_symlink():
            shutil.copytree(old_folder, new_folder, symlinks=True)
    for part in load(source.journal(session)).state.inputs:
        original, copy = source.path / part.file, target.path / part.file
        if original.resolve() == original and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            moved = target.files(id) / original.name
            moved.rename(copy) if moved.exists() else shutil.copyfile(original, copy)


_SAVED = ("snapshot", "stored", "packages")


def _load(tree: Tree) -> None:
    journals: dict[str | None, list[Journal]] = {}
    for path in tree.folder.journals():
        journal = Journal(path, tree.redactor)
        if path.stem == tree.folder.root:
            tree.root = tree.adopt(journal, None)
        else:
            journal.shelve()
            # One whose first line is damaged no longer names its parent.
            journals.setdefault(journal.state.start.parent or tree.folder.root, []).append(journal)
    todo = [tree.root]
    while todo:
        parent = todo.pop()
        born = sorted(journals.pop(parent.id, []), key=lambda journal: journal.state.start.time)
        todo += [tree.adopt(journal, parent) for journal in born]


async def _announce(
    tree: Tree, opening: Opening, flags: dict[str, Any], warnings: list[str]
) -> None:
    root = tree.root
    warnings += await _arm(tree, afresh=root.state.closed)
    # After a crash, the last host's cells have had no last look either.
    unchecked = not root.state.closed and tree.cwd.is_dir()
    tree.cells_at_open = 0 if unchecked else root.state.cells
    if not opening.resume:
        tree.publish(root.id, root.state.start)
    for session in tree.sessions.values():
        if (session is root and opening.resume) or session.state.active:
            session.record(e.Opened())
        warnings += _damage(session.journal)
    if (flags, str(tree.cwd)) != (root.state.settings, root.state.cwd):
        root.record(e.Configured(flags, str(tree.cwd)))
    if opening.name:
        rename(root, opening.name)
    for warning in warnings:
        root.notice(warning, "warning", once=True)


async def _arm(tree: Tree, *, afresh: bool) -> list[str]:
    """After an orderly close the protected paths were intact, so changes since are the user's."""
    if not (tree.settings.protect or tree.settings.gates) or not tree.cwd.is_dir():
        return []
    if afresh:
        await asyncio.to_thread(tree.guard.rearm)
    return await asyncio.to_thread(tree.guard.arm)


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
