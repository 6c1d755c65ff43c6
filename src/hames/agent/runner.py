"""The state of one session's loop: its phase, its task, and its slot among the working agents."""

import asyncio
import enum
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hames.journal.events import Ended

# Halts a session without ending its run, which the next host recovers.
DETACH = Ended("interrupted", "The host is closing.", paused=True)


class Phase(enum.Enum):
    RESTING = enum.auto()
    STARTING = enum.auto()
    QUEUED = enum.auto()
    THINKING = enum.auto()
    RUNNING = enum.auto()
    COMPACTING = enum.auto()
    WAITING = enum.auto()
    FINISHING = enum.auto()


class Runner:
    """Tracks one loop. `slots` is None for the root, so the user never queues behind children."""

    def __init__(self, slots: asyncio.Semaphore | None) -> None:
        self._slots = slots
        self._has_slot = False
        self._phase = Phase.RESTING
        self._detail = ""
        self._cell_stop: asyncio.Future[None] | None = None

        self.task: asyncio.Task[None] | None = None  # the loop, while there is work
        self.side_tasks: set[asyncio.Task[Any]] = set()
        self.halting: Ended | None = None
        self.poked = asyncio.Event()  # set when the loop should look at its state again
        self.rested = asyncio.Event()
        self.rested.set()
        self.rested_at = time.monotonic()
        self.waits = 0  # requests of its kernel that wait for other agents

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def activity(self) -> str:
        """What the session is doing, for display only."""
        silent = self._phase in (Phase.RESTING, Phase.STARTING)
        return self._detail or ("" if silent else self._phase.name.lower())

    def enter(self, phase: Phase) -> None:
        """Change the phase. Only the loop calls this."""
        self._phase = phase
        self._detail = ""

    def describe(self, detail: str) -> None:
        """Say what the present phase is doing."""
        self._detail = detail

    def own(self, task: asyncio.Task[Any]) -> None:
        """Have a halt cancel this task."""
        self.side_tasks.add(task)
        task.add_done_callback(self.side_tasks.discard)

    def begin(self, task: asyncio.Task[None]) -> None:
        self.task = task
        self.rested.clear()
        self.enter(Phase.QUEUED if self._slots else Phase.STARTING)

    def end(self) -> Ended | None:
        """Reset after the loop's task. Returns the ending that it was halted with, if any."""
        ending = self.halting
        self.halting = self.task = None
        self.rested_at = time.monotonic()
        self.give_slot()
        self.enter(Phase.RESTING)
        return ending

    def halt(self, ending: Ended) -> None:
        """Cancel its work. A cell is interrupted instead, so that its result is still recorded."""
        for task in self.side_tasks:
            task.cancel()
        if self.task and not self.halting:
            self.halting = ending
            if self._cell_stop:
                self._cell_stop.set_result(None)
            else:
                self.task.cancel()

    @contextmanager
    def running_cell(self) -> Iterator[asyncio.Future[None]]:
        """Yields a future that is done once the cell is to be interrupted."""
        self._cell_stop = asyncio.get_running_loop().create_future()
        try:
            yield self._cell_stop
        finally:
            self._cell_stop = None

    @contextmanager
    def waiting_for_agents(self) -> Iterator[None]:
        self.waits += 1
        try:
            yield
        finally:
            self.waits -= 1

    async def take_slot(self) -> None:
        if self._slots and not self._has_slot:
            self.enter(Phase.QUEUED)
            await self._slots.acquire()
            self._has_slot = True

    def give_slot(self) -> None:
        if self._slots and self._has_slot:
            self._has_slot = False
            self._slots.release()
