"""Take checkpoints, and look at the workspace whenever the agents begin or cease to write."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain
from typing import TypeVar

from hames.agent import Session, Tree
from hames.agent.hooks import Work
from hames.config import HamesError, Settings
from hames.workspace import Checkpoints
from hames.workspace.tracking import LONGEST_BEAT, Period, Tracker, Writer

T = TypeVar("T")
# Seconds that a turn waits for the look after a cell, which then goes on while the model thinks.
# The short wait outlasts a tick of the clock, so that a later change has a later ctime.
_LONG_WAIT, _SHORT_WAIT = 0.5, 0.01


class Recorder:
    """Knows who can write to a tree's workspace now."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.tracker = Tracker(tree.folder.root, tree.folder.at_work)
        self.lock = asyncio.Lock()
        self.failed = False  # the last look did; none is tried until the next checkpoint
        self.warned = False  # that checkpoints fail
        self.cells = Counter[Session]()  # cells and gates under way
        self.waiting = Counter[tuple[Session, int]]()  # for other agents, by the cell's number
        self._writer: Writer | None = None  # who could write since the last look
        self._since = time.time()
        self._at_rest = self._is_at_rest()  # since the last look
        self._blind = False  # the agents could write in this turn while no look was possible
        self._missed = self.tracker.unrecorded()  # a period that no look has ended
        self._beat: asyncio.TimerHandle | None = None
        self.checkpointing: asyncio.Task[None] | None = None  # which the next cell waits for
        self._store: tuple[Settings, Checkpoints] | None = None

    @property
    def store(self) -> Checkpoints:
        tree = self._tree
        if not self._store or self._store[0] is not tree.settings:
            store = Checkpoints(tree.home, tree.cwd, tree.settings, tree.hidden, tree.env)
            self._store = tree.settings, store
        return self._store[1]

    def work_ended(self) -> None:
        """Record the changes of a run or a job that has ended."""
        if self._writer and not self._tree.closing:
            self._tree.tasks.start(self.update())

    async def end_turn(self) -> bool:
        """Record the last changes of a turn. Returns whether all of its changes are recorded.

        The caller holds the lock.
        """
        if self._writer or self._missed or self.tracker.unverified_since:
            await self.look(verify=True)
        complete = not (self._blind or self.tracker.has_gap)
        self._blind = self.tracker.has_gap = False
        return complete

    def _is_at_rest(self) -> bool:
        """Whether nothing of the tree's runs, apart from servers."""
        states = (session.state for session in self._tree.sessions.values())
        return not any(s.active or any(job.wakes for job in s.jobs.values()) for s in states)

    @property
    def behind(self) -> bool:
        """Whether the session may have made changes that are not recorded."""
        return self._missed is not None

    @property
    def _enabled(self) -> bool:
        settings = self._tree.settings
        return settings.checkpoints and settings.sandbox != "read-only" and not self.failed

    def _who_writes(self) -> Writer | None:
        """Who is likely to write now. With only a server or a waiting cell, it may be the user."""
        tree = self._tree
        found = False
        for session in chain(self.cells, (each for each in tree.loaded if each.state.jobs)):
            if session.read_only or session.cwd != tree.cwd:
                continue
            awaited = session.runner.task and any(job.wakes for job in session.state.jobs.values())
            waits = session.state.running and (session, session.state.cells) in self.waiting
            if awaited or (session in self.cells and not waits):
                return "agent"
            found = True
        return "unsure" if found else None

    async def update(self, timeout: float | None = None) -> None:
        """Look at the files if the writer has changed. Wait for that at most `timeout` seconds."""
        if not self.lock.locked():
            if (writer := self._who_writes()) == self._writer:
                return
            if not self._enabled or (self.tracker.checks_at_once and self.tracker.unchanged()):
                self._begin(writer)
                return
        await asyncio.wait([self._tree.tasks.start(self._update(time.time_ns()))], timeout=timeout)

    async def _update(self, asked: int) -> None:
        async with self.lock:
            if self._who_writes() != self._writer:
                await self.look(asked)

    async def look(self, end: int | None = None, *, verify: bool = False) -> None:
        """Record the changes so far. The caller holds the lock.

        With `verify`, it also finds those of which a large workspace has given no notice.
        """
        tracker, checkpoints = self.tracker, self.store

        def look(period: Period | None) -> None:
            whole = verify and bool(tracker.unverified_since)
            if whole or not tracker.unchanged():
                tracker.look(checkpoints, period, whole=whole)

        if self._enabled:
            with suppress(HamesError, OSError):  # the next checkpoint reports the cause
                await self._end_period(look, end)
        else:
            self._begin(self._who_writes())

    async def take_checkpoint(self, label: str) -> str:
        """Take a checkpoint, and return its id. The caller holds the lock."""
        checkpoints = self.store
        return await self._end_period(lambda p: self.tracker.take(checkpoints, p, label))

    async def _end_period(self, look: Callable[[Period | None], T], end: int | None = None) -> T:
        writer = self._who_writes()
        period = self._missed
        if self._writer and not period:
            period = Period(self._writer, self._since, end or time.time_ns())
        elif period and not period.crashed:
            period = Period("unsure", period.start, time.time_ns())
        if period and period.writer == "unsure":
            period = period._replace(at_rest=self._at_rest)
        try:
            result = await asyncio.to_thread(look, period)
        except (HamesError, OSError):
            self.failed = True
            raise
        else:
            self.failed = False
            self._missed = None
            return result
        finally:
            self._begin(writer)

    def _begin(self, writer: Writer | None) -> None:
        if not self._enabled and (writer or self._writer):
            self._missed = Period("unsure", self._since, 0)
            self._blind |= self._tree.settings.sandbox != "read-only"
        self._writer = writer
        self._at_rest = self._is_at_rest()
        self._since = time.time()
        if self._beat:
            self._beat.cancel()
        if not self._missed:
            self._mark()
        elif not self._missed.crashed:
            self.tracker.mark("unsure")

    def _mark(self) -> None:
        """Note regularly that the agent is at work, so that a crash can be dated."""
        self.tracker.mark(self._writer)
        if self._writer == "agent":
            delay = min(0.01 + (time.time() - self._since) / 10, LONGEST_BEAT)
            self._beat = asyncio.get_running_loop().call_later(delay, self._mark)

    async def close(self) -> None:
        """Record the last changes, once the tree's processes and jobs have ended."""
        self.cells.clear()
        if self._writer or self.tracker.unverified_since:
            await self.look(verify=True)
        self.tracker.close()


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
async def around(session: Session, work: Work) -> AsyncIterator[None]:
    """Mark the time in which a cell or a gate can write files, or a cell waits for an agent."""
    recorder = session.tree.part(Recorder)
    if work in ("wait", "ask"):
        cell = session.state.running.cell if session.state.running else 0
        try:
            with _counted(recorder.waiting, (session, cell)):
                await recorder.update(0)
                yield
        finally:
            await recorder.update()
    elif work in ("cell", "gates"):
        if recorder.checkpointing and not recorder.checkpointing.done():
            await asyncio.wait([recorder.checkpointing])
        try:
            with _counted(recorder.cells, session):
                await recorder.update()
                yield
        finally:
            await recorder.update(_LONG_WAIT if recorder.tracker.is_small else _SHORT_WAIT)
    else:  # it happens within a cell or a job
        yield
