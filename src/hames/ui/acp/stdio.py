"""The SDK's transport over this process's stdin and stdout, whether pipes, sockets or files.

The SDK's own takes only pipes, has no bound on a line, and leaves a batch without an answer.
"""

import asyncio
import contextlib
import json
import os
import select
import threading
from collections.abc import Callable
from typing import Any

from hames.wire.text import encodable, size, without_surrogates

LINE_LIMIT = 64_000_000
_DRAIN_SECONDS = 10.0  # seconds for short requests that were still open when the input ended
_PARSE_ERROR, _INVALID_REQUEST = -32700, -32600

Message = dict[str, Any]


class Stdio:
    """JSON-RPC lines on stdin and stdout.

    `on_reply` is called with each request other than a prompt, and its result, once that is
    written. `on_end` is called when the client has left, before its open requests are cancelled.
    """

    def __init__(
        self, on_reply: Callable[[Message, Any], None], on_end: Callable[[], None]
    ) -> None:
        self._on_reply, self._on_end = on_reply, on_end
        # From here on a stray print goes to stderr, and no child process can read the protocol.
        source = os.dup(0)
        self._sink = os.dup(1)
        os.dup2(2, 1)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._writing = asyncio.Lock()
        self._open: dict[str, Message] = {}
        self._answered = asyncio.Event()
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._read, args=(source, loop), daemon=True).start()

    def end(self) -> None:
        """Shut down as if the client had closed its side."""
        self._open.clear()
        self._answered.set()
        self._lines.put_nowait(b"")

    async def receive(self) -> Message | None:
        while line := await self._lines.get():
            if len(line) > LINE_LIMIT:
                await self._refuse(_INVALID_REQUEST, f"A message is over {size(LINE_LIMIT)}.")
            elif line.strip() and (message := await self._parse(line)):
                if "id" in message and message.get("method") not in (None, "session/prompt"):
                    self._open[repr(message["id"])] = message
                return message
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._open:
                    self._answered.clear()
                    await self._answered.wait()
        self._on_end()
        return None

    async def send(self, message: Message) -> None:
        line = encodable(
            json.dumps(message, ensure_ascii=False, separators=(",", ":"), default=str)
        )
        try:
            async with self._writing:
                await asyncio.to_thread(self._write, f"{line}\n".encode())
        except OSError:
            self.end()
        if "method" not in message:
            request = self._open.pop(repr(message.get("id")), None)
            self._answered.set()
            if request and "result" in message:
                self._on_reply(request, message["result"])

    async def close(self) -> None:
        pass

    async def _parse(self, line: bytes) -> Message | None:
        try:
            message = json.loads(line)
            if b"\\ud" in line.lower():  # editors cut text in the middle of a surrogate pair
                message = without_surrogates(message)
        except (ValueError, RecursionError) as error:
            await self._refuse(_PARSE_ERROR, f"This line is not JSON: {error}.")
            return None
        if not isinstance(message, dict):
            await self._refuse(_INVALID_REQUEST, "Send one JSON-RPC object a line, and no batch.")
        elif isinstance(message.get("method"), str) or {"result", "error"} & message.keys():
            return message
        else:
            text = 'A request needs a "method", as a string.'
            await self._refuse(_INVALID_REQUEST, text, message.get("id"))
        return None

    async def _refuse(self, code: int, text: str, id: Any = None) -> None:
        await self.send({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}})

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            select.select([], [self._sink], [])  # a client may have left its pipes non-blocking
            with contextlib.suppress(BlockingIOError):
                rest = rest[os.write(self._sink, rest) :]

    def _read(self, source: int, loop: asyncio.AbstractEventLoop) -> None:
        """Read lines, in a thread. An overlong line is truncated to just over the limit."""
        line = bytearray()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while chunk := _read_chunk(source):
                *whole, rest = chunk.split(b"\n")
                for end in whole:
                    loop.call_soon_threadsafe(self._lines.put_nowait, bytes(line + end) or b" ")
                    line.clear()
                line += rest if len(line) <= LINE_LIMIT else b""
            for last in (bytes(line) or b" ", b""):
                loop.call_soon_threadsafe(self._lines.put_nowait, last)


def _read_chunk(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, 1 << 20)
        except BlockingIOError:
            select.select([descriptor], [], [])
        except OSError:
            return b""
