"""The messages to and from a worker. They refer to no file on the other side."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from hames.harness import Entry
from hames.lab.environments import Lesson
from hames.lab.tasks import Task
from hames.models import Usage

Key = tuple[str, str, int]  # variant, task, repeat
Failure = Literal["", "provider", "machine"]
# Gets what a trial spent, and whether its agent is done with the model and awaits its grade.
OnSpend = Callable[[Usage, bool], None]
Versions = dict[str, dict[str, int]]  # the calls, by model and by the version that was reported
KEPT = 2000  # characters of a reply in a trial's record


class TrialSpec(Struct, frozen=True, kw_only=True):
    variant: str
    task: Task
    repeat: int = 0
    seed: int = 0
    settings: dict[str, Any] = {}
    grading: dict[str, Any] = {}  # the baseline's settings: all variants are graded alike
    agent: tuple[str, ...] = ()  # the command of another ACP agent
    harness: tuple[Entry, ...] = ()
    learns: bool = False  # it may change its own copy of that state
    hidden: tuple[str, ...] = ()
    extensions: dict[str, bytes] = {}  # each one's code, by its name
    task_extensions: dict[str, bytes] = {}  # the baseline's, which may offer the environment
    judge: dict[str, Any] = {}  # the settings of the model that grades
    earlier: "Trial | None" = None  # if set, no agent runs: this trial is graded again
    work: bytes = b""  # what that trial left

    def trial(self, **fields: Any) -> "Trial":
        return Trial(variant=self.variant, task=self.task.id, repeat=self.repeat, **fields)

    def failed(self, failure: Failure, detail: str) -> "Finished":
        if self.earlier:
            return Finished(replace(self.earlier, failure=failure, detail=detail))
        return Finished(self.trial(status="error", failure=failure, detail=detail))


class Trial(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="trial"):
    """A trial's stored result. One that failed has no score, which is not a score of 0."""

    variant: str
    task: str
    repeat: int
    status: str  # how the agent's run ended
    score: float | None = None
    failure: Failure = ""
    reply: str = ""
    detail: str = ""  # why it failed or stopped, or what the grader printed
    usage: Usage = Usage()
    metered: bool = True  # another agent may not report its tokens
    turns: int = 0
    actions: int | None = None
    measures: dict[str, float] = {}  # an environment's other figures, such as levels
    lessons: tuple[Lesson, ...] = ()  # what it learned, shortened
    seconds: float = 0.0
    tampering: tuple[str, ...] = ()
    session: str = ""
    node: str = ""
    expected: str = ""  # the task's answer or rubric, for the transcript
    used: dict[str, int] | None = None  # how often each feature was used, where that is known
    versions: Versions = {}
    gradable: bool = False  # with its kept work, it can be graded again by any grader
    origin: str = ""  # the experiment that paid for it, if that is another
    software: str = ""  # a digest of the software that ran it, if that is not its experiment's

    @property
    def key(self) -> Key:
        return self.variant, self.task, self.repeat

    @property
    def figures(self) -> dict[str, float]:
        """An environment's measures, with the count of actions."""
        return self.measures | ({} if self.actions is None else {"actions": self.actions})


class Finished(Struct, frozen=True):
    trial: Trial
    journals: dict[str, bytes] = {}  # by session
    fatal: bool = False  # the next trial would fail too, as with a wrong key
    work: bytes = b""


class Attempt(Struct, kw_only=True):
    status: str = "done"
    text: str = ""
    failure: Failure = ""
    fatal: bool = False
    usage: Usage = Usage()
    metered: bool = True
    turns: int = 0
    tampering: tuple[str, ...] = ()
    used: dict[str, int] | None = None
    versions: Versions = {}
    lessons: tuple[Lesson, ...] = ()


class Pool(Protocol):
    async def run(self, spec: TrialSpec, on_spend: OnSpend) -> Finished:
        """Run a trial. A dead worker is a machine failure, and cancelling ends the trial."""

    async def close(self) -> None: ...
