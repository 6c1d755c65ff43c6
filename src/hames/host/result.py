"""How a run ended, and how a tree stands: what clients are told."""

from typing import Any

from msgspec import Struct

from hames.agent import Session
from hames.agent.step import used_tokens
from hames.journal.events import Goal, Status
from hames.models import Usage
from hames.wire.messages import Answer

EXIT_CODES: dict[Status, int] = {
    "done": 0,
    "error": 1,
    "limit": 3,
    "gate_failed": 3,
    "blocked": 3,
    "interrupted": 130,
}


AT_WORK = ("working", "waiting", "queued")  # the statuses of a session that is not at rest


class Result(Struct, frozen=True, tag="result", tag_field="type"):
    """The last line of `--mode json`. `usage` and `turns` cover the whole tree."""

    session: str
    status: Status
    text: str = ""
    usage: Usage = Usage()
    turns: int = 0
    gates_passed: bool | None = None  # None if none ran
    tampered: dict[str, str] = {}  # protected paths that were changed, and put back
    flagged: dict[str, str] = {}  # unprotected files behind the gates that were changed
    answer: Answer | None = None
    failure: str = ""  # of an error: a ModelError's kind, "machine" or "model"


class Standing(Struct, frozen=True, kw_only=True):
    """One session of a live tree."""

    id: str
    name: str
    parent: str | None
    title: str
    status: str
    activity: str
    model: str
    thinking: str | None
    sandbox: str
    cwd: str
    created: float
    updated: float
    usage: Usage
    total: Usage
    turns: int
    seconds: float
    context: tuple[int, int] | None  # tokens used and the window, for the session that was asked
    unread: int
    jobs: int
    kernel: int | None  # its pid
    goal: Goal | None
    lines: int


def result_of(session: Session) -> Result:
    state, broken = session.state, session.tree.broken
    ending: dict[str, Any] = {"status": "interrupted", "text": "The run has not ended."}
    if broken:
        ending = {"status": "error", "text": str(broken), "failure": "machine"}
    elif state.outcome and not state.active:
        keys = ("status", "text", "answer", "failure")
        ending = {key: getattr(state.outcome, key) for key in keys}
    return Result(
        session=session.id,
        usage=session.total,
        turns=session.total_turns,
        gates_passed=state.verdict.passed if state.verdict and state.verdict.gates else None,
        tampered=state.tampered,
        flagged=state.flagged,
        **ending,
    )


def standing_of(session: Session, *, with_context: bool) -> Standing:
    state = session.state
    return Standing(
        id=session.id,
        name=state.name,
        parent=session.parent.id if session.parent else None,
        title=state.title,
        status="paused" if session.tree.broken else session.status,
        activity=session.activity,
        model=session.own_model or session.settings.model or state.model,
        thinking=session.thinking,
        sandbox="read-only" if session.read_only else session.settings.sandbox,
        cwd=str(session.cwd),
        created=state.start.time,
        updated=state.updated,
        usage=state.usage,
        total=session.total,
        turns=state.turns,
        seconds=state.seconds,
        context=(used_tokens(session.view), session.window) if with_context else None,
        unread=sum(message.delivery != "passive" for message in state.inbox.values()),
        jobs=len(state.jobs),
        kernel=session.kernel.pid if session.kernel and session.kernel.alive else None,
        goal=state.goal,
        lines=state.lines,
    )
