"""Running the model's calls as cells. Each call gets exactly one result, and runs at most once."""

import asyncio
import time

from hames.agent import cuts, kernels, recording, secrets, tidy
from hames.agent.gist import gist_of
from hames.agent.session import Session
from hames.agent.tools import code_of
from hames.config import UsageError
from hames.journal import events as e
from hames.kernel import Capture, Outcome
from hames.models import Call
from hames.sandbox import explain_denial, is_attempt
from hames.wire.text import one_line


async def run_call(session: Session, call: Call) -> None:
    tree = session.tree
    try:
        code = code_of(_as_written(session, call), session.settings)
        secrets.check_for_mask(session, code)
        if tree.veto and (refusal := await tree.veto(session.id, code)):
            raise UsageError(f"This cell was refused, and did not run: {refusal}")
    except UsageError as error:
        session.record(e.CellEnded(call.id, "skipped", str(error)))
        return
    session.activity = one_line(gist_of(code))
    if session.waits:  # a background task of its kernel waits for agents that need the slot
        session.give_slot()
    async with recording.working(session):
        await _run(session, call, code)


async def _run(session: Session, call: Call, code: str) -> None:
    tree = session.tree
    kernel = await kernels.ensure(session)
    number, began = session.state.cells + 1, time.monotonic()
    spool = tree.folder.output(session.id, number)
    capture = Capture(
        session.text_limit,
        tree.redactor,
        spool,
        session.settings.output_spool,
        lambda text: session.show("output", text),
    )
    try:
        async with tree.protection.acting("agent"):
            news = kernels.take_news(session)
            session.record(e.CellStarted(number, call.id, code))
            session.cell_stop = asyncio.get_running_loop().create_future()
            outcome = await kernel.run(code, number, capture, session.cell_stop)
            seconds = round(time.monotonic() - began, 3)
        if not kernel.alive and not session.halting:
            await kernels.ensure(session)
    finally:
        session.cell_stop = None

    whole = f"history.output({number})" if session.settings.history else ""
    output = capture.text(cuts.from_file(session, spool, whole)).rstrip()
    notes = [news, _verdict(session, outcome), *outcome.notes, kernels.take_news(session)]
    denial = explain_denial(session.policy, output) if session.policy else None
    notes += [denial or "", *tree.protection.take_notes(session), _git_changes(session)]
    notes += secrets.cell_notes(session, code, output)
    said = "\n".join(f"[{note}]" for note in notes if note)
    said = cuts.clip_to_file(session, said, session.text_limit, f"notes-{number}.txt")
    images, diffs, session.images, session.diffs = session.images, session.diffs, [], []
    session.record(
        e.CellEnded(
            call.id,
            outcome.status,
            f"{output}\n{said}".strip("\n") or "(no output)",
            number,
            seconds,
            capture.spooled > 0,
            tuple(images),
            tuple(diffs),
            denied=bool(denial and session.policy and is_attempt(session.policy, output)),
        )
    )
    tidy.consider(session, outcome.memory)


async def recover_calls(session: Session) -> None:
    """After a crash: close the open calls, with word of what the new kernel holds."""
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
    """The context holds the call as it was journaled, without its secrets."""
    reply = session.journal.unredacted(e.Replied)
    return reply.message.calls[-len(session.view.open)] if reply else call


def _verdict(session: Session, outcome: Outcome) -> str:
    kept = " Variables are kept." if kernels.is_live(session) and not session.kernel_news else ""
    if outcome.status == "timeout":
        return (
            f"Interrupted: the cell timed out at its limit of {session.settings.cell_timeout:g} s "
            f"(--cell-timeout).{kept} Run long work with bash(..., background=True)."
        )
    return f"The cell was interrupted.{kept}" if outcome.status == "interrupted" else ""


def _git_changes(session: Session) -> str:
    if not (changed := session.tree.git_watch.changes()):
        return ""
    text = f"{', '.join(changed)} changed. Git runs what these name, outside the sandbox too."
    session.notice(f"{text} Review the change before you use git here.", "git")
    return f"{text} The user has been told."
