"""The agent loop, and the ways in which a run ends."""

import asyncio
import contextlib
import time

from hames.agent import answers, autonomy, cells, compaction, inbox, kernels, turn
from hames.agent.budget import LimitReached
from hames.agent.repeats import Looping, Repeats
from hames.agent.replies import UnusableReply
from hames.agent.session import Session
from hames.agent.step import Facts, next_step
from hames.config import HamesError
from hames.journal import JournalError
from hames.journal import events as e
from hames.models import ModelError

# Halts a session without ending its run, which the next host takes up.
DETACH = e.Ended("interrupted", "The host is closing.", paused=True)


async def run(session: Session) -> None:
    """Work until there is nothing left to do or to wait for."""
    asked, repeats = False, Repeats(session)
    while not session.halting:
        await turn.learn_window(session)
        session.tree.learning.before_step(session)
        session.poked.clear()
        facts = Facts(time.time(), session.window, len(session.working), asked)
        step = next_step(session.state, session.view, session.settings, facts)
        if step.action in ("ask", "compact", "run_cell"):
            await session.take_slot()
        match step.action:
            case "ask":
                if not _overtaken(session, facts):
                    asked = await turn.ask(session)
            case "run_cell":
                await _run_call(session, repeats)
            case "abandon_calls":
                await cells.recover_calls(session)
            case "deliver":
                repeats.delivered(step.messages)
                await inbox.deliver(session, step.messages)
            case "compact":
                await compaction.compact(session)
            case "wait":
                await inbox.wait(session, step.until)
            case "check":
                await autonomy.check(session)
            case "finish":
                await answers.finish(session)
            case "rest":
                return


async def _run_call(session: Session, repeats: Repeats) -> None:
    call, number, began = session.view.open[0], session.state.cells, time.monotonic()
    await cells.run_call(session, call)
    if not session.halting:
        repeats.called(call, session.state.cells > number, time.monotonic() - began)


def _overtaken(session: Session, facts: Facts) -> bool:
    """A message that came while the session queued for a slot goes into this request."""
    if not session.poked.is_set():
        return False
    return next_step(session.state, session.view, session.settings, facts).action != "ask"


def wake(session: Session) -> None:
    """Have the session look at its state again."""
    session.poked.set()
    tree, state = session.tree, session.state
    if session.task or tree.closing or tree.broken or not (state.has_work or state.compaction):
        return
    session.rested.clear()
    session.activity = "queued" if session.parent else ""
    if session.parent:
        session.parent.working.add(session)
    session.task = session.tree.own(run(session), report=False)
    session.task.add_done_callback(lambda task: _left(session, task))
    if not session.state.held:
        for child in session.children.values():
            resume(child)


def resume(session: Session) -> None:
    """Take up a run that was paused."""
    if session.state.held and session.status == "paused":
        session.record(e.Resumed())
        wake(session)


def halt(session: Session, ending: e.Ended) -> None:
    """Stop the session's work now. Once `session.rested` is set, `ending` is in its journal."""
    for task in session.side_tasks:
        task.cancel()
    if session.halting:
        return
    if session.task:
        session.halting = ending
        if session.cell_stop:
            session.cell_stop.set_result(None)
        else:
            session.task.cancel()
    elif ending is DETACH:
        return
    elif session.state.active or (session.status == "paused" and not ending.paused):
        answers.end(session, ending)


def pause(top: Session, status: e.Status, text: str, failure: str = "") -> None:
    """End `top`'s run. Its descendants go on from where they are when it next works."""
    for session in top.subtree():
        halt(session, e.Ended(status, text, paused=session is not top, failure=failure))


def pause_for_quota(session: Session, error: ModelError) -> None:
    pause(session.tree.root, "error", f"{error} All agents are paused until you resume.", "quota")


async def stop(top: Session, text: str) -> None:
    """End the work, and the processes, of a session and its descendants."""
    sessions = list(top.subtree())
    for session in sessions:
        # One at rest would be set going again by an unread message, or by a descendant's end.
        resting = not (session.task or session.state.active or session.state.held)
        busy = resting and any(each.task or each.state.has_work for each in session.subtree())
        revivable = session is session.tree.root and session.state.ended_by_provider
        if busy or (revivable and not session.task):
            answers.end(session, e.Ended("interrupted", text))
        halt(session, e.Ended("interrupted", text))
    for session in sessions:
        await session.rested.wait()
    await asyncio.gather(*map(kernels.unload, sessions))


def _left(session: Session, task: "asyncio.Task[None]") -> None:
    """Runs however the loop's task ended, even if it was cancelled before its first step."""
    error = None if task.cancelled() else task.exception()
    if error and not session.halting:
        _failed(session, error)
    ending, session.halting, session.task = session.halting, None, None
    session.give_slot()
    session.activity, session.rested_at = "", time.monotonic()
    if session.parent:
        session.parent.working.discard(session)
    try:
        if ending and ending is not DETACH:
            cells.abandon_calls(session)
            answers.end(session, ending)
        elif not ending and not task.cancelled():
            wake(session)  # a message may have come since the loop last looked
    except JournalError as failure:
        session.tree.break_down(failure)
    if not session.task:
        session.rested.set()
        if session.parent:
            with contextlib.suppress(JournalError):
                wake(session.parent)


def _failed(session: Session, error: BaseException) -> None:
    if isinstance(error, JournalError):
        session.tree.break_down(error)
    elif isinstance(error, LimitReached):
        pause(session, "limit", str(error), "loop" if isinstance(error, Looping) else "")
    elif isinstance(error, ModelError) and error.kind == "quota":
        pause_for_quota(session, error)
    elif isinstance(error, ModelError):
        pause(session, "error", str(error), error.kind)
    elif isinstance(error, HamesError | OSError):
        blame = "model" if isinstance(error, UnusableReply) else "machine"
        pause(session, "error", str(error), blame)
    else:
        pause(session, "error", session.tree.report_fault(error), "machine")
