"""Keeps a flood of one kernel's requests from holding the host's event loop."""

import asyncio
import time

_SLICE = 0.02  # seconds of each turn of the loop that one kernel's requests may use


class RequestThrottle:
    """Admits requests in order: at once, or one per loop iteration once a time slice is used up."""

    def __init__(self) -> None:
        self._order = asyncio.Lock()
        self._began: float | None = None

    async def enter(self) -> None:
        async with self._order:
            if self._began is not None and time.monotonic() - self._began > _SLICE:
                await asyncio.sleep(0)
            if self._began is None:
                self._began = time.monotonic()
                asyncio.get_running_loop().call_soon(self._next_turn)

    def _next_turn(self) -> None:
        self._began = None
