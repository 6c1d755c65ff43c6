"""Run the model's calls as cells. Each call gets exactly one result, and runs at most once."""

import time
from collections import deque
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from hames.agent import cuts, kernels, sandboxes
from hames.agent.gist import gist_of
from hames.agent.hooks import FinishedCell, texts
from hames.agent.prompt_style import style_of
from hames.agent.session import Session
from hames.agent.tools import code_of
from hames.config import UsageError
from hames.journal import events as e
from hames.kernel import Capture, Outcome
from hames.kernel.output import LiveOutput
from hames.models import Call, Image
from hames.sandbox import explain_denial, is_attempt
from hames.wire.text import one_line


class CellMedia:
    """What the running cell has attached to its result."""

    def __init__(self, session: Session) -> None:
        self.images: list[Image] = []
        self.diffs: list[str] = []
        self.failed: deque[e.FailedCommand] = deque(maxlen=20)
        self.capture: Capture | None = None  # of its output
        self.streams: dict[int, LiveOutput] = {}  # of its shell commands, by their pids

    def take(self) -> dict[str, Any]:
        """The fields of the cell's result. Nothing is left for the next cell."""
        taken = {"images": (*self.images,), "diffs": (*self.diffs,), "failed": (*self.failed,)}
        for collected in (self.images, self.diffs, self.failed, self.streams):
            collected.clear()
        self.capture = None
        return taken


async def run_call(session: Session, call: Call) -> None:
    try:
        code = code_of(_as_written(session, call), session.settings)
        for hook in session.tree.hooks.before_cell:
            if refusal := await hook(session, code):
                raise UsageError(f"This cell was refused, and did not run: {refusal}")
    except UsageError as error:
        session.record(e.CellEnded(call.id, "skipped", str(error)))
        return
    session.runner.describe(one_line(gist_of(code)))
    if session.runner.waits:  # a background task of its kernel waits for agents that need the slot
        session.runner.give_slot()
    await _run(session, call, code)


async def _run(session: Session, call: Call, code: str) -> None:
    tree = session.tree
    number = session.state.cells + 1
    await sandboxes.before_cell(session)
    kernel = await kernels.ensure(session)
    with ExitStack() as until_recorded:
        async with tree.hooks.working(session, "cell"):
            news = kernels.take_news(session)
            began = time.monotonic()
            session.record(e.CellStarted(number, call.id, code))
            reply = kernel.begin(code, number)
            # The cell need not wait for the rest, and nothing is read from it before the await.
            for prepare in tree.hooks.during_cell:
                prepare(session)
            if not style_of(session).as_text:
                tree.models.encode_ahead(session.endpoint, session.id, session.view.messages)
            spool = tree.folder.output(session.id, number)
            capture = session.part(CellMedia).capture = _capture(session, spool)
            stop = until_recorded.enter_context(session.runner.running_cell())
            outcome = await kernel.finish(reply, capture, stop)
            seconds = round(time.monotonic() - began, 3)
        if not kernel.alive and not session.runner.halting:
            await kernels.ensure(session)

        whole = f"history.output({number})" if session.settings.history else ""
        output = capture.text(cuts.from_file(session, spool, whole)).rstrip()
        policy = sandboxes.next_policy(session)
        printed = "\n".join([output, *outcome.notes])  # a quick job's output is in a note
        denial = explain_denial(policy, printed) if policy else None
        notes = [
            news,
            _interruption_note(session, outcome),
            *outcome.notes,
            kernels.take_news(session),
            denial,
        ]
        cell = FinishedCell(number, code, outcome.status, output, outcome.memory)
        for hook in tree.hooks.after_cell:
            notes += texts(await hook(session, cell))

    said = "\n".join(f"[{note}]" for note in notes if note)
    said = cuts.clip_to_file(session, said, session.text_limit, f"notes-{number}.txt")
    session.record(
        e.CellEnded(
            call.id,
            outcome.status,
            f"{output}\n{said}".strip("\n") or "(no output)",
            number,
            seconds,
            capture.spooled > 0,
            **session.part(CellMedia).take(),
            denied=bool(denial and policy and is_attempt(policy, printed)),
        )
    )


def _capture(session: Session, spool: Path) -> Capture:
    show = partial(session.show, "output")
    redactor, spool_limit = session.tree.redactor, session.settings.output_spool
    return Capture(session.text_limit, redactor, spool, spool_limit, show)


async def recover_calls(session: Session) -> None:
    """Close the calls that a crash left open, and say what the new kernel holds."""
    if session.state.running:
        await kernels.ensure(session)
    abandon_calls(session)


def abandon_calls(session: Session) -> None:
    for call in list(session.view.open):
        running = session.state.running
        if running and running.call == call.id:
            text = (
                "This cell was cut off, and its outcome is unknown: it may have run in part or in "
                "full. It was not run again. Check its effects before you repeat it. "
            )
            text = f"[{text}{kernels.take_news(session)}".strip() + "]"
            session.record(e.CellEnded(call.id, "unknown", text, running.cell))
        else:
            text = "[This cell was not run, as the session was interrupted first.]"
            session.record(e.CellEnded(call.id, "skipped", text))


def _as_written(session: Session, call: Call) -> Call:
    """The call with its secrets, which the context's copy lacks."""
    reply = session.journal.unredacted(e.Replied)
    return reply.message.calls[-len(session.view.open)] if reply else call


def _interruption_note(session: Session, outcome: Outcome) -> str:
    kept = " Variables are kept." if session.kernel.is_live and not session.kernel.news else ""
    if outcome.status == "timeout":
        return (
            f"Interrupted: the cell timed out at its limit of {session.settings.cell_timeout:g} s "
            f"(--cell-timeout).{kept} Run long work with bash(..., background=True)."
        )
    return f"The cell was interrupted.{kept}" if outcome.status == "interrupted" else ""
