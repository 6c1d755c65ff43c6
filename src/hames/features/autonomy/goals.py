"""The user's standing goal: setting it, its budget, and how the agent ends it."""

from typing import Any, Literal

from msgspec.structs import replace

from hames.agent import Hames, Session
from hames.agent.configuring import require_sandbox
from hames.agent.hooks import Response
from hames.agent.operations import Trait
from hames.agent.policy import LimitReached
from hames.config import HamesError, UsageError
from hames.features.autonomy import gates
from hames.journal import events as e
from hames.wire.text import clip

HOW_TO_END = (
    "Call `await goal.complete()` once it is achieved and checked, or "
    "`await goal.block(reason)` if only a person can get you further."
)
_Change = Literal["active", "paused", "dropped"]
# None of these words may become a goal, and start paid work on it.
_QUESTIONS = ("", "status", "show", "help", "?")
_CHANGES: dict[str, _Change] = {
    **dict.fromkeys(("pause", "stop"), "paused"),
    **dict.fromkeys(("resume", "continue", "on"), "active"),
    **dict.fromkeys(("clear", "drop", "cancel", "off", "none", "reset"), "dropped"),
}
_START = "Work on the goal."
NO_GOAL = "There is no goal. /goal TEXT sets one."


def setup(hames: Hames) -> None:
    hames.before_call(_check_budget)
    hames.requests.add("goal.get")(_describe)
    hames.requests.add("goal.complete")(_complete)
    hames.requests.add("goal.block")(_block)
    hames.operations.add("goal", Trait.REPEATABLE)(_change)
    hames.command(_command, "goal", "[TEXT|pause|resume|clear]")


def is_new_goal(text: str) -> bool:
    """Whether /goal with this text sets one."""
    return text.lower() not in (*_QUESTIONS, *_CHANGES)


async def _command(session: Session, text: str) -> Response | str:
    """Work until it is achieved"""
    if session.parent:
        raise UsageError("Only the root agent has a goal. Switch to it, or message this one.")
    if is_new_goal(text):
        await _change(session, text)
        return Response(prompt=_START)
    if not (goal := await _describe(session)):
        return NO_GOAL
    if change := _CHANGES.get(text.lower()):
        await _change(session, status=change)
        return Response(prompt=_START if change == "active" and not session.runner.task else "")
    budget = f" of {goal['max_tokens']:,}" if goal["max_tokens"] else ""
    spent = f"{goal['tokens_used']:,}{budget} tokens"
    return f"Goal {goal['status']}, {spent}: {goal['text']}\n{goal['reason']}".strip()


async def _change(
    session: Session,
    text: str | None = None,
    max_tokens: int | None = None,
    status: _Change | None = None,
) -> dict[str, Any] | None:
    """Set the tree's goal, change its status, or just read it. It starts no turn."""
    root = session.tree.root
    if text is not None:
        require_sandbox(session.tree)
        _set(root, text, max_tokens)
    elif status and not root.state.goal:
        raise UsageError("There is no goal. Set one first.")
    elif status:
        update_goal(root, status)
        root.tell(f"The user has made the goal {status}.", "passive")
    return await _describe(root)


def update_goal(root: Session, status: e.GoalStatus, reason: str = "") -> None:
    assert root.state.goal
    root.record(replace(root.state.goal, time=0.0, status=status, reason=reason))


def _check_budget(session: Session) -> None:
    root = session.tree.root
    goal = root.state.goal
    if goal and goal.status == "active" and goal.max_tokens:
        used = root.total.tokens - goal.tokens_before
        if used >= goal.max_tokens:
            raise LimitReached(
                f"The goal's budget of {goal.max_tokens:,} tokens is spent ({used:,} used). "
                "Resume with the same --goal and a higher --goal-budget to go on."
            )


def _set(root: Session, text: str, max_tokens: int | None = None) -> None:
    if not text.strip():
        raise UsageError("The goal is empty. Say what must be true when the work is done.")
    old = root.state.goal
    same = old and old.text == text and old.status != "complete"
    before = old.tokens_before if old and same else root.total.tokens
    root.record(e.Goal(text, max_tokens=max_tokens, tokens_before=before))
    root.tell(f"Your goal: {text}\n{HOW_TO_END}", "passive")


async def _describe(session: Session) -> dict[str, Any] | None:
    root = session.tree.root
    if not (goal := root.state.goal):
        return None
    return {
        "text": goal.text,
        "status": goal.status,
        "reason": goal.reason,
        "max_tokens": goal.max_tokens,
        "tokens_used": root.total.tokens - goal.tokens_before,
    }


async def _complete(session: Session) -> str:
    _require_goal(session)
    if reason := session.tree.read_only_reason:
        raise HamesError(f"The goal is not complete. {reason}")
    if session.settings.gates:
        verdict, _ = await session.spawn(gates.verify(session), report=False)
        if not verdict.passed:
            raise HamesError(f"The goal is not complete. {verdict.text}")
    update_goal(session, "complete")
    return "The goal is complete. End your turn with a short report."


async def _block(session: Session, reason: str) -> str:
    if session.parent:
        raise UsageError("Only the root agent can block. End your turn, and say what you need.")
    if not (reason := clip(reason, 2000).strip()):
        raise UsageError("Give the reason: what do you need from the user?")
    if session.state.goal and session.state.goal.status in ("active", "blocked"):
        update_goal(session, "blocked", reason)
        return "The goal is blocked until the user writes. End your turn, and say what you need."
    session.record(e.Blocked(reason))
    return "You are blocked until the user writes. End your turn, and say what you need."


def _require_goal(session: Session) -> None:
    if session.parent:
        raise UsageError("The goal is the root agent's. Just end your turn with your answer.")
    if not session.state.goal or session.state.goal.status in ("complete", "paused"):
        raise UsageError("There is no open goal. To finish, just end your turn with your answer.")
