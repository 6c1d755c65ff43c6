"""Checkpoints of the workspace, what each turn changed in it, and going back."""

import asyncio
import contextlib

from hames.agent import Hames, Session
from hames.agent.hooks import Delivery
from hames.agent.operations import Table, Trait
from hames.config import HamesError
from hames.features.contracts import FileHistory
from hames.features.rewind import recording, rewinding, turns
from hames.features.rewind.recording import Recorder
from hames.journal import Event
from hames.journal import events as e
from hames.workspace import Files, Reach

operations = Table[Session]()


def setup(hames: Hames) -> None:
    hames.operations |= operations
    hames.parts[FileHistory] = _History
    hames.around_work.insert(0, recording.around)  # outermost: what a guard undoes is the agent's
    hames.on_close(lambda tree: tree.part(Recorder).close())

    @hames.before_delivery
    async def before_request(session: Session, delivery: Delivery) -> None:
        if session.parent:
            return
        ticks = [message for message in delivery.messages if message.source == "schedule"]
        if delivery.requests:
            rewinding.checkpoint_soon(session, delivery.requests[0].text)
        elif ticks and not session.state.active:
            last_run = session.state.changed
            if not last_run or last_run.files:  # idle ticks would push older checkpoints out
                rewinding.checkpoint_soon(session, f"scheduled: {ticks[0].text}")

    @hames.on_event.of(e.Continued, e.Ended, e.JobEnded)
    def follow(session: Session, event: Event) -> None:
        if isinstance(event, e.Continued):
            rewinding.checkpoint_soon(session, f"continuation {session.state.continuations}")
        elif isinstance(event, e.Ended) and not session.parent:
            turns.report_soon(session)
        else:
            session.tree.part(Recorder).work_ended()


class _History(FileHistory):
    def originals(self) -> Files | None:
        with contextlib.suppress(HamesError):
            if taken := rewinding.checkpoints(self.tree.root.journal.path):
                return self.tree.part(Recorder).store.originals(taken[0].id)
        return None

    async def changed_by_others(self) -> set[str]:
        with contextlib.suppress(HamesError):
            skipped = (await rewinding.preview(self.tree.root, 1, "own")).skipped
            return {path for path, reason in skipped.items() if reason == "others"}
        return set()


@operations.add("branch")
async def _branch(session: Session, leaf: int) -> None:
    rewinding.branch(session, leaf)


@operations.add("checkpoints", Trait.QUERY)
async def _checkpoints(session: Session) -> list[e.Checkpointed]:
    return await asyncio.to_thread(rewinding.checkpoints, session.tree.root.journal.path)


@operations.add("diff", Trait.QUERY)
async def _diff(session: Session, number: int, stat: bool = False) -> str:
    """What anyone has changed in the files since a checkpoint."""
    return await rewinding.diff(session.tree.root, number, stat)


@operations.add("rewind.preview", Trait.QUERY)
async def _preview_rewind(session: Session, number: int, reach: Reach = "own") -> rewinding.Report:
    work = rewinding.preview(session.tree.root, number, reach)
    return await session.tree.tasks.finish(work)


@operations.add("rewind")
async def _rewind(
    session: Session, number: int, scope: rewinding.Scope = "both", reach: Reach = "own"
) -> rewinding.Report:
    """Rewind. `reach` is `own` for this session's changes, `force` for doubtful too, or `all`."""
    work = rewinding.rewind(session.tree.root, number, scope, reach)
    return await session.tree.tasks.finish(work)
