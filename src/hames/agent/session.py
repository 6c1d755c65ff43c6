"""A session is one agent. A tree is a root session with its descendants, open in one process."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, cast, get_args

import msgspec

from hames.agent.functions import as_plain_data
from hames.agent.hooks import Hooks
from hames.agent.resources import Resources
from hames.agent.runner import DETACH, Phase, Runner
from hames.agent.tasks import Tasks
from hames.config import HamesError, Home, Settings, Thinking, UsageError
from hames.journal import (
    BYTES_PER_TOKEN,
    Delta,
    Event,
    Folder,
    Journal,
    JournalError,
    State,
    View,
    new_id,
)
from hames.journal import events as e
from hames.journal.reading import read_branch_back
from hames.kernel import Kernel
from hames.models import Endpoint, Usage
from hames.sandbox import Policy
from hames.wire.text import encodable, one_line

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Listener = Callable[[str, Event | Delta], None]
_log = logging.getLogger(__name__)


def _from_any_thread(method: F) -> F:
    """An extension's plain function runs in a thread, and only the loop may write a journal."""

    @functools.wraps(method)
    def call(session: Session, /, *args: Any, **options: Any) -> Any:
        if threading.get_ident() == session.tree.thread:
            return method(session, *args, **options)

        async def on_the_loop() -> Any:
            return method(session, *args, **options)

        return asyncio.run_coroutine_threadsafe(on_the_loop(), session.tree.loop).result()

    return cast(F, call)


class _HasParts:
    def __init__(self, in_place_of: Mapping[object, Callable[[Any], Any]]) -> None:
        self._parts: dict[object, Any] = {}
        self._in_place_of = in_place_of

    def part(self, kind: Callable[[Self], T]) -> T:
        """A feature's own state, which `kind(self)` makes on first use."""
        if kind not in self._parts:
            actual = self._in_place_of.get(kind)
            self._parts[kind] = self.part(actual) if actual else kind(self)
        return self._parts[kind]  # type: ignore[no-any-return]


class KernelState(msgspec.Struct):
    """A session's kernel. Only `kernels` and `sandboxes` change this."""

    current: Kernel | None = None
    policy: Policy | None = None  # with what has been granted since it started
    first_policy: Policy | None = None
    sandbox_version: int = 0  # of the tree's, when `policy` was made
    # Kernels that were replaced, and live on for what they had started. With each are its jobs.
    retired: dict[Kernel, list[int]] = {}
    lock: asyncio.Lock = msgspec.field(default_factory=asyncio.Lock)
    news: str = ""  # what the model has yet to hear about a new kernel
    inputs: int = 0  # how many of the session's it has

    @property
    def is_live(self) -> bool:
        return bool(self.current and self.current.alive)

    @property
    def running(self) -> list[Kernel]:
        return [each for each in (self.current, *self.retired) if each and each.alive]


class Session(_HasParts):
    """One agent's state, and the methods that all features share."""

    def __init__(self, tree: Tree, journal: Journal, parent: Session | None) -> None:
        super().__init__({})
        self.id = journal.path.stem
        self.tree = tree
        self.journal = journal
        self.parent = parent
        self.children: dict[str, Session] = {}
        self.working: set[Session] = set()  # the children that are not at rest
        self.runner = Runner(tree.slots if parent else None)
        self.kernel = KernelState()

        # With all descendants. Turns count from the moment that they are sent.
        self.total = Usage()
        self.total_turns = 0
        self.window = 128_000
        self.live: dict[e.DeltaKind, list[str]] = {}  # of the reply or the cell under way
        self.noticed: set[str] = set()  # texts that are not to be repeated

    @property
    def state(self) -> State:
        return self.journal.state

    @property
    def view(self) -> View:
        return self.journal.view

    @property
    def settings(self) -> Settings:
        return self.tree.settings

    @property
    def name(self) -> str:
        return self.state.name or self.id

    @property
    def cwd(self) -> Path:
        if self.parent is None:
            return self.tree.cwd
        return Path(self.state.cwd) if self.state.start.workspace == "worktree" else self.parent.cwd

    @property
    def read_only(self) -> bool:
        return bool(self.tree.read_only_reason) or self.always_read_only

    @property
    def always_read_only(self) -> bool:
        own = self.state.start.workspace == "read-only"
        return own or bool(self.parent and self.parent.always_read_only)

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    @property
    def own_model(self) -> str | None:
        """The model that it or its nearest ancestor was started with, if not the tree's."""
        return self.state.start.model or (self.parent.own_model if self.parent else None)

    @property
    def endpoint(self) -> Endpoint:
        return self.tree.endpoint(self.own_model)

    @property
    def thinking(self) -> Thinking | None:
        above = self.parent.thinking if self.parent else self.settings.thinking
        return self.state.start.thinking or above  # type: ignore[return-value]

    @property
    def text_limit(self) -> int:
        """The most characters of one output or message, so that none crowds the window."""
        return min(self.settings.output_limit, self.window * BYTES_PER_TOKEN // 8)

    @property
    def status(self) -> str:
        """`queued`, `working` or `waiting` while its loop runs; otherwise as its journal says."""
        if self.state.questions or self.questions:
            return "asking"
        if self.outage:
            return "waiting"
        if self.runner.task:
            phase = self.runner.phase
            return phase.name.lower() if phase in (Phase.QUEUED, Phase.WAITING) else "working"
        return self.state.status

    @property
    def questions(self) -> list[e.Question]:
        """Its own open questions to the user."""
        return [each for each in self.tree.root.state.questions.values() if each.asker == self.id]

    @property
    def outage(self) -> str:
        """Why it waits for its provider; empty if it does not."""
        streaming = self.live.keys() - {"output"}
        notice = self.state.retrying
        return notice.text if notice and self.runner.task and not streaming else ""

    @property
    def awaits_others(self) -> bool:
        """Whether a child or a job is at work whose end will wake it."""
        return bool(self.working) or any(job.wakes for job in self.state.jobs.values())

    def with_reason(self, refusal: str) -> str:
        """Add to a refusal why the whole tree is read-only, if it is."""
        return f"{refusal} {self.tree.read_only_reason}".strip()

    def lineage(self) -> Iterator[Session]:
        """Itself, then its ancestors."""
        each: Session | None = self
        while each:
            yield each
            each = each.parent

    def subtree(self) -> Iterator[Session]:
        """Itself, then its descendants, parents first."""
        yield self
        for child in list(self.children.values()):
            yield from child.subtree()

    def record(self, event: Event) -> Event:
        """Journal an event, then let the listeners know."""
        stored = self.journal.append(event)
        self.tree.syncer.note(self.journal.path)
        if isinstance(stored, e.Replied | e.CellEnded | e.Ended):
            self.live.clear()
        if isinstance(stored, e.Replied | e.Charged):
            self.count(stored.usage)
        self.tree.publish(self.id, stored)
        return stored

    def count(self, usage: Usage, turns: int = 0) -> None:
        for each in self.lineage():
            each.total += usage
            each.total_turns += turns

    def show(self, kind: e.DeltaKind, text: str) -> None:
        if kind == "void":
            self.live.clear()
        elif kind not in ("progress", "shell"):
            self.live.setdefault(kind, []).append(text)
        if self.tree.listeners:
            self.tree.publish(self.id, Delta(kind, self.tree.redactor.text(text)))

    @_from_any_thread
    def notice(self, text: str, kind: str = "info", *, once: bool = False) -> None:
        if once:
            if text in self.noticed:
                return
            self.noticed.add(text)
        self.record(e.Notice(str(text), str(kind)))  # an extension may pass anything

    def receive(self, source: e.Source, text: str, *, id: str = "", **fields: Any) -> str:
        """Put a message in the inbox. One with an id that was seen before is a retry."""
        id = id or new_id()
        if id not in self.state.seen:
            self.record(e.Received(id, source, encodable(text), **fields))
            self.tree.wake(self)
        return id

    @_from_any_thread
    def tell(self, text: str, delivery: e.Delivery = "steer", **fields: Any) -> str:
        """Send the model a message from the host. Returns its id."""
        if delivery not in get_args(e.Delivery):
            raise ValueError(f"the delivery {delivery!r} is none of {get_args(e.Delivery)}")
        return self.receive("host", str(text), label="hames", delivery=delivery, **fields)

    def rename(self, name: str) -> None:
        if not name or name != one_line(name, 200):
            raise UsageError("A name is one line of 1 to 200 characters.")
        siblings = self.parent.children.values() if self.parent else ()
        if any(each.state.name == name and each is not self for each in siblings):
            raise UsageError(f"A sibling is named {name!r} already. Choose another name.")
        self.record(e.Renamed(name))

    @_from_any_thread
    def emit(self, name: str, /, **data: Any) -> None:
        """Journal an extension's own event."""
        self.record(e.Custom(str(name), msgspec.to_builtins(data, enc_hook=as_plain_data)))

    def emitted(self, name: str) -> list[dict[str, Any]]:
        """The data of its events of that name, oldest first, without those that were rewound."""
        events = read_branch_back(self.journal.path, self.journal.size, self.state)
        found = [each.data for each in events if isinstance(each, e.Custom) and each.name == name]
        return found[::-1]

    def spawn(self, work: Coroutine[Any, Any, T], *, report: bool = True) -> asyncio.Task[T]:
        """Start side work, which ends if the session is halted. A headless run waits for it."""
        task = self.tree.tasks.start(work, report=report)
        self.runner.own(task)
        return task


class Tree(Resources, _HasParts):
    """A root session and its descendants, made by `opening`. `wake` starts a session's loop."""

    root: Session

    def __init__(
        self,
        home: Home,
        env: Mapping[str, str],
        folder: Folder,
        cwd: Path,
        settings: Settings,
        hooks: Hames,
        wake: Callable[[Session], None],
    ) -> None:
        Resources.__init__(self, home, env, folder, cwd, settings, self._progress, hooks.providers)
        _HasParts.__init__(self, hooks.parts)
        self.hooks = hooks
        self.wake = wake
        self.loop, self.thread = asyncio.get_running_loop(), threading.get_ident()
        self.tasks = Tasks(self._task_failed)
        self.slots = asyncio.Semaphore(settings.max_agents)
        self.sessions: dict[str, Session] = {}
        self.loaded: set[Session] = set()  # those with a kernel
        self.listeners: list[Listener] = []  # clients, who also hear live text

        self.lock: int | None = None  # held once it is open
        self.warm = False  # whether a kernel is yet to be started before a cell needs one
        self.can_ask = False  # whether somebody can answer a question, now or later
        self.needs_model = True  # False if it was opened only to be stopped, renamed or the like
        self.recovered = False  # whether it goes on with what the last host left unfinished
        self.closing = False
        self.broken: JournalError | None = None

    @property
    def unattended(self) -> bool:
        return self.settings.unattended or bool(self.root.state.goal)

    def adopt(self, journal: Journal, parent: Session | None) -> Session:
        session = Session(self, journal, parent)
        session.count(session.state.usage, session.state.turns)
        if not session.state.removed:
            self.sessions[session.id] = session
            if parent:
                parent.children[session.id] = session
        return session

    def publish(self, id: str, event: Event | Delta) -> None:
        for listener in list(self.listeners):
            listener(id, event)
        if not isinstance(event, Delta) and (session := self.sessions.get(id)):
            _log.debug("%s: event %d, %s", id, event.seq, type(event).__name__)
            for hook in self.hooks.on_event.hooks_for(event):
                hook(session, event)

    def halt_all(self, error: JournalError) -> None:
        """Halt all work, since none of it could be journaled. The next message tries again."""
        if not self.broken:
            self.broken = error
            self.publish(self.root.id, e.Notice(str(error), "error"))
        for session in self.sessions.values():
            session.runner.halt(DETACH)

    def _task_failed(self, error: BaseException, report: bool) -> None:
        if isinstance(error, JournalError):
            self.halt_all(error)
        elif report:
            text = str(error) if isinstance(error, HamesError) else self.report_fault(error)
            with contextlib.suppress(JournalError):
                self.root.notice(text, "warning")

    def _progress(self, text: str) -> None:
        self.root.show("progress", text)


Hames = Hooks[Session, Tree]
