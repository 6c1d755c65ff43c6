"""Start, run and halt the agent loop."""

import asyncio
import contextlib
import logging
import time

from msgspec.structs import replace

from hames.agent import cells, endings, inbox, kernels, policy, turn
from hames.agent.runner import DETACH, Phase
from hames.agent.session import Session
from hames.journal import JournalError
from hames.journal import events as e

_log = logging.getLogger(__name__)
_PHASES: dict[policy.Action, Phase] = {
    "ask": Phase.THINKING,
    "run_cell": Phase.RUNNING,
    "compact": Phase.COMPACTING,
    "wait": Phase.WAITING,
    "finish": Phase.FINISHING,
}


async def run(session: Session) -> None:
    """Work until there is nothing left to do or to wait for."""
    runner, hooks = session.runner, session.tree.hooks
    asked = False
    while not runner.halting:
        if not (asked and session.view.open):  # a cell follows, for which the last answer holds
            await turn.learn_window(session)
        for hook in hooks.before_step:
            hook(session)
        runner.poked.clear()
        step = _next_step(session, asked)
        _log.debug("%s: step %s", session.id, step.action)
        if step.action in ("ask", "compact", "run_cell"):
            await runner.take_slot()
        if step.action in _PHASES:
            runner.enter(_PHASES[step.action])
        match step.action:
            case "ask":  # unless a message came while it queued, which goes into this request
                if not runner.poked.is_set() or _next_step(session, asked).action == "ask":
                    asked = await turn.ask(session)
            case "run_cell":
                await cells.run_call(session, session.view.open[0])
            case "abandon_calls":
                await cells.recover_calls(session)
            case "deliver":
                await inbox.deliver(session, step.messages)
            case "compact":
                for compact in hooks.on_full_context:
                    await compact(session)
            case "wait":
                await inbox.wait(session, step.until)
            case "finish":  # unless a message came while the checks ran
                if await endings.may_finish(session) and _next_step(session, asked) == step:
                    await endings.finish(session)
            case "rest":
                return


def _next_step(session: Session, asked: bool) -> policy.Step:
    asking = bool(session.questions)
    facts = policy.Facts(time.time(), session.window, len(session.working), asked, asking)
    return policy.next_step(session.state, session.view, session.settings, facts)


def wake(session: Session) -> None:
    """Have the session look at its state again, and start its loop if it has work."""
    tree, state, runner = session.tree, session.state, session.runner
    runner.poked.set()
    if runner.task or tree.closing or tree.broken or not (state.has_work or state.compaction):
        return
    if session.parent:
        session.parent.working.add(session)
    task = tree.tasks.start(run(session), report=False)
    task.add_done_callback(lambda _: _after_loop(session, task))
    runner.begin(task)
    if not state.held:
        for child in session.children.values():
            resume(child)


def resume(session: Session) -> None:
    """Go on with a run that was paused."""
    if session.state.held and session.status == "paused":
        session.record(e.Resumed())
        wake(session)


def halt(session: Session, ending: e.Ended) -> None:
    """Stop the session's work now. `ending` is journaled when its loop has ended."""
    session.runner.halt(ending)
    paused_for_good = session.status == "paused" and not ending.paused
    if not session.runner.task and (session.state.active or paused_for_good):
        endings.end(session, ending)


def pause(top: Session, ending: e.Ended) -> None:
    """End `top`'s run. Its descendants go on from where they are when it next works."""
    for session in top.subtree():
        halt(session, replace(ending, paused=session is not top))


def fail(session: Session, error: BaseException) -> None:
    """End the run that met this error. A spent quota ends the runs of the whole tree."""
    tree = session.tree
    if isinstance(error, JournalError):
        tree.halt_all(error)
    elif ending := policy.ending_for(error):
        pause(tree.root if ending.failure == "quota" else session, ending)
    else:
        pause(session, e.Ended("error", tree.report_fault(error), failure="machine"))


async def stop(top: Session, text: str) -> None:
    """End the work, and the processes, of a session and its descendants."""
    sessions = list(top.subtree())
    ending = e.Ended("interrupted", text)
    for session in sessions:
        state, running = session.state, session.runner.task
        # One at rest would be set going again by an unread message, or by a descendant's end.
        resting = not (running or state.active or state.held)
        busy = resting and any(s.runner.task or s.state.has_work for s in session.subtree())
        revivable = session is session.tree.root and state.ended_by_provider
        if busy or (revivable and not running):
            endings.end(session, ending)
        halt(session, ending)
    for session in sessions:
        await session.runner.rested.wait()
    await asyncio.gather(*map(kernels.unload, sessions))


def _after_loop(session: Session, task: "asyncio.Task[None]") -> None:
    """Clean up after the loop's task, even one that was cancelled before its first step."""
    runner = session.runner
    error = None if task.cancelled() else task.exception()
    if error and not runner.halting:
        fail(session, error)
    ending = runner.end()
    if session.parent:
        session.parent.working.discard(session)
    try:
        if ending and ending is not DETACH:
            cells.abandon_calls(session)
            endings.end(session, ending)
        elif not ending and not task.cancelled():
            wake(session)  # a message may have come since the loop last looked
    except JournalError as failure:
        session.tree.halt_all(failure)
    if not runner.task:
        runner.rested.set()
        if session.parent:
            with contextlib.suppress(JournalError):
                wake(session.parent)
