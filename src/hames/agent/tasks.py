"""Track a tree's asyncio tasks, so that all of them end with it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Tasks:
    """A set of tasks. `on_failure` gets a task's error, and whether to tell the user."""

    def __init__(self, on_failure: Callable[[BaseException, bool], None]) -> None:
        self.quiet = asyncio.Event()  # set while no task keeps the tree busy
        self.quiet.set()
        self._on_failure = on_failure
        self._all: set[asyncio.Task[Any]] = set()
        self._busy = 0

    def start(
        self, work: Coroutine[Any, Any, T], *, keeps_busy: bool = True, report: bool = True
    ) -> asyncio.Task[T]:
        """Start a task. Without `report`, whoever awaits it handles its failure."""
        task = asyncio.create_task(work)
        self._all.add(task)
        self._busy += keeps_busy
        if keeps_busy:
            self.quiet.clear()
        task.add_done_callback(lambda _: self._done(task, keeps_busy, report))
        return task

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that must go on to its end, even if the caller is cancelled."""
        return await asyncio.shield(self.start(work, report=False))

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Run `work` in a thread. If the caller is cancelled, wait for the thread first."""
        running = self.start(asyncio.to_thread(work), report=False)
        try:
            return await asyncio.shield(running)
        finally:
            await asyncio.wait([running])

    async def cancel_all(self) -> None:
        for task in list(self._all):
            task.cancel()
        await asyncio.gather(*self._all, return_exceptions=True)

    def _done(self, task: asyncio.Task[Any], kept_busy: bool, report: bool) -> None:
        self._all.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error, report)
        if kept_busy:  # after the task's other callbacks, which may start more work
            asyncio.get_running_loop().call_soon(self._less_busy)

    def _less_busy(self) -> None:
        self._busy -= 1
        if not self._busy:
            self.quiet.set()
