"""End each turn with the list of the files that it changed."""

import asyncio

from hames.agent import Session
from hames.config import HamesError
from hames.features.contracts import FileOwners
from hames.features.rewind.recording import Recorder
from hames.journal import events as e
from hames.wire.text import encodable

_MOST_LISTED = 10_000


def report_soon(root: Session) -> None:
    """Journal the list beside whatever comes next, which need not wait for it."""
    state = root.state
    root.tree.tasks.start(_report(root, state.runs, ran_cells=state.last_cell_line > state.begun))


async def _report(root: Session, turn: int, *, ran_cells: bool) -> None:
    from hames.workspace.changes import NetChange, end_turn

    # The children that were stopped with the root may write until their cells have ended.
    runners = (session.runner for session in root.subtree() if session is not root)
    if ending := [runner.task for runner in runners if runner.task and runner.halting]:
        await asyncio.wait(ending)
    recorder = root.tree.part(Recorder)
    changes: list[NetChange] = []
    steps: tuple[int, ...] = ()
    async with recorder.lock:
        complete = await recorder.end_turn()
        try:
            if root.settings.checkpoints:
                changes, steps = await asyncio.to_thread(end_turn, recorder.store, root.id)
        except HamesError as error:
            unknown = encodable(str(error))
        else:
            # With no steps, a host that could not record them may have crashed.
            unrecorded = ran_cells and not steps and root.settings.sandbox != "read-only"
            unknown = "" if complete and not unrecorded else _why_unknown(root)
    listed = changes[:_MOST_LISTED]
    users = root.tree.part(FileOwners).users_files()  # which no cell can have changed
    listed = [each._replace(doubt="unsure") if each.path in users else each for each in listed]
    root.record(
        e.Changed(
            turn,
            files={change.name: change.kind for change in listed},
            more=len(changes) - len(listed),
            doubts={change.name: change.doubt for change in listed if change.doubt},
            unknown=unknown,
            steps=steps,
        )
    )


def _why_unknown(root: Session) -> str:
    return "Checkpoints have failed." if root.settings.checkpoints else "Checkpoints are off."
