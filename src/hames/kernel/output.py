"""Capture a process's output in bounded memory, with the rest on disk."""

import asyncio
import codecs
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hames.base.parsing import regex
from hames.config import Redactor, make_private
from hames.wire.text import size

_ESCAPES = regex(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_OVERWRITTEN = regex(r"^[^\n]*\r(?=[^\r\n])", re.M)  # a progress bar's earlier states
_LIVE_LIMIT = 200_000


class Cut(NamedTuple):
    """The part of an output that a model is not shown, by characters and by bytes."""

    start: int
    end: int
    start_byte: int
    end_byte: int


class Capture:
    def __init__(
        self,
        limit: int,
        redactor: Redactor,
        spool: Path | None = None,
        spool_limit: int = 0,
        on_text: Callable[[str], None] | None = None,
    ) -> None:
        self.total = 0
        self.spooled = 0
        self._half = limit // 2
        self._redactor = redactor
        self._limit = limit + limit // 8  # a small cut would cost the model more than it saves
        self._spool, self._spool_limit, self._on_text = spool, spool_limit, on_text
        self._head, self._tail = bytearray(), bytearray()
        self._held = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._counter = codecs.getincrementaldecoder("utf-8")("replace")
        self._characters = 0

    def widen(self, more: int, most: int) -> None:
        """Keep `more` bytes besides, up to `most` in all, unless the output is cut already."""
        if self.total <= self._limit:
            self._limit = max(self._limit, min(self._limit + more, most))

    def feed(self, data: bytes) -> None:
        """Add output. A possible start of a secret is held back, as it may span two reads."""
        data, self._held = self._redactor.split_stream(self._held + data)
        self._take(data)

    def _take(self, data: bytes) -> None:
        if self._on_text and data and self.total < _LIVE_LIMIT:
            self._on_text(self._decoder.decode(data))
        keep = self._limit
        self.total += len(data)
        self._characters += len(self._counter.decode(data))
        if self.total > self._limit:
            self._write(data if self.spooled else bytes(self._head) + data)
        room = keep - len(self._head)
        self._head += data[:room]
        self._tail += data[room:][-keep:]
        del self._tail[:-keep]

    def text(self, rest: Callable[[Cut], str] | None = None) -> str:
        """Return the output for a model: whole, or its head and tail.

        `rest` says how to get the cut.
        """
        held = self._held
        self._held = b""
        self._take(held)
        if self.total <= self._limit:
            return self._clean(self._head)
        kept = self._head + self._tail
        head = self._head[: _boundary(self._head, self._half)]
        tail = kept[_boundary(kept, len(kept) - self._half) :]
        if (end := head.rfind(b"\n", -200)) > 0:  # whole lines, unless they are long
            head = head[: end + 1]
        tail = tail[tail.find(b"\n", 0, 200) + 1 :]
        count = self._characters + _length(self._counter.getstate()[0])
        cut = Cut(_length(head), count - _length(tail), len(head), self.total - len(tail))
        gap = f"{cut.end - cut.start:,} characters cut"
        if rest and self.spooled:
            gap += f": {rest(cut)}"
            if self.spooled < cut.end_byte:
                gap += f" (only the first {size(self.spooled)} of the output were kept)"
        start = self._clean(head).removesuffix("\n")
        return f"{start}\n[… {gap} …]\n{self._clean(tail)}"

    def _clean(self, data: bytes | bytearray) -> str:
        text = data.decode(errors="replace").replace("\0", "␀").replace("\r\n", "\n")
        text = _ESCAPES.sub("", text)
        return self._redactor.text(_OVERWRITTEN.sub("", text) if "\r" in text else text)

    def _write(self, data: bytes) -> None:
        if self._spool and (data := data[: self._spool_limit - self.spooled]):
            try:
                with (make_private(self._spool.parent) / self._spool.name).open("ab") as file:
                    file.write(data)
                self.spooled += len(data)
            except OSError:
                self._spool = None


class LiveOutput:
    """Redacts a stream that is only shown, and of which parts may be missing."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def text(self, data: bytes, *, after_gap: bool) -> str:
        data, self._held = self._redactor.split_stream(data if after_gap else self._held + data)
        if after_gap:  # it may begin with the rest of a secret
            self._decoder.reset()
            half = data[len(data) // 2 :]
            data = "\n[…]\n".encode() + (half.partition(b"\n")[2] or half)
        return self._decoder.decode(data)


def _length(data: bytes | bytearray) -> int:
    return len(data.decode(errors="replace"))


def _boundary(data: bytearray, at: int) -> int:
    """Return the first UTF-8 character boundary at or after `at`."""
    last = min(at + 3, len(data))
    return next((place for place in range(at, last) if data[place] & 0xC0 != 0x80), last)


class Pipe:
    """Reads a process's output.

    Output between captures is buffered, up to a limit, for the next.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._capture: Capture | None = None
        self._waiting = bytearray()
        self._loop = asyncio.get_running_loop()
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._read)

    def begin(self, capture: Capture) -> None:
        self._capture = capture
        if self._waiting:
            capture.feed(bytes(self._waiting))
            self._waiting.clear()

    def end(self) -> None:
        """Drain the pipe, which holds at most a megabyte, and stop capturing."""
        for _ in range(16):
            if not self._read():
                break
        self._capture = None

    def close(self) -> None:
        if self._descriptor >= 0:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1

    def _read(self) -> bool:
        try:
            data = os.read(self._descriptor, 1 << 16)
        except OSError:
            return False
        if not data:
            self.close()
        elif self._capture:
            self._capture.feed(data)
        else:
            self._waiting += data
            del self._waiting[: -(1 << 16)]
        return bool(data)
