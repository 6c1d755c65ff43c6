"""One agent in the tree: its journal, its place in the family, and what it has in hand."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from hames.config import Settings, Thinking
from hames.journal import BYTES_PER_TOKEN, Delta, Event, Journal, State, View, new_id
from hames.journal import events as e
from hames.models import Endpoint, Image, Usage
from hames.wire.text import encodable

if TYPE_CHECKING:
    from hames.agent.tree import Tree
    from hames.kernel import Kernel
    from hames.sandbox import Policy

T = TypeVar("T")


class Session:
    """Data and the few verbs that all features share. What happens next is decided in `step`."""

    def __init__(self, tree: Tree, journal: Journal, parent: Session | None) -> None:
        self.tree, self.journal, self.parent = tree, journal, parent
        self.id = journal.path.stem
        self.children: dict[str, Session] = {}
        self.working: set[Session] = set()  # the children that are not at rest

        # With all descendants. Turns count from the moment that they are sent.
        self.total, self.total_turns = Usage(), 0
        self.window = 128_000

        self.task: asyncio.Task[None] | None = None  # the loop, while there is work
        self.side_tasks: set[asyncio.Task[Any]] = set()
        self.halting: e.Ended | None = None
        self.poked = asyncio.Event()
        self.rested = asyncio.Event()
        self.rested.set()
        self.rested_at = time.monotonic()
        self.inbox_moved = asyncio.Event()
        self.has_slot = False
        self.waits = 0  # host calls of its kernel that wait for other agents
        self.activity = ""
        self.live: dict[e.DeltaKind, list[str]] = {}  # of the reply or the cell under way
        self.noticed: set[str] = set()  # texts that are not to be repeated
        self.told_of_cap = False

        self.kernel: Kernel | None = None
        self.kernel_lock = asyncio.Lock()
        self.kernel_news = ""  # what the model has yet to hear about a new kernel
        self.kernel_inputs = 0
        self.policy: Policy | None = None
        self.cell_stop: asyncio.Future[None] | None = None  # there while a cell runs
        self.images: list[Image] = []
        self.diffs: list[str] = []
        self.llm_slots = asyncio.Semaphore(tree.settings.llm_concurrency)
        self.kernel_memory = self.tidied_at = 0  # its size: now, and when last tidied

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
        return any(each.state.start.workspace == "read-only" for each in self.lineage())

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    @property
    def own_model(self) -> str | None:
        """The one that it, or its nearest ancestor, was started with in place of the tree's."""
        return next(filter(None, (each.state.start.model for each in self.lineage())), None)

    @property
    def endpoint(self) -> Endpoint:
        return self.tree.endpoint(self.own_model)

    @property
    def thinking(self) -> Thinking | None:
        own = next(filter(None, (each.state.start.thinking for each in self.lineage())), None)
        return own or self.settings.thinking  # type: ignore[return-value]

    @property
    def text_limit(self) -> int:
        """Characters of one output or message: no single one may crowd the window."""
        return min(self.settings.output_limit, self.window * BYTES_PER_TOKEN // 8)

    @property
    def status(self) -> str:
        """`queued`, `working`, `waiting`, `paused`, `new`, or how its last run ended."""
        if self.outage:
            return "waiting"
        if self.task:
            return self.activity if self.activity in ("queued", "waiting") else "working"
        outcome = self.state.outcome
        return "new" if outcome is None else "paused" if outcome.paused else outcome.status

    @property
    def outage(self) -> str:
        """Why it waits for its provider; empty if it does not."""
        streaming = self.live.keys() - {"output"}
        notice = self.state.retrying
        return notice.text if notice and self.task and not streaming else ""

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
        elif isinstance(stored, e.Delivered | e.Withdrawn | e.Ended | e.Removed):
            self.inbox_moved.set()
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

    def notice(self, text: str, kind: str = "info", *, once: bool = False) -> None:
        if once:
            if text in self.noticed:
                return
            self.noticed.add(text)
        self.record(e.Notice(text, kind))

    def receive(self, source: e.Source, text: str, *, id: str = "", **fields: Any) -> str:
        """Put a message in the inbox. One with an id that was seen before is a retry."""
        id = id or new_id()
        if id not in self.state.seen:
            self.record(e.Received(id, source, encodable(text), **fields))
            self.tree.wake(self)
        return id

    def tell(self, text: str, delivery: e.Delivery = "steer", **fields: Any) -> None:
        """A message from the host to the model."""
        self.receive("host", text, label="hames", delivery=delivery, **fields)

    def update_goal(self, **changes: Any) -> None:
        assert self.state.goal
        self.record(msgspec.structs.replace(self.state.goal, time=0.0, **changes))

    def spawn(self, work: Coroutine[Any, Any, T], *, report: bool = True) -> asyncio.Task[T]:
        """Side work. It is cancelled when the session is halted; a headless run waits for it."""
        task = self.tree.own(work, report=report)
        self.side_tasks.add(task)
        task.add_done_callback(self.side_tasks.discard)
        return task

    async def take_slot(self) -> None:
        """The root needs none, so the user never queues behind a swarm."""
        if self.parent and not self.has_slot:
            self.activity = "queued"
            await self.tree.slots.acquire()
            self.has_slot = True

    def give_slot(self) -> None:
        if self.has_slot:
            self.has_slot = False
            self.tree.slots.release()
