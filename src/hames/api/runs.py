"""A prompt at work, as the caller holds it."""

import asyncio
from collections.abc import Callable, Generator
from typing import Any, Generic, Self, TypeVar

from hames.api.types import Event, OnEvent, Result
from hames.host.ending import run_to_completion

T = TypeVar("T")


class Run(Generic[T]):
    """A prompt at work. Await it for its Result, or iterate over its events; the last is "result".

    Cancelling whoever waits for it interrupts the agents. Leaving the loop early does not.
    """

    def __init__(self, start: Callable[[OnEvent], asyncio.Task[Result[T]]]) -> None:
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._keeps_events = True
        self._iterated = False
        self._task = start(self._enqueue)
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))

    def __await__(self) -> Generator[Any, None, Result[T]]:
        self._keeps_events = self._iterated  # nobody will read them, unless somebody does already
        return self._task.__await__()

    def __aiter__(self) -> Self:
        self._keeps_events = self._iterated = True
        return self

    async def __anext__(self) -> Event:
        try:
            event = await self._events.get()
        except asyncio.CancelledError:
            self._task.cancel()
            await run_to_completion(asyncio.wait([self._task]))
            raise
        if event is None:
            self._events.put_nowait(None)
            self._task.result()
            raise StopAsyncIteration
        return event

    def _enqueue(self, event: Event) -> None:
        if self._keeps_events or event.type == "result":
            self._events.put_nowait(event)
