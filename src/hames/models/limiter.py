"""Limit the calls in flight to one provider, and pause them all on a rate limit."""

import asyncio
from collections import deque


class Limiter:
    """Halves the calls in flight at a rate limit, and lets them grow back with each success."""

    def __init__(self, most: int) -> None:
        self.successes = 0
        self._most = most
        self._limit = float(most)
        self._in_flight = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._pause: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> None:
        while True:
            if self._queue or not self._open():
                await self._wait()
            else:
                self._in_flight += 1
            if not self._pause:
                return
            self._in_flight -= 1  # a pause began between the grant and this task's turn to run

    async def __aexit__(self, *_: object) -> None:
        self._in_flight -= 1
        self._grant()

    def succeeded(self) -> None:
        self.successes += 1
        self._limit = min(self._most, self._limit + max(1 / self._limit, 0.1))

    def back_off(self, wait: float) -> None:
        """Send nothing for `wait` seconds. Refusals during one pause count as one."""
        loop = asyncio.get_running_loop()
        until = loop.time() + wait
        if self._pause:
            until = max(until, self._pause.when())
            self._pause.cancel()
        else:
            self._limit = max(1.0, min(self._limit, self._in_flight) / 2)
        self._pause = loop.call_at(until, self._resume)

    async def _wait(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._grant()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    def _open(self) -> bool:
        return not self._pause and self._in_flight < int(self._limit)

    def _resume(self) -> None:
        self._pause = None
        self._grant()

    def _grant(self) -> None:
        while self._queue and self._open():
            if not (turn := self._queue.popleft()).done():
                self._in_flight += 1
                turn.set_result(None)
