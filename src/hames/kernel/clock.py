"""A cell's time limit. The time that the cell waits for the host does not count."""

import asyncio
import time
from typing import Any

from hames.wire.peer import Peer

_CHECKS = 20  # checks within one time limit
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0


class OpenRequests:
    """Measures how long a kernel has had any request open. Enter it for each request."""

    def __init__(self) -> None:
        self.count = 0
        self._since = self._earlier = 0.0

    @property
    def seconds(self) -> float:
        return self._earlier + (time.monotonic() - self._since if self.count else 0)

    def __enter__(self) -> None:
        if not self.count:
            self._since = time.monotonic()
        self.count += 1

    def __exit__(self, *_: object) -> None:
        if self.count == 1:
            self._earlier = self.seconds
        self.count -= 1


class CellClock:
    """Times a cell, excluding its waits for the host.

    A request may come from a background task. So while one is open, the kernel is asked at short
    intervals whether the cell itself waits, and only a yes extends the limit.
    """

    def __init__(self, limit: float, requests: OpenRequests, kernel: Peer) -> None:
        self._requests, self._kernel = requests, kernel
        self._end = time.monotonic() + limit
        self._pause = min(max(limit / _CHECKS, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._settled = requests.seconds  # the requests' time up to here has been judged
        self._question: asyncio.Future[Any] | None = None
        self._last_chance = False

    def advance(self) -> float | None:
        """Update the clock. Return the seconds until the next update, or None if time is up."""
        if self._question and self._question.done():
            waiting = self._question.exception() is not None or self._question.result() is True
            self._settle(waiting)
            self._question = None
        elif not (self._question or self._requests.count):
            self._settle(waiting=True)  # too brief to have been asked about
        if not self._question and self._requests.count:
            self._question = self._kernel.begin("waiting")
        if (left := self._end - time.monotonic()) > 0:
            self._last_chance = False
            return min(self._pause, left + _SHORTEST_PAUSE)
        if self._question and not self._last_chance:  # on a busy machine the answer may be late
            self._last_chance = True
            return max(self._pause, 0.5)
        return None

    def close(self) -> None:
        if self._question and not self._question.cancel():
            self._question.exception()  # or asyncio would log it

    def _settle(self, waiting: bool) -> None:
        seconds = self._requests.seconds
        self._end += seconds - self._settled if waiting else 0
        self._settled = seconds
