"""What the Python API takes and hands back."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from hames.config import HamesError
from hames.journal.events import Status
from hames.models import Usage

T_co = TypeVar("T_co", covariant=True)
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Result(Generic[T_co]):
    """How a prompt ended. `usage` and `turns` cover the session so far, sub-agents included."""

    session: str
    status: Status
    text: str
    usage: Usage
    turns: int
    gates_passed: bool | None  # None if none ran
    tampered: dict[str, str]  # changes to protected files that were refused or undone
    flagged: dict[str, str]  # unprotected files behind the gates that were changed
    failure: str  # with status "error": a kind of model error, "model" or "machine"
    _value: Any = field(default=None, repr=False)
    added: tuple[str, ...] = ()  # the agent's new files under the protected paths
    changed: dict[str, str] | None = None  # this prompt's files; None if they are not known
    changed_note: str = ""  # why they are not, or what about them is in doubt
    plan: str = ""  # the status of its plan. With "proposed", `text` is the plan
    worktree: str = ""  # where its work is, until that is merged
    gate_warnings: tuple[str, ...] = ()  # why a pass of the gates may say little

    @property
    def ok(self) -> bool:
        return self.status == "done"

    @property
    def value(self) -> T_co:
        """The answer, as the type given to `returns=`. Raises NotDone if there is none."""
        if not self.ok:
            raise NotDone(self)
        return self._value  # type: ignore[no-any-return]


class NotDone(HamesError):
    """Raised for the value of a run that failed or was stopped."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"The run ended as {self.result.status!r}, without a value: {self.result.text}"


@dataclass(frozen=True)
class Event:
    """A line of `--mode json`, or a "delta" of live text. Its fields are attributes."""

    type: str
    session: str  # the root's id, or a sub-agent's
    data: Any  # a record of `hames.journal.events`; for "result", the Result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "data":
            raise AttributeError(name)
        return getattr(self.data, name)

    def as_dict(self) -> dict[str, Any]:
        """Plain data, as `--mode json` prints it."""
        data = self.data
        if isinstance(data, Result):
            data = {key: value for key, value in vars(data).items() if key != "_value"}
        return {"type": self.type, **msgspec.to_builtins(data), "session": self.session}


class Cell(NamedTuple):
    """Code that an agent is about to run."""

    code: str
    session: str

    def __contains__(self, text: object) -> bool:
        """`"git push" in cell` searches the code, so that such a veto does not miss."""
        return text == self.session or (isinstance(text, str) and text in self.code)


class EditedPlan(NamedTuple):
    """What `on_question` returns to accept its own version of a plan."""

    text: str


_Reply = str | bool | EditedPlan | None
Functions = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
OnEvent = Callable[[Event], object]
OnQuestion = Callable[[Event], _Reply | Awaitable[_Reply]]
Veto = Callable[[Cell], str | bool | Awaitable[str | bool | None] | None]
