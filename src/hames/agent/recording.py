"""Take checkpoints, and look at the workspace whenever the agents begin or cease to write."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

from hames.agent.session import Session
from hames.config import HamesError
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.workspace.tracking import LONGEST_BEAT, Period, Tracker, Writer

if TYPE_CHECKING:
    from hames.agent.tree import Tree

T = TypeVar("T")
_SMALL = 300  # paths of a workspace that can be checked without holding up the event loop
# Seconds that a turn waits for the look after a cell, which then goes on while the model thinks.
# The short wait outlasts a tick of the clock, so that a later change has a later ctime.
_LONG_WAIT, _SHORT_WAIT = 0.5, 0.01


class Recorder:
    """A listener of the tree that knows who can write to its workspace now."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.tracker = Tracker(tree.folder.root, tree.folder.private / "at-work")
        self.lock = asyncio.Lock()
        self.failed = False  # the last look did; none is tried until the next checkpoint
        self.told = False  # of the failure of checkpoints
        self.cells = Counter[Session]()  # cells and gates under way
        self.waiting = Counter[tuple[Session, int]]()  # for other agents, by the cell's number
        self._writer: Writer | None = None  # who could write since the last look
        self._since = time.time()
        self._missed = self.tracker.unrecorded()  # a period that no look has ended
        self._beat: asyncio.TimerHandle | None = None
        tree.listeners.append(self)
        tree.closers.append(self._close)

    @classmethod
    def of(cls, tree: Tree) -> Recorder:
        return next((each for each in tree.listeners if isinstance(each, cls)), None) or cls(tree)

    def __call__(self, session: str, event: Event | Delta) -> None:
        if isinstance(event, e.JobEnded | e.Ended) and self._writer and not self._tree.closing:
            self._tree.own(self.update())

    @property
    def behind(self) -> bool:
        """Whether the session may have made changes that are not recorded."""
        return self._missed is not None

    @property
    def is_small(self) -> bool:
        return self.tracker.watched <= _SMALL

    @property
    def _enabled(self) -> bool:
        settings = self._tree.settings
        return settings.checkpoints and settings.sandbox != "read-only" and not self.failed

    def _who_writes(self) -> Writer | None:
        """A server, or a cell that waits for a child, seldom writes, and the user often does."""
        tree, found = self._tree, False
        for session in chain(self.cells, (each for each in tree.loaded if each.state.jobs)):
            if session.read_only or session.cwd != tree.cwd:
                continue
            awaited = session.task and any(job.wakes for job in session.state.jobs.values())
            waits = session.state.running and (session, session.state.cells) in self.waiting
            if awaited or (session in self.cells and not waits):
                return "agent"
            found = True
        return "unsure" if found else None

    async def update(self, patience: float | None = None) -> None:
        """Look at the files if the writer has changed. Wait for that at most `patience` seconds."""
        if not self.lock.locked():
            if (writer := self._who_writes()) == self._writer:
                return
            if not self._enabled or (self.is_small and self.tracker.unchanged()):
                self._begin(writer)
                return
        await asyncio.wait([self._tree.own(self._update(time.time_ns()))], timeout=patience)

    async def _update(self, asked: int) -> None:
        async with self.lock:
            if self._who_writes() != self._writer:
                await self.look(asked)

    async def look(self, end: int | None = None) -> None:
        """Record the changes so far. The caller holds the lock."""
        tracker, checkpoints = self.tracker, self._tree.checkpoints

        def look(period: Period | None) -> None:
            if not tracker.unchanged():
                tracker.look(checkpoints, period)

        if self._enabled:
            with suppress(HamesError, OSError):  # the next checkpoint reports the cause
                await self._end_period(look, end)
        else:
            self._begin(self._who_writes())

    async def take(self, label: str) -> str:
        """A new checkpoint's id. The caller holds the lock."""
        checkpoints = self._tree.checkpoints
        return await self._end_period(lambda p: self.tracker.take(checkpoints, p, label))

    async def _end_period(self, look: Callable[[Period | None], T], end: int | None = None) -> T:
        writer, period = self._who_writes(), self._missed
        if self._writer and not period:
            period = Period(self._writer, self._since, end or time.time_ns())
        elif period and not period.crashed:
            period = Period("unsure", period.start, time.time_ns())
        try:
            result = await asyncio.to_thread(look, period)
        except (HamesError, OSError):
            self.failed = True
            raise
        else:
            self.failed, self._missed = False, None
            return result
        finally:
            self._begin(writer)

    def _begin(self, writer: Writer | None) -> None:
        if not self._enabled and (writer or self._writer):
            self._missed = Period("unsure", self._since, 0)
        self._writer, self._since = writer, time.time()
        if self._beat:
            self._beat.cancel()
        if not self._missed:
            self._mark()
        elif not self._missed.crashed:
            self.tracker.mark("unsure")

    def _mark(self) -> None:
        """Leave signs of life while the agent works, so that a crash can be dated."""
        self.tracker.mark(self._writer)
        if self._writer == "agent":
            delay = min(0.01 + (time.time() - self._since) / 10, LONGEST_BEAT)
            self._beat = asyncio.get_running_loop().call_later(delay, self._mark)

    async def _close(self) -> None:
        """The tree's processes have ended, and its jobs with them."""
        self.cells.clear()
        if self._writer:
            await self.look()


@contextmanager
def _counted(counter: Counter[T], who: T) -> Iterator[None]:
    counter[who] += 1
    try:
        yield
    finally:
        counter[who] -= 1
        if counter[who] <= 0:
            del counter[who]


@asynccontextmanager
async def working(session: Session) -> AsyncIterator[None]:
    """Mark the time in which a cell or a gate of `session` can write files."""
    await session.tree.checkpoint_taken()
    recorder = Recorder.of(session.tree)
    try:
        with _counted(recorder.cells, session):
            await recorder.update()
            yield
    finally:
        await recorder.update(_LONG_WAIT if recorder.is_small else _SHORT_WAIT)


@asynccontextmanager
async def waiting(session: Session, cell: int) -> AsyncIterator[None]:
    """Mark the time in which a cell of `session` waits for another agent."""
    recorder = Recorder.of(session.tree)
    try:
        with _counted(recorder.waiting, (session, cell)):
            await recorder.update(0)
            yield
    finally:
        await recorder.update()
