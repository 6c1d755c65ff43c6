"""Goals, and sending the root on until its gates pass and its goal is complete."""

from typing import Any

from hames.agent import answers, gates, recording, rewind
from hames.agent.session import Session
from hames.config import HamesError, UsageError
from hames.journal import events as e
from hames.wire.text import clip

_HOW_TO_END = (
    "Call `await goal.complete()` once it is achieved and checked, or "
    "`await goal.block(reason)` if only a person can get you further."
)
_HOW_TO_MEND = (
    "Find the cause and mend it. If only the user can, change nothing and say what you need: "
    "the run stops after a few such turns, and they will read it."
)


async def check(root: Session) -> None:
    """The root's turn has ended. Let it finish, continue it, or stop a run that gets nowhere."""
    settings, state = root.settings, root.state
    checked = None
    if settings.gates or settings.protect:
        async with recording.working(root):
            checked = await gates.verify(root)
    verdict = checked.verdict if checked else None
    failure = verdict.text if verdict and not verdict.passed else ""
    goal = state.goal if state.goal and state.goal.status == "active" else None
    if not failure and not goal:
        return
    files = verdict.fingerprint if verdict else await gates.files_now(root)
    # Gates can only be passed by changing files. Other goals may also be served by new findings.
    by_files = failure and files and not goal
    work = "" if by_files else f" {root.view.work}"
    # What the gates write themselves is no progress.
    mark, left = f"{files}{work}", checked.files_before if checked else files
    idle = not root.view.work and (not state.mark or state.mark.split()[0] == str(left))
    stalled = f"{left}{work}" == state.mark or (idle and not by_files)

    stop, retries = "", settings.gate_retries
    if stalled and state.stalls + 1 >= settings.max_stalls:
        stop = f"{state.stalls + 1} turns in a row made no progress (max_stalls)."
    elif state.continuations >= settings.max_continuations:
        stop = f"The agent was continued {state.continuations} times (max_continuations)."
    elif failure and retries is not None and state.gate_failures > retries:
        stop = f"The gates failed {state.gate_failures} times (gate_retries)."
    if stop:
        if goal:
            root.update_goal(status="blocked", reason=stop)
        status: e.Status = "gate_failed" if failure else "blocked" if stalled else "limit"
        answers.end(root, e.Ended(status, f"{stop}\n{failure}".strip()))
        return

    root.record(e.Continued(mark, stalled))
    rewind.checkpoint_soon(root, f"continuation {state.continuations}")
    reminder = f"The goal is not complete: {goal.text}\nGo on. {_HOW_TO_END}" if goal else ""
    root.tell("\n\n".join(filter(None, [failure, reminder or _HOW_TO_MEND])))


def set_goal(root: Session, text: str, max_tokens: int | None = None) -> None:
    if not text.strip():
        raise UsageError("The goal is empty. Say what must be true when the work is done.")
    old = root.state.goal
    same = old and old.text == text and old.status != "complete"
    before = old.tokens_before if old and same else root.total.tokens
    root.record(e.Goal(text, max_tokens=max_tokens, tokens_before=before))
    root.tell(f"Your goal: {text}\n{_HOW_TO_END}", "passive")


def describe_goal(root: Session) -> dict[str, Any] | None:
    if not (goal := root.state.goal):
        return None
    return {
        "text": goal.text,
        "status": goal.status,
        "reason": goal.reason,
        "max_tokens": goal.max_tokens,
        "tokens_used": root.total.tokens - goal.tokens_before,
    }


async def complete_goal(session: Session) -> str:
    _require_goal(session)
    if session.settings.gates:
        verdict, _ = await session.spawn(gates.verify(session), report=False)
        if not verdict.passed:
            raise HamesError(f"The goal is not complete. {verdict.text}")
    session.update_goal(status="complete", reason="")
    return "The goal is complete. End your turn with a short report."


def block_goal(session: Session, reason: str) -> str:
    _require_goal(session)
    session.update_goal(status="blocked", reason=clip(reason, 2000))
    return "The goal is blocked until the user writes. End your turn, and say what you need."


def _require_goal(session: Session) -> None:
    if session.parent:
        raise UsageError("The goal is the root agent's. Just end your turn with your answer.")
    if not session.state.goal or session.state.goal.status in ("complete", "paused"):
        raise UsageError("There is no open goal. To finish, just end your turn with your answer.")
