"""A session's state: a pure fold of its journal.

Spend, the inbox and the rest hold on every branch. Only the view, and a root's outcome, verdict,
requests and tasks, follow the leaf pointer.
"""

from collections.abc import Mapping
from typing import Any, get_args

import msgspec
from msgspec import Struct

from hames.journal import events as e
from hames.journal.view import View
from hames.models import Failure, Usage
from hames.wire.messages import Input

_REMEMBERED_IDS = 1000
_REMEMBERED_ANSWERS = 50
_ABANDONED = e.Ended("interrupted", "A rewind or a fork has left the conversation in mid-run.")


class Schedule(Struct):
    event: e.Scheduled
    claimed: float  # every tick up to this time has been taken


class Requests(Struct):
    """Tells the work on a task from that on a scheduled prompt."""

    has_task: bool = False  # this run has a request that is not a scheduled prompt
    failure: e.Ended | None = None  # how the last such run ended, if it failed
    was_interrupted: bool = False  # the last such run was
    answers_a_tick: bool = False  # the last request that was delivered is a scheduled prompt
    task_answer: str = ""  # the start of the last answer to any other request
    failed_tick: e.Ended | None = None  # the last failed run of scheduled prompts since then

    def deliver(self, request: e.Received) -> None:
        self.answers_a_tick = request.source == "schedule"
        if not self.answers_a_tick:
            self.has_task = True
            self.task_answer = ""
            self.failed_tick = None

    def end(self, ending: e.Ended) -> None:
        if self.has_task:
            self.failure = ending if ending.status in ("error", "limit") else None
            self.was_interrupted = ending.status == "interrupted"
        elif self.answers_a_tick and ending.status in ("error", "limit", "gate_failed"):
            self.failed_tick = ending


class State(Struct):
    start: e.Started
    name: str = ""
    cwd: str = ""
    worktree: e.Worktree | None = None  # a root's own
    settings: dict[str, Any] = {}
    equipped: e.Equipped | None = None
    harness_version: str = ""
    title: str = ""  # the start of the first request
    lines: int = 0
    updated: float = 0.0
    closed: bool = False
    removed: bool = False
    branches: list[tuple[int, int]] = []  # where each branch starts, and its leaf

    inbox: dict[str, e.Received] = {}
    seen: dict[str, None] = {}  # the latest message ids, so that a retry is not a second message
    reported: dict[str, int] = {}  # by child, the last of its answers that was received

    active: bool = False  # a run has begun and not ended
    begun: int = 0  # the line at which the last one began
    held: bool = False  # the last run was cut short; only a waking message starts another
    outcome: e.Ended | None = None
    runs: int = 0  # how many have ended
    changed: e.Changed | None = None  # in a root's last run, once that is recorded
    asked_by: e.Source = "user"  # who last gave it work
    returns: dict[str, Any] | None = None
    # The answer must fit `returns`. A follow-up may be answered in text.
    schema_required: bool = msgspec.field(default=False, name="insist")
    asked: bool = False  # this run is at the request of the parent or the user
    answered: e.Answered | None = None
    corrections: int = 0
    begun_at: float = 0.0
    questioned: list[e.Concern] = []  # concerns raised since the last request
    must_call: bool = False  # the next reply must correct a malformed call
    failed_calls: int = 0  # native ones, by this model
    calls_as_text: bool = False  # native calls were given up

    model: str = ""  # the last one that replied
    usage: Usage = Usage()
    turns: int = 0
    seconds: float = 0.0  # time spent working
    window: int | None = None
    compaction: e.CompactionAsked | None = None
    retrying: e.Notice | None = None  # why a model call is waiting; cleared by any progress

    cells: int = 0
    finished_cell: int = 0  # the last one that ran to its end
    last_cell_line: int = 0
    running: e.CellStarted | None = None
    inputs: list[Input] = []
    cell_inputs: int = 0  # how many of them the last cell had
    jobs: dict[int, e.JobStarted] = {}
    last_job: int = 0
    schedules: dict[str, Schedule] = {}

    questions: dict[str, e.Question] = {}  # the open ones of the whole tree
    answers: list[tuple[e.Question, e.QuestionClosed]] = []  # the latest
    grants: list[e.Granted] = []  # apart from those for the project

    plan: e.Plan | None = None  # an accepted one stays until a run is done
    tasks: tuple[e.Task, ...] = ()

    goal: e.Goal | None = None
    blocked: str = ""  # why the agent has given up, if it has no goal
    verdict: e.Verdict | None = None
    requests: Requests = msgspec.field(default_factory=Requests)
    last_request_line: int = 0  # of the last one received that is not a scheduled prompt
    checked: bool = False  # the gates have passed since the model last acted
    gate_failures: int = 0
    continuations: int = 0
    stalls: int = 0
    mark: str = ""
    tampered: dict[str, str] = {}
    flagged: dict[str, str] = {}
    added: tuple[str, ...] = ()

    @property
    def ended_by_provider(self) -> bool:
        """Whether a failed model call ended the last run, and nothing has happened since."""
        failure = self.outcome.failure if self.held and self.outcome else ""
        return failure in get_args(Failure)

    @property
    def tick_ended_by_provider(self) -> bool:
        """Whether that run was only for a scheduled prompt."""
        return self.ended_by_provider and self.outcome == self.requests.failed_tick

    @property
    def outcome_before_tick(self) -> e.Ended | None:
        """How the last run ended, if only a scheduled prompt has set it to work since."""
        outcome = self.outcome
        if self.has_work and self.asked_by == "schedule" and outcome:
            return outcome if outcome.seq > self.last_request_line else None
        return None

    def holds_back(self, schedule: e.Scheduled) -> bool:
        """Whether its ticks wait: after a limit or a parent's pause, but not an error or a loop.

        An interruption silences the heartbeats that were there, until the session is next at work.
        """
        if not (self.held and (outcome := self.outcome)):
            return False
        was_there = schedule.heartbeat and schedule.seq < outcome.seq
        at_a_limit = outcome.status == "limit" and outcome.failure != "loop"
        return (outcome.status == "interrupted" and was_there) or outcome.paused or at_a_limit

    @property
    def workspace(self) -> str:
        """The folder whose files it changes: `cwd`, or the same place in its worktree."""
        return self.worktree.cwd if self.worktree else self.cwd

    @property
    def gate_warnings(self) -> tuple[str, ...]:
        """Why the last run's pass of the gates may say little."""
        verdict = self.verdict
        return verdict.warnings if verdict and verdict.passed and verdict.seq >= self.begun else ()

    @property
    def outcome_text(self) -> str:
        """The last run's answer or cause, for a place that shows nothing else of the run."""
        text = self.outcome.text if self.outcome else ""
        return f"[Check the gates: {self.gate_warnings[0]}] {text}" if self.gate_warnings else text

    @property
    def is_planning(self) -> bool:
        return bool(self.plan and self.plan.status != "accepted")

    @property
    def status(self) -> str:
        """`new`, `unfinished`, `asking`, `paused`, or how the last run ended. A host knows more."""
        if self.questions:
            return "asking"
        if self.active or not self.outcome:
            return "unfinished" if self.active else "new"
        return "paused" if self.outcome.paused else self.outcome.status

    @property
    def all_inputs(self) -> list[Input]:
        """With those of messages that wait, and can still be taken back."""
        return self.inputs + [part for message in self.inbox.values() for part in message.inputs]

    @property
    def has_work(self) -> bool:
        """Whether a host that opened the session would have something to do at once."""
        return not self.held and (self.active or self.has_messages)

    @property
    def has_messages(self) -> bool:
        """Whether its inbox holds any that would start a run."""
        return any(message.delivery != "passive" for message in self.inbox.values())


def fold(state: State, view: View | None, event: e.Event) -> None:
    """Apply one event. `view` is None for a line that is off the current branch."""
    if state.active and not (state.questions or isinstance(event, e.Opened | e.Forked)):
        state.seconds += max(event.time - state.updated, 0.0)
    state.updated = event.time
    if view is not None:
        view.apply(event)
    if state.retrying and _is_progress(event):
        state.retrying = None
    match event:
        case e.Replied():
            state.usage += event.usage
            state.turns += 1
            state.model = event.model
            state.checked = False
            state.must_call = False
            if not (event.message.calls or state.requests.answers_a_tick):
                state.requests.task_answer = event.message.text[:1000]
            state.corrections = 0 if event.message.calls else state.corrections
        case e.CellStarted():
            state.cells = event.cell
            state.running = event
            state.cell_inputs = len(state.inputs)
            state.last_cell_line = event.seq
        case e.CellEnded():
            state.running = None
            if event.status in ("ok", "error"):
                state.finished_cell = event.cell
        case e.Charged():
            state.usage += event.usage
        case e.Notice(kind="retry"):
            state.retrying = event
        case e.Received():
            _receive(state, event)
        case e.Delivered():
            _deliver(state, view, event)
        case e.Withdrawn():
            state.inbox.pop(event.id, None)
        case e.Answered():
            state.answered = event
        case e.Ended():
            state.active = False
            state.held = event.status != "done"
            state.outcome = event
            state.requests.end(event)
            state.runs += 1
            state.changed = None
            state.answered = state.answered if event.paused else None
            state.corrections = 0
            state.compaction = None
            state.blocked = state.blocked if event.status != "done" else ""
            state.grants = [each for each in state.grants if each.scope != "once"]
            state.plan = state.plan if state.is_planning or event.status != "done" else None
        case e.Resumed():
            if not state.tick_ended_by_provider:  # trying a tick again answers no block
                _reset_retries(state)
            state.active, state.held = True, False
        case e.CompactionAsked():
            state.compaction = event
            state.window = event.window or state.window
        case e.Compacted():
            state.compaction = None
        case _:
            _fold_questions(state, event)
            _fold_autonomy(state, event)
            _fold_bookkeeping(state, event)


def _is_progress(event: e.Event) -> bool:
    if isinstance(event, e.Charged):
        return bool(event.request)  # a failed attempt is charged without one
    return isinstance(event, e.Replied | e.CellEnded | e.Ended | e.Opened | e.Configured | e.Forked)


def _receive(state: State, message: e.Received) -> None:
    state.inbox[message.id] = message
    state.seen[message.id] = None
    if len(state.seen) > _REMEMBERED_IDS:
        del state.seen[next(iter(state.seen))]
    state.held &= not message.wakes_stopped
    state.corrections += message.corrects
    if message.concern in ("call", "code"):
        state.failed_calls += 1
        state.must_call = message.concern == "call"
    elif message.concern:
        state.questioned.append(message.concern)
    if message.wakes_stopped:
        state.asked_by = message.source
        if message.source != "schedule":
            state.last_request_line = message.seq
        state.questioned = []
        state.title = state.title or message.text[:200]
    if message.answer_seq:
        state.reported[message.sender] = message.answer_seq
    if message.source == "schedule" and (schedule := state.schedules.get(message.sender)):
        schedule.claimed = message.time


def _deliver(state: State, view: View | None, event: e.Delivered) -> None:
    messages = [state.inbox.pop(id) for id in event.ids if id in state.inbox]
    if not state.active:
        state.begun = event.seq
        state.schema_required = False
        state.asked = state.requests.has_task = False
        state.begun_at = event.time
    state.active, state.held = True, False
    for message in messages:
        state.inputs += [part for part in message.inputs if part not in state.inputs]
        state.asked |= message.wakes_stopped
        if message.wakes_stopped:
            state.requests.deliver(message)
        if message.returns is not None:
            state.returns = message.returns or None
            state.schema_required = True
        if message.source == "user":
            _reset_retries(state)
    if view is not None and messages:
        view.deliver(messages, event.limit, event.tagged)


def _reset_retries(state: State) -> None:
    state.gate_failures = state.continuations = state.stalls = 0
    state.blocked = ""
    if state.verdict:  # the user may have fixed something outside the workspace
        state.verdict = msgspec.structs.replace(state.verdict, fingerprint=None)
        state.mark = ""
    if state.goal and state.goal.status == "blocked":
        state.goal = msgspec.structs.replace(state.goal, status="active", reason="")


def _fold_questions(state: State, event: e.Event) -> None:
    match event:
        case e.Question():
            state.questions[event.id] = event
        case e.QuestionClosed() if event.id in state.questions:
            state.answers.append((state.questions.pop(event.id), event))
            del state.answers[:-_REMEMBERED_ANSWERS]
        case e.Granted() | e.Revoked():
            state.grants = [each for each in state.grants if each.access != event.access]
            if isinstance(event, e.Granted) and event.scope != "project":
                state.grants.append(event)
        case e.Forked():
            state.questions, state.answers, state.grants = {}, [], []


def _fold_autonomy(state: State, event: e.Event) -> None:
    match event:
        case e.Plan():
            state.plan = None if event.status == "off" else event
        case e.Tasks():
            state.tasks = event.tasks
        case e.Blocked():
            state.blocked = event.reason
        case e.Goal():
            state.goal = None if event.status == "dropped" else event
        case e.Verdict():
            state.verdict = event
            state.checked = event.passed and state.running is None
            state.gate_failures += not event.passed
        case e.Checkpointed() if event.restored:
            _drop_verdict(state)
            state.checked = False
        case e.Continued():
            state.continuations += 1
            state.stalls = state.stalls + 1 if event.stalled else 0
            state.mark = event.mark
        case e.Tampered():
            state.tampered |= event.changes
        case e.Flagged():
            state.flagged |= event.changes
        case e.Notice(kind="added"):
            state.added = event.paths


def _fold_bookkeeping(state: State, event: e.Event) -> None:
    match event:
        case e.Started():
            state.start, state.name, state.cwd = event, event.name, event.cwd
        case e.Opened() | e.Closed():
            state.closed = isinstance(event, e.Closed)
            state.checked = False
        case e.Configured():
            if event.settings.get("model") != state.settings.get("model"):
                state.window = None
                state.failed_calls = 0
                state.calls_as_text = False
            state.settings = event.settings
            state.cwd = event.cwd or state.cwd
            state.checked = False
        case e.Notice(kind="text_mode"):
            state.calls_as_text = True
        case e.Equipped():
            state.equipped = event
        case e.Versioned():
            state.harness_version = event.version
        case e.Changed() if event.turn == state.runs:
            state.changed = event
        case e.Worktree():
            state.worktree = event
        case e.Renamed():
            state.name = event.name
        case e.Removed():
            state.removed = True
            state.active = False
            state.inbox = {}
            state.schedules = {}
        case e.Branched():
            state.branches.append((event.seq, event.leaf))
            state.harness_version = ""  # what the model was told may lie off this branch
            state.held &= state.has_messages  # going back does not send them
            state.running = None
            _leave_run(state)
        case e.Forked():
            state.usage = Usage()
            state.turns = 0
            state.seconds = 0.0
            state.inbox, state.schedules, state.reported = {}, {}, {}
            state.name = state.start.name
            state.goal = state.goal and msgspec.structs.replace(state.goal, tokens_before=0)
            _leave_run(state)
        case e.JobStarted():
            state.jobs[event.id] = event
            state.last_job = max(event.id, state.last_job)
        case e.JobEnded():
            state.jobs.pop(event.id, None)
        case e.Scheduled():
            state.schedules[event.id] = Schedule(event, event.time)
        case e.Unscheduled():
            state.schedules.pop(event.id, None)


def _leave_run(state: State) -> None:
    state.changed = None
    if state.active:
        state.active = False
        state.outcome = _ABANDONED


class BranchEnding(Struct):
    """Gives a state the outcome of its current branch, rather than that of an abandoned one."""

    branch: State  # the fold of this branch alone
    near: bool = True  # no work lies between the branch and this line, which may say how it ended
    with_files: bool = False  # a rewind has just put the files back, and the conversation follows

    def follow(self, state: State, event: e.Event, live: bool) -> None:
        works = isinstance(event, e.Delivered | e.Replied | e.CellStarted | e.Resumed | e.Branched)
        rewinds = isinstance(event, e.Checkpointed) and event.undoes
        self.near = live or (self.near and not (works or rewinds))
        if self.near:
            fold(self.branch, None, event)
        if live and isinstance(event, e.Branched):
            if _has_passed(self.branch) and not (self.with_files or _has_passed(state)):
                _drop_verdict(self.branch)
            state.outcome, state.verdict = self.branch.outcome, self.branch.verdict
            state.begun = self.branch.begun
            state.tasks = self.branch.tasks
            state.requests = msgspec.structs.replace(self.branch.requests)
        if isinstance(event, e.Checkpointed):
            self.with_files = event.undoes and not event.partial
        elif works:
            self.with_files = False


def _drop_verdict(state: State) -> None:
    """The gates saw other files, so a run that their pass ended is no longer done."""
    outcome, verdict = state.outcome, state.verdict
    if outcome and outcome.status == "done" and verdict and verdict.gates and _has_passed(state):
        text = f"Since a rewind, the files may not be those that passed. Before: {outcome.text}"
        state.outcome = e.Ended("interrupted", text, seq=outcome.seq, time=outcome.time)
    state.verdict = None


def _has_passed(state: State) -> bool:
    """Whether the gates passed in the last run."""
    return bool(state.verdict and state.verdict.passed and state.verdict.seq >= state.begun)


def on_branch(branches: list[tuple[int, int]], leaf: int) -> list[range]:
    """Return the ranges of lines that lead to line `leaf`."""
    spans = []
    for start, earlier in reversed(branches):
        if start <= leaf:
            spans.append(range(start, leaf + 1))
            leaf = min(earlier, start - 1)
    return [range(leaf + 1), *reversed(spans)]


def children_of(states: Mapping[str, State], root: str) -> dict[str, list[str]]:
    """Group a tree's ids by parent, oldest first. One with a damaged header goes under the root."""
    children: dict[str, list[str]] = {}
    for id in sorted(states, key=lambda id: states[id].start.time):
        if id != root:
            children.setdefault(states[id].start.parent or root, []).append(id)
    return children


def totals_of(states: Mapping[str, State], root: str) -> dict[str, Usage]:
    """Add up each session's usage with that of its descendants."""
    children = children_of(states, root)
    totals = {id: state.usage for id, state in states.items()}

    def add_up(id: str) -> Usage:
        totals[id] = sum(map(add_up, children.pop(id, ())), totals[id])
        return totals[id]

    if root in states:
        add_up(root)
    return totals
