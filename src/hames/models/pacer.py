"""Keep the event loop responsive while hundreds of calls start or stream at once."""

import asyncio
import time
from collections import deque

_SLICE = 0.004  # seconds of each turn of the loop that calls may use
_WOKEN = 6  # waiting calls let into each turn


class Pacer:
    """Defers work beyond one time slice to a later iteration of the loop, in order."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._queue: deque[asyncio.Future[None]] = deque()

    async def pace(self) -> None:
        if self._began is None:
            self._begin()
        elif time.perf_counter() - self._began > _SLICE:
            self._queue.append(turn := asyncio.get_running_loop().create_future())
            await turn

    def _begin(self) -> None:
        self._began = time.perf_counter()
        asyncio.get_running_loop().call_soon(self._next_turn)

    def _next_turn(self) -> None:
        self._began = None
        for _ in range(min(_WOKEN, len(self._queue))):
            if not (turn := self._queue.popleft()).done():
                turn.set_result(None)
        if self._queue:
            self._begin()
