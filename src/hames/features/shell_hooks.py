"""The setting `hooks`: shell commands that run around cells and runs. See docs/extending.md."""

import asyncio
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from hames.agent import Hames, Session, Tree, sandboxes
from hames.agent.hooks import Delivery, FinishedCell, Work
from hames.base.files import write_whole
from hames.config import HamesError
from hames.config.settings import Hook, HookEvent
from hames.features.contracts import Failures
from hames.guest.environment import project_environment
from hames.journal import events as e
from hames.journal import new_id
from hames.kernel import Capture
from hames.sandbox import Policy
from hames.wire.text import encodable

if TYPE_CHECKING:
    from hames.workspace.stamps import FileStamps

_REFUSES = 2  # the exit status
_NO_SCRIPT = re.compile(r"\S+: (can't open file |\d+: cannot open ).*No such file.*\Z")


class _Stamps:
    """The stamps of the files in the tree's own folder, or in a child's worktree."""

    def __init__(self, owner: Tree | Session) -> None:
        self.files: FileStamps | None = None


class _Changes:
    """Runs `after_change` for what a session's cells write, and the jobs that it waits for."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.follows_a_job = False  # so the watch goes on between cells

    async def watch(self) -> None:
        if _configured(self._session, "after_change"):
            await asyncio.to_thread(_stamps(self._session).begin, self._session.id)

    async def run_hooks(self) -> list[str]:
        session = self._session
        if not _configured(session, "after_change"):
            return []
        self.follows_a_job = _awaits_a_job(session)
        notes = []
        if paths := await asyncio.to_thread(_stamps(session).end, session.id):
            notes = await _run_all(session, "after_change", paths=[*map(encodable, paths)])
        if self.follows_a_job:
            await self.watch()
        return notes


def _awaits_a_job(session: Session) -> bool:
    return any(job.wakes for job in session.state.jobs.values())


def setup(hames: Hames) -> None:
    @hames.before_delivery
    async def start(session: Session, delivery: Delivery) -> None:
        if not (session.parent or session.state.active):
            text = "\n".join(message.text for message in delivery.requests)
            if refusals := await _run_all(session, "start", text=text):
                raise HamesError(refusals[0])

    @hames.before_delivery
    async def after_a_job(session: Session, delivery: Delivery) -> None:
        if session.part(_Changes).follows_a_job and not _awaits_a_job(session):
            notes = await session.part(_Changes).run_hooks()
            delivery.ids += [session.tell(note, "passive") for note in notes]

    @hames.before_cell
    async def before_cell(session: Session, code: str) -> str | None:
        if not session.settings.hooks:
            return None
        if refusals := await _run_all(session, "before_cell", code=code):
            return refusals[0]
        if not session.part(_Changes).follows_a_job:
            await session.part(_Changes).watch()
        return None

    @hames.after_cell
    async def after_cell(session: Session, cell: FinishedCell) -> list[str]:
        if not session.settings.hooks:
            return []
        notes = await session.part(_Changes).run_hooks()
        facts = {"code": cell.code, "status": cell.status, "output": cell.output}
        return notes + await _run_all(session, "after_cell", **facts)

    @hames.on_event.of(e.Ended)
    def end(session: Session, event: e.Ended) -> None:
        session.part(_Changes).follows_a_job = False  # what changes now may be the user's
        if not session.parent and _configured(session, "end"):
            session.tree.tasks.start(_after_run(session, event))

    @hames.on_close
    async def close(tree: Tree) -> None:
        if files := tree.part(_Stamps).files:
            files.close()


async def _after_run(root: Session, ending: e.Ended) -> None:
    if ending.status != "interrupted":  # an interruption ends these hooks, unless it started them
        await asyncio.wait([root.spawn(_run_end_hooks(root, ending))])
    else:
        await _run_end_hooks(root, ending)


async def _run_end_hooks(root: Session, ending: e.Ended) -> None:
    for hook in _configured(root, "end"):
        if failure := _failure(
            hook, *await _run(root, hook, status=ending.status, text=ending.text)
        ):
            root.notice(failure, "warning")


def _configured(session: Session, event: HookEvent) -> list[Hook]:
    return [hook for hook in session.settings.hooks if hook.on == event]


def _stamps(session: Session) -> "FileStamps":
    from hames.workspace.stamps import FileStamps

    tree = session.tree
    # To follow every child's worktree would use up the user's watches.
    shared = session.cwd == tree.cwd
    part = tree.part(_Stamps) if shared else session.part(_Stamps)
    if not part.files:
        part.files = FileStamps(session.cwd, [tree.home.config, tree.home.data], follow=shared)
    return part.files


async def _run_all(session: Session, event: HookEvent, **facts: Any) -> list[str]:
    """Run an event's hooks, and return their objections. A failed `before_cell` hook objects."""
    objections = []
    for hook in _configured(session, event):
        if session.runner.halting:
            break
        running = session.spawn(_run(session, hook, **facts), report=False)
        await asyncio.wait([running])  # an interruption ends the hook, and keeps the cell's result
        if running.cancelled():
            break
        code, output = running.result()
        if code == _REFUSES and not _did_not_start(code, output):
            objections.append(f"The user's hook `{hook.command}` says: {output or 'no.'}")
        elif failure := _failure(hook, code, output):
            session.notice(failure, "warning", once=True)
            objections += [failure] if event == "before_cell" else []
    return objections


def _did_not_start(code: int | None, output: str) -> bool:
    """Python and dash end with the status of a refusal when their script is missing."""
    return code in (126, 127) or (code == _REFUSES and bool(_NO_SCRIPT.match(output)))


def _failure(hook: Hook, code: int | None, output: str) -> str:
    if code == 0:
        return ""
    end = f"timed out after {hook.timeout:g} s" if code is None else f"failed with exit code {code}"
    return f"The {hook.on} hook `{hook.command}` {end}. {output}".strip()


async def _run(session: Session, hook: Hook, **facts: Any) -> tuple[int | None, str]:
    """Run a hook. Returns its exit code, None if it timed out, and its output."""
    tree = session.tree
    if hook.sandbox:
        scratch = tree.folder.scratch("hooks")
        policy, env = tree.sandbox(session.cwd, scratch, read_only=session.read_only)
        env = project_environment(session.cwd, env)
    else:
        policy = Policy("off", session.cwd)
        env = tree.env
    facts = {"event": hook.on, "session": session.id, "cwd": encodable(str(session.cwd))} | facts
    facts |= {"read_only": True} if session.read_only else {}
    file: Path = tree.folder.files(session.id) / f"hook-{new_id()}.json"
    write_whole(file, msgspec.json.encode(tree.redactor.value(facts)) + b"\n")
    command = f"exec <{shlex.quote(str(file))}\n{hook.command}"
    capture = Capture(session.text_limit // 4, tree.redactor)
    # What it writes after a cell is part of that cell's work.
    work: Work = "cell" if hook.on.startswith("after") else "tool"
    try:
        async with tree.hooks.working(session, work):
            launcher = tree.launcher if hook.sandbox else tree.trusted_launcher
            code = await launcher.run(policy, command, env, capture, hook.timeout, "hook")
    finally:
        os.unlink(file)
    output = capture.text().strip()
    if _did_not_start(code, output):
        tree.part(Failures).append(_failure(hook, code, output))
    if code and (explained := sandboxes.explained(session, policy, output)) != output:
        output = f"{explained}\n[To open nothing for the agent, give the hook `sandbox = false`.]"
    return code, output
