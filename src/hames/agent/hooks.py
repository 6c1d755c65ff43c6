"""The points at which features and extensions attach. See docs/reference/extension-api.md.

Each has a function `setup(hames)`, which gets a `Hooks`. State belongs in a class of its own, which
`tree.part(Class)` or `session.part(Class)` makes on first use.
"""

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, Generic, Literal, TypeVar, cast

from msgspec import Struct

from hames.agent.functions import served
from hames.agent.operations import Table
from hames.agent.policy import Objection
from hames.config import UsageError
from hames.journal import Event
from hames.journal.events import CellStatus, Received
from hames.models.presets import PRESETS, ProviderFunction
from hames.wire.messages import Setup

S = TypeVar("S")  # Session and Tree, which hold the hooks and so cannot be imported here
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# What is about to write to the workspace on an agent's behalf. A `trusted_tool` and a `merge`
# write from outside the sandbox. While it `wait`s for other agents or `ask`s the user, a cell
# writes nothing.
Work = Literal["cell", "gates", "tool", "trusted_tool", "merge", "wait", "ask"]
Texts = str | Sequence[str] | None


class Delivery(Struct):
    """Messages on their way into the context. A hook may add the ids of its own notes."""

    messages: Sequence[Received]
    ids: list[str]

    @property
    def requests(self) -> list[Received]:
        return [message for message in self.messages if message.source == "user"]


class FinishedCell(Struct, frozen=True):
    number: int
    code: str
    status: CellStatus
    output: str
    memory: int  # bytes that the kernel takes


class Response(Struct, frozen=True):
    """A command's answer. The front end shows `text`, and sends `prompt` as the user's message."""

    text: str = ""
    prompt: str = ""


class Command(Struct, Generic[S], frozen=True):
    """What a user types as /NAME TEXT, in any front end."""

    run: Callable[[S, str], Awaitable[Response | str | None]]
    usage: str
    about: str
    gives_way: bool = False  # to a user's own command of the same name


class Point(list[F]):
    """The functions attached to one point, in order. Call it, or decorate with it, to add one."""

    def __init__(self, *, awaited: bool = True) -> None:
        self.awaited = awaited

    def __call__(self, function: F) -> F:
        self.append(function)
        return function


class _OnlyFor(Struct):
    kinds: tuple[type, ...]
    function: Callable[[Any, Any], object]

    def __call__(self, session: object, event: Event) -> object:
        return self.function(session, event) if isinstance(event, self.kinds) else None


class EventPoint(Point[Callable[[S, Event], object]]):
    """Most hooks want a few kinds of event. Decorated with `of(kinds)`, they get only those."""

    def __init__(self) -> None:
        super().__init__(awaited=False)
        self._by_kind: dict[tuple[type, int], list[Callable[[S, Any], object]]] = {}

    def of(self, *kinds: type) -> Callable[[Callable[[S, Any], object]], object]:
        return lambda function: self(_OnlyFor(kinds, function))

    def hooks_for(self, event: Event) -> list[Callable[[S, Any], object]]:
        if (key := (type(event), len(self))) not in self._by_kind:  # hooks are only ever added
            self._by_kind[key] = [
                hook.function if isinstance(hook, _OnlyFor) else hook
                for hook in self
                if not isinstance(hook, _OnlyFor) or isinstance(event, hook.kinds)
            ]
        return self._by_kind[key]


def _decorator(method: F) -> F:
    """Let a method that takes a function also be written `@hames.method("name", option=…)`."""

    @functools.wraps(method)
    def call(self: object, *args: Any, **options: Any) -> Any:
        if args and not isinstance(args[0], str):
            return method(self, *args, **options)
        return lambda function: method(self, function, *args, **options)

    return cast(F, call)


class Hooks(Generic[S, T]):
    def __init__(self) -> None:
        # An opening, with its `modes`. Nothing may be journaled before the second of these.
        self.before_open: Point[Callable[[T, Collection[str]], Awaitable[object]]] = Point()
        self.after_open: Point[Callable[[T, Collection[str]], Awaitable[object]]] = Point()

        # A tree. These two return warnings, or raise to refuse.
        self.on_settings: Point[Callable[[T], Awaitable[Texts]]] = Point()
        self.on_open: Point[Callable[[T], Awaitable[Texts]]] = Point()
        self.on_recover: Point[Callable[[T], object]] = Point(awaited=False)
        self.on_fork: Point[Callable[[T, str, str], object]] = Point(awaited=False)  # root, session
        self.on_close: Point[Callable[[T], Awaitable[object]]] = Point()
        self.on_event = EventPoint[S]()

        # A run. `before_step` and `before_call` raise LimitReached to end it.
        self.before_step: Point[Callable[[S], object]] = Point(awaited=False)
        self.before_preface: Point[Callable[[S], Texts]] = Point(awaited=False)  # opens it
        self.preface: Point[Callable[[S], Texts]] = Point(awaited=False)
        self.before_delivery: Point[Callable[[S, Delivery], Awaitable[object]]] = Point()
        self.before_call: Point[Callable[[S], object]] = Point(awaited=False)
        self.on_answer: Point[Callable[[S, str], Awaitable[object]]] = Point()
        self.on_full_context: Point[Callable[[S], Awaitable[object]]] = Point()  # it must compact
        self.on_compaction: Point[Callable[[S], Texts]] = Point(awaited=False)
        self.before_finish: Point[Callable[[S], Awaitable[Objection | str | None]]] = Point()

        # A cell. `before_cell` returns a reason to refuse it, `after_cell` notes for the model.
        self.before_kernel: Point[Callable[[S, Setup], Awaitable[object]]] = Point()
        self.before_cell: Point[Callable[[S, str], Awaitable[str | None]]] = Point()
        self.around_work: Point[Callable[[S, Work], AbstractAsyncContextManager[object]]] = Point()
        self.during_cell: Point[Callable[[S], object]] = Point(awaited=False)  # before any output
        self.after_cell: Point[Callable[[S, FinishedCell], Awaitable[Texts]]] = Point()

        self.requests: Table[S] = Table()  # of kernels
        self.operations: Table[S] = Table()  # of clients
        self.commands: dict[str, Command[S]] = {}
        self.functions: dict[str, Callable[..., Awaitable[Any]]] = {}
        self.summarizers: dict[str, Callable[[S, str], Awaitable[str]]] = {}
        self.providers: dict[str, ProviderFunction] = {}
        self.task_readers: dict[str, Callable[..., Any]] = {}  # these two are for the lab
        self.environments: dict[str, Callable[..., Any]] = {}
        self.problems: list[str] = []  # why extensions did not load, or only in part
        # For a class in `features.contracts`, the subclass that `tree.part` makes in its place.
        self.parts: dict[object, Callable[[Any], Any]] = {}

    @_decorator
    def function(self, function: F, name: str = "") -> F:
        """Offer a function in every kernel. It runs in the host, on plain data."""
        self.offer(name or getattr(function, "__name__", repr(function)), function)
        return function

    def offer(self, name: str, function: Callable[..., Any]) -> None:
        self.functions[name] = served(name, function, taken=self.functions)

    @_decorator
    def command(self, function: F, name: str = "", usage: str = "[TEXT]") -> F:
        """Offer `function(session, text)` as /NAME. Its docstring's first line is the help."""
        about = (inspect.getdoc(function) or "").partition("\n")[0]
        self.commands[name.lstrip("/") or function.__name__] = Command(function, usage, about)
        return function

    @_decorator
    def summarizer(self, function: F, name: str = "") -> F:
        """Offer `function(session, instructions)` as a value of the setting `summarizer`."""
        self.summarizers[name or function.__name__] = function
        return function

    @_decorator
    def provider(self, function: F, name: str = "", *, tools: bool = False) -> F:
        """Answer the models NAME/MODEL with `function(request)`. Without `tools`, in text mode."""
        name = (name or function.__name__).lower()
        if name in PRESETS or "/" in name:
            raise UsageError(f"a provider cannot be named {name!r}: it is taken, or has a slash.")
        self.providers[name] = ProviderFunction(function, tools)
        return function

    @_decorator
    def task_reader(self, function: F, name: str = "") -> F:
        """Read the lab's tasks NAME:TEXT with `function(text, folder)`, which yields rows."""
        self.task_readers[name or function.__name__] = function
        return function

    @_decorator
    def environment(self, kind: F, name: str = "") -> F:
        """Offer the class `kind(folder, seed, **options)` as a lab task's `environment`."""
        self.environments[name or kind.__name__] = kind
        return kind

    @asynccontextmanager
    async def working(self, session: S, work: Work) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for hook in self.around_work:
                await stack.enter_async_context(hook(session, work))
            yield


def texts(returned: Texts) -> list[str]:
    """What a hook returned, as a list without empty texts."""
    return list(filter(None, [returned] if isinstance(returned, str) else returned or ()))
