"""What the user is shown of a shell command while a cell waits for it."""

import contextlib
import time
from typing import Any

from hames.guest.link import HostError, link
from hames.wire.messages import LIVE_PIECE
from hames.wire.text import encodable

_LIVE_PAUSE = 0.2  # seconds between two pieces of live output, and before the first


class Live:
    """Sends the user the latest output of a command that a cell waits for."""

    def __init__(self, pid: int) -> None:
        self.cell = link.cell
        self.has_begun = False
        self._pid = pid
        self._unsent = bytearray()
        self._gap = False
        self._due = time.monotonic() + _LIVE_PAUSE

    @property
    def wait(self) -> float | None:
        """Milliseconds until there is something to send, if there is any."""
        return max(self._due - time.monotonic(), 0) * 1000 if self._unsent else None

    def add(self, data: bytes) -> None:
        self._gap |= len(self._unsent) + len(data) > LIVE_PIECE
        self._unsent += data[-LIVE_PIECE:]
        del self._unsent[:-LIVE_PIECE]

    def send(self, *, is_last: bool = False) -> None:
        if self._unsent and (time.monotonic() >= self._due or (is_last and self.has_begun)):
            data = bytes(self._unsent)
            _tell("command.output", cell=self.cell, pid=self._pid, data=data, gap=self._gap)
            self._unsent.clear()
            self._gap, self.has_begun = False, True
            self._due = time.monotonic() + _LIVE_PAUSE


def _tell(op: str, **args: Any) -> None:
    with contextlib.suppress(HostError, OSError):  # a forked process has no channel
        link.notify(op, **args)


def tell_end(cell: int, pid: int, command: str, code: int) -> None:
    _tell("command.ended", cell=cell, pid=pid, command=encodable(command[:100_000]), code=code)
