"""The lines of a journal. Each is a JSON object with `type`, `seq` (its line, from 0) and `time`.

This is a stored format, and `--mode json` prints it. A new field needs a default. A new type, or
a change of meaning, needs a new version once the present one is released.
"""

from typing import Any, Literal

from msgspec import Struct, field

from hames.models import Assistant, Image, Purpose, Tool, Usage
from hames.wire.messages import Answer, Input

VERSION = 2  # it only adds types of events to version 1

Status = Literal["done", "error", "limit", "gate_failed", "blocked", "interrupted"]
Source = Literal["user", "agent", "answer", "job", "schedule", "host"]
Delivery = Literal["steer", "follow_up", "passive"]
Workspace = Literal["shared", "worktree", "read-only"]
CellStatus = Literal["ok", "error", "timeout", "interrupted", "died", "unknown", "skipped"]
# Why the host did not take a reply. call, code: it wrote a call, or a block, that could not run.
Concern = Literal["", "call", "code", "no_cell", "failed_cell", "no_change"]
GoalStatus = Literal["active", "paused", "blocked", "complete", "dropped"]
Scope = Literal["once", "session", "project"]
ChangeKind = Literal["added", "edited", "deleted"]
Doubt = Literal["both", "unsure", "large"]
PlanStatus = Literal["planning", "proposed", "rejected", "accepted", "off"]
TaskStatus = Literal["pending", "doing", "done"]


class Base(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    seq: int = -1
    time: float = 0.0

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Caps(Struct, frozen=True, omit_defaults=True):
    """Limits on a session together with its descendants."""

    max_turns: int | None = None
    max_tokens: int | None = None
    max_fresh_tokens: int | None = None
    max_cost: float | None = None


# The session itself


class Started(Base, frozen=True, tag="session"):
    """The session was created. This is a journal's first line."""

    version: int  # of the journal's format
    id: str
    cwd: str
    hames: str = ""  # the version that created it
    name: str = ""
    parent: str | None = None
    model: str | None = None  # a child's own, where it differs from its parent's
    thinking: str | None = None
    workspace: Workspace = "shared"
    caps: Caps = Caps()
    for_user: bool = False  # the user started this child; its answers to them wake no parent


class Opened(Base, frozen=True, tag="opened"):
    """A host opened the session. Anything that the previous one left running is gone."""


class Closed(Base, frozen=True, tag="closed"):
    """A host closed the session cleanly."""


class Working(Base, frozen=True, tag="working"):
    """The run is still at work. Under `max_time`, this keeps a crash from giving time back."""


class Configured(Base, frozen=True, tag="configured"):
    """The settings in effect from here on. A resume keeps them."""

    settings: dict[str, Any]
    cwd: str | None = None


class Worktree(Base, frozen=True, tag="worktree"):
    """The root's own git worktree was made, merged into the user's files, or removed."""

    status: Literal["made", "merged", "removed"]
    cwd: str  # where in it the session works. The session's own `cwd` stays the user's folder
    branch: str = ""
    left_out: tuple[str, ...] = ()  # ignored paths that were too large to copy
    text: str = ""  # what the user should know of a merge or a removal


class Renamed(Base, frozen=True, tag="renamed"):
    """The session has a new name."""

    name: str


class Removed(Base, frozen=True, tag="removed"):
    """Its parent deleted this child. Its spend still counts."""


class Forked(Base, frozen=True, tag="forked"):
    """The lines above are a copy of another session's. Only the conversation carries over."""

    origin: str


class Branched(Base, frozen=True, tag="branched"):
    """The conversation goes on from line `leaf`."""

    leaf: int


# The conversation


class Equipped(Base, frozen=True, tag="equipped"):
    """The base prompt and tools from here on. A child without its own uses the root's."""

    system: str
    tools: tuple[Tool, ...]
    tool_mode: str = "native"


class Prefaced(Base, frozen=True, tag="preface"):
    """Lasting facts and rules. They start the context, or are appended if it has begun."""

    text: str


class Received(Base, frozen=True, tag="message"):
    """A message is in the inbox."""

    id: str
    source: Source
    text: str
    # steer: before the next model call. follow_up: when the model has answered.
    # passive: with the next model call, which it does not cause.
    delivery: Delivery = "steer"
    sender: str = ""  # a session's, job's or schedule's id
    label: str = ""  # who it is from, as the model reads it
    # it wakes a session that was stopped or has failed
    wakes_stopped: bool = field(default=False, name="rouses")
    attached: str = ""  # what came with it, in words
    inputs: tuple[Input, ...] = ()
    images: tuple[Image, ...] = ()
    returns: dict[str, Any] | None = None  # the schema that the next answer must fit
    answer_seq: int = 0  # the line of the child's journal that this reports
    corrects: bool = False  # it asks the model to correct its reply
    concern: Concern = ""  # why the host did not accept the reply

    @property
    def rouses(self) -> bool:
        """`wakes_stopped` by its JSON name, which the Python API's events have too."""
        return self.wakes_stopped


class Delivered(Base, frozen=True, tag="delivered"):
    """These messages moved from the inbox to the context, each cut to `limit` characters."""

    ids: tuple[str, ...]
    limit: int
    tagged: bool = False  # the host's notes are between tags, not under a [label]


class Withdrawn(Base, frozen=True, tag="withdrawn"):
    """A message was taken out of the inbox before the model saw it."""

    id: str


class Replied(Base, frozen=True, tag="reply"):
    """The model replied in a turn."""

    message: Assistant
    usage: Usage
    model: str = ""
    stop: str = "end"  # or "length", "refusal", "lost_call" (a call was announced and not sent)
    seconds: float = 0.0
    request: str = ""  # the id that the call carried in its headers
    model_version: str = ""  # the model as its server names it, then any fingerprint in brackets


class CellStarted(Base, frozen=True, tag="cell"):
    """A cell began."""

    cell: int  # its number in the session
    call: str  # the id of the model's call
    code: str


class FailedCommand(Struct, frozen=True):
    """A shell command that a cell waited for, and whose exit code was not 0."""

    command: str
    exit_code: int


class CellEnded(Base, frozen=True, tag="output"):
    """A cell or tool call ended, with this result for the model."""

    call: str  # the id of the model's call
    status: CellStatus
    text: str
    cell: int = 0
    seconds: float = 0.0
    spooled: bool = False  # more of the output is in the session's files
    images: tuple[Image, ...] = ()
    diffs: tuple[str, ...] = ()
    denied: bool = False  # the sandbox refused it something that is hidden from it
    failed: tuple[FailedCommand, ...] = ()  # the last 20. They leave `status` as it is


class CompactionAsked(Base, frozen=True, tag="compaction_asked"):
    """The context is to be compacted before the next turn."""

    instructions: str = ""
    window: int | None = None  # the context size that a provider's refusal has shown


class Compacted(Base, frozen=True, tag="compaction"):
    """The context starts again from the preface and `text`, which includes the summary."""

    text: str
    summary: str
    preface: str
    tokens_before: int = 0


class Answered(Base, frozen=True, tag="answered"):
    """`rlm.answer` set the value that this run will end with."""

    answer: Answer
    checked: bool = False


class Ended(Base, frozen=True, tag="ended"):
    """A run is over. If it is `paused`, it resumes with its parent, and the parent is not told."""

    status: Status
    text: str = ""
    answer: Answer | None = None
    checked: bool = False  # the answer fits the schema that was asked for
    paused: bool = False
    # With status `error`: a ModelError's kind, "machine", or "model" for unusable replies.
    # With status `limit`: "loop" if the model repeated itself.
    failure: str = ""


class Resumed(Base, frozen=True, tag="resumed"):
    """Unfinished work continues, with no new message."""


# Questions and grants. Those of the whole tree are in the root's journal.


class Access(Struct, frozen=True, omit_defaults=True):
    """Something that the sandbox refuses, and the user can allow."""

    kind: Literal["read", "write", "host", "command"]
    target: str  # a path free of links, a host's name, or an exact shell command
    cwd: str = ""  # where a command runs


class Question(Base, frozen=True, tag="question"):
    """An agent waits for the user: for an answer, or for access."""

    id: str
    asker: str  # a session's id
    text: str
    options: tuple[str, ...] = ()  # suggestions; any text is an answer
    access: Access | None = None  # what it wants, if this is a request for access
    details: str = ""  # what the user should read before answering
    topic: str = ""  # set if hames asks, and not a cell


class QuestionClosed(Base, frozen=True, tag="question_closed"):
    """A question needs no answer any more."""

    id: str
    outcome: Literal["answered", "allowed", "denied", "withdrawn"]
    text: str = ""  # the answer, the scope that was allowed, or the reason
    turn: int = 0  # how many turns the asker had taken
    cell: int = 0  # the asker's cell that was waiting for it, if any


class Granted(Base, frozen=True, tag="granted"):
    """The user allowed something. `once` lasts for one run of a command, or else for this run."""

    access: Access
    scope: Scope


class Revoked(Base, frozen=True, tag="revoked"):
    """A grant was taken back, or used up."""

    access: Access
    used: bool = False


# Plans and tasks


class Plan(Base, frozen=True, tag="plan"):
    """A step in planning. All agents are read-only until it is `accepted` or `off`."""

    status: PlanStatus
    text: str = ""  # the plan, once there is one
    edited: bool = False  # the text is the user's version


class Task(Struct, frozen=True):
    """One line of an agent's task list."""

    text: str
    status: TaskStatus = "pending"


class Tasks(Base, frozen=True, tag="tasks"):
    """The agent's whole task list, from here on."""

    tasks: tuple[Task, ...]


# Bookkeeping


class Charged(Base, frozen=True, tag="charged"):
    """A model call that is not a turn. `prompt` and `reply` are kept if the settings say so."""

    purpose: Purpose
    model: str
    usage: Usage
    system: str = ""
    prompt: str = ""
    reply: str = ""
    request: str = ""
    seconds: float = 0.0
    model_version: str = ""


class Notice(Base, frozen=True, tag="notice"):
    """A message for the user, which the model does not see."""

    text: str
    kind: str = "info"  # also "warning", "error", "retry" and others
    paths: tuple[str, ...] = ()  # with kind "added": the agent's files under the protected paths


class JobStarted(Base, frozen=True, tag="job_started"):
    """A shell command goes on in the background."""

    id: int
    command: str
    wakes: bool = True  # its end sends the agent a message


class JobEnded(Base, frozen=True, tag="job_ended"):
    """A background job has ended."""

    id: int
    exit_code: int | None = None


class Scheduled(Base, frozen=True, tag="scheduled"):
    """A heartbeat or schedule, new or changed. Its next message covers all ticks due by then."""

    id: str
    text: str
    when: str
    timezone: str = ""
    owner: Literal["user", "agent"] = "user"
    delivery: Delivery = "follow_up"
    heartbeat: bool = False
    paused: bool = False


class Unscheduled(Base, frozen=True, tag="unscheduled"):
    """A heartbeat or schedule was removed."""

    id: str


class Goal(Base, frozen=True, tag="goal"):
    """The goal was set, or its status changed."""

    text: str
    status: GoalStatus = "active"
    reason: str = ""
    max_tokens: int | None = None
    tokens_before: int = 0  # what the tree had spent when the goal was set


class Blocked(Base, frozen=True, tag="blocked"):
    """The agent, which has no goal, cannot go on without a person. Its run ends as `blocked`."""

    reason: str


class GateRan(Base, frozen=True, tag="gate"):
    """One gate ran."""

    command: str
    passed: bool
    text: str = ""
    exit_code: int | None = None  # none if it timed out
    seconds: float = 0.0


class Verdict(Base, frozen=True, tag="verdict"):
    """The outcome of all gates, for the workspace with this fingerprint."""

    passed: bool
    gates: tuple[str, ...] = ()
    fingerprint: str | None = None
    text: str = ""
    warnings: tuple[str, ...] = ()  # why a pass may say little


class Tampered(Base, frozen=True, tag="tampered"):
    """The agent's changes to protected files were refused or undone."""

    changes: dict[str, str]
    kept: str = ""  # the folder that has the versions that were moved aside


class Flagged(Base, frozen=True, tag="flagged"):
    """Unprotected files that decide what the gates check have changed."""

    changes: dict[str, str]


class Continued(Base, frozen=True, tag="continued"):
    """The host told the agent to continue. `mark` stays the same when a turn achieves nothing."""

    mark: str
    stalled: bool = False


class Versioned(Base, frozen=True, tag="harness_version"):
    """The hash of the harness entries that this session has from here on."""

    version: str


class Checkpointed(Base, frozen=True, tag="checkpoint"):
    """The workspace as it was when the conversation stood at line `leaf`."""

    id: str
    leaf: int
    text: str = ""
    undoes: bool = False  # it was taken right before a rewind
    restored: int = 0  # how many files that rewind changed
    partial: bool = False  # it left the conversation, or files that differ, as they were
    unchecked: bool = False  # the gates had passed, but perhaps on other files than these


class Changed(Base, frozen=True, tag="changed"):
    """The files that the whole tree changed in one run of the root. It follows each `ended`."""

    turn: int  # the run's number, from 1, as `hames diff --turn` takes it
    files: dict[str, ChangeKind] = {}  # `added`, `edited` or `deleted`, by path
    more: int = 0  # how many did not fit in `files`
    # By path. both: someone else changed it too. unsure: someone else may have made the change.
    # large: it was written, but is too large to compare.
    doubts: dict[str, Doubt] = {}
    unknown: str = ""  # why other files may have changed too
    steps: tuple[int, ...] = ()  # where the run begins and ends among the workspace's checkpoints


class Reviewed(Base, frozen=True, tag="reviewed"):
    """A review that the user asked for has ended."""

    child: str  # the reviewer's id
    status: Status
    text: str  # its findings, or why there are none


class Custom(Base, frozen=True, tag="custom"):
    """An extension's own event. The model does not see it."""

    name: str
    data: dict[str, Any] = {}


Event = (
    Started
    | Opened
    | Closed
    | Working
    | Configured
    | Worktree
    | Renamed
    | Removed
    | Forked
    | Branched
    | Equipped
    | Prefaced
    | Received
    | Delivered
    | Withdrawn
    | Replied
    | CellStarted
    | CellEnded
    | CompactionAsked
    | Compacted
    | Answered
    | Ended
    | Resumed
    | Question
    | QuestionClosed
    | Granted
    | Revoked
    | Plan
    | Tasks
    | Charged
    | Notice
    | JobStarted
    | JobEnded
    | Scheduled
    | Unscheduled
    | Goal
    | Blocked
    | GateRan
    | Verdict
    | Tampered
    | Flagged
    | Continued
    | Versioned
    | Checkpointed
    | Changed
    | Reviewed
    | Custom
)


DeltaKind = Literal["text", "reasoning", "code", "output", "shell", "progress", "void"]


class Delta(Base, frozen=True, tag="delta"):
    """The one event that is never stored: live text, which a stored event then replaces.

    `void` takes back a failed attempt's text. `progress` is a passing status line. `shell` is the
    output of the user's own command.
    """

    kind: DeltaKind
    text: str
