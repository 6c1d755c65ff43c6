"""The result of a run and the status of a session, as clients get them."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hames.agent import Session
from hames.agent.policy import used_tokens
from hames.journal import Delta, Event, State
from hames.journal.changes import caveats
from hames.journal.events import (
    Changed,
    ChangeKind,
    Ended,
    Goal,
    Plan,
    Question,
    Status,
    Task,
    Worktree,
)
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


# The statuses of a session that is not at rest.
AT_WORK = ("working", "waiting", "queued", "asking")


class Result(Struct, frozen=True, tag="result", tag_field="type"):
    """The last line of `--mode json`. `usage` and `turns` cover the whole tree."""

    session: str
    status: Status
    text: str = ""
    usage: Usage = Usage()
    turns: int = 0
    gates_passed: bool | None = None  # None if none ran
    tampered: dict[str, str] = {}  # changes to protected files that were refused or undone
    flagged: dict[str, str] = {}  # unprotected files behind the gates that were changed
    answer: Answer | None = None
    failure: str = ""  # of an error: a ModelError's kind, "machine" or "model"
    added: tuple[str, ...] = ()  # the agent's new files under the protected paths
    changed: dict[str, str] | None = None  # `added`, `edited` or `deleted` by path; null if unknown
    changed_note: str = ""  # why it is unknown, or what in it is in doubt
    value: Any = None  # with --returns, the checked answer
    plan: str = ""  # the status of its plan. With "proposed", `text` is the plan
    worktree: str = ""  # where its work is, until that is merged
    gate_warnings: tuple[str, ...] = ()  # why a pass of the gates may say little


class ChangedFiles:
    """A listener that adds up what the turns change while a client waits for its result."""

    def __init__(self) -> None:
        self._turns: list[Changed] = []

    def __call__(self, session: str, event: Event | Delta) -> None:
        if isinstance(event, Changed):
            self._turns.append(event)

    def added_to(self, result: Result) -> Result:
        """The result with these turns' changes in place of the last one's."""
        if not self._turns and result.changed is None:
            return result
        return _with_changes(result, self._turns)


def _with_changes(result: Result, turns: list[Changed]) -> Result:
    if unknown := [turn.unknown for turn in turns if turn.unknown]:
        return replace(result, changed=None, changed_note=unknown[0])
    first: dict[str, ChangeKind] = {}
    changed: dict[str, str] = {}
    for path, kind in (pair for turn in turns for pair in turn.files.items()):
        if first.setdefault(path, kind) != "added":
            changed[path] = "deleted" if kind == "deleted" else "edited"
        elif kind == "deleted":
            changed.pop(path, None)
        else:
            changed[path] = "added"
    notes = [note for turn in turns for note in caveats(turn)]
    return replace(result, changed=changed, changed_note=" ".join(notes))


class SessionStatus(Struct, frozen=True, kw_only=True):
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
    autonomous: bool = False  # gates, or the setting, may continue it after its turn
    outage: str = ""  # why it waits for its provider
    questions: list[Question] = []  # its own open ones; the root has those of the whole tree
    plan: Plan | None = None  # the tree's
    tasks: tuple[Task, ...] = ()
    worktree: Worktree | None = None  # the root's own
    project: str = ""  # the user's folder, which `cwd` is not in a worktree


def result_of(session: Session) -> Result:
    result = result_from(session.state, session.total, session.total_turns)
    if broken := session.tree.broken:
        return replace(result, status="error", text=str(broken), answer=None, failure="machine")
    return result


def result_from(state: State, usage: Usage, turns: int) -> Result:
    """Build a result from a journal's state, whether or not a host has it open."""
    id, outcome = state.start.id, state.outcome
    if state.active:
        outcome = Ended("interrupted", "The run has not ended.")
    elif not outcome:
        text = f'It has had no prompt. To give it one: hames send {id} "PROMPT"'
        outcome = Ended("interrupted", text)
    result = Result(
        session=id,
        status=outcome.status,
        text=outcome.text,
        usage=usage,
        turns=turns,
        gates_passed=_gates_passed(state),
        gate_warnings=state.gate_warnings,
        tampered=state.tampered,
        flagged=state.flagged,
        answer=outcome.answer,
        failure=outcome.failure,
        added=state.added,
        plan=state.plan.status if state.plan else "",
        worktree=state.workspace if state.worktree and state.worktree.status != "removed" else "",
    )
    if state.changed and not state.active:
        return _with_changes(result, [state.changed])
    whose = "a sub-agent alone" if state.start.parent else "this run"
    return replace(result, changed_note=f"There is no list for {whose}. See `hames diff {id}`.")


def _gates_passed(state: State) -> bool | None:
    """Whether the gates passed. None if none ran, or only an earlier run passed them."""
    verdict = state.verdict
    if not (verdict and verdict.gates) or (verdict.passed and verdict.seq < state.begun):
        return None
    return verdict.passed


def status_of(session: Session, *, with_context: bool) -> SessionStatus:
    state, settings = session.state, session.settings
    kernel = session.kernel.current
    return SessionStatus(
        id=session.id,
        name=state.name,
        parent=session.parent.id if session.parent else None,
        title=state.title,
        status="paused" if session.tree.broken else session.status,
        activity=session.outage or session.runner.activity,
        model=session.own_model or settings.model or state.model,
        thinking=session.thinking,
        sandbox="read-only" if session.read_only else settings.sandbox,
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
        kernel=kernel.pid if kernel and session.kernel.is_live else None,
        goal=state.goal,
        lines=state.lines,
        autonomous=not session.parent and settings.unattended,
        outage=session.outage,
        questions=list(state.questions.values()) or session.questions,
        plan=session.tree.root.state.plan,
        tasks=state.tasks,
        worktree=session.tree.root.state.worktree,
        project=str(session.tree.project),
    )
