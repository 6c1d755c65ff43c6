"""A socket that carries one HTTP/1.1 exchange at a time. Faults are raised as OSError."""

import asyncio
import time
import zlib
from collections.abc import AsyncGenerator
from typing import Literal, cast

import httptools

KEEP_ALIVE = 90.0
_MOST_UNREAD = 1 << 18
_MOST_HEAD = 100 * 1024


class Unreadable(OSError):
    """The response arrived, but our parser cannot take it."""


class HttpConnection(asyncio.Protocol):
    """One HTTP connection. The parser calls the methods named `on_…`."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}  # by lower-case name
        self._parser = httptools.HttpResponseParser(self)
        # Tolerate the mistakes of home-made servers. They endanger a proxy, not a client.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._awaited: Literal["head", "body", "nothing"] = "nothing"
        self._pieces: list[bytes] = []
        self._unread = 0
        self._arrived = asyncio.Event()
        self._fault: OSError | None = None
        self._reusable_until = 0.0

    async def request(self, request: bytes) -> None:
        self._awaited = "head"
        self._reusable_until = 0.0
        self._unread = 0
        self.transport.write(request)
        while self._awaited == "head":
            await self._more()

    async def body(self) -> AsyncGenerator[bytes]:
        packed = self.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if packed else None
        while self._pieces or self._awaited == "body":
            data = b"".join(self._pieces)
            if self._unread > _MOST_UNREAD:
                self.transport.resume_reading()
            self._pieces = []
            self._unread = 0
            if not data:
                await self._more()
                continue
            try:
                yield unpacker.decompress(data) if unpacker else data
            except zlib.error as error:
                raise OSError(f"its compressed reply is damaged ({error})") from None

    def release(self) -> None:
        """End an exchange. Close the connection unless both request and response were complete."""
        if self._pieces or self.transport.get_write_buffer_size() or not self.is_reusable():
            self.transport.abort()

    def is_reusable(self) -> bool:
        return time.monotonic() < self._reusable_until and not self.transport.is_closing()

    async def _more(self) -> None:
        if self._fault:
            raise self._fault
        self._arrived.clear()
        await self._arrived.wait()

    def _fail(self, fault: str, kind: type[OSError] = OSError) -> None:
        self._fault = self._fault or kind(fault)
        self.transport.abort()
        self._arrived.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(f"its response is not valid HTTP ({error})", Unreadable)
        if self._awaited == "head" and self._unread > _MOST_HEAD:
            self._fail("its response's headers are over 100 kB")
        elif self._pieces and self._unread > _MOST_UNREAD:
            self.transport.pause_reading()
        self._arrived.set()

    def connection_lost(self, error: Exception | None) -> None:
        sized = "content-length" in self.headers or "transfer-encoding" in self.headers
        if error:
            self._fail(str(error) or type(error).__name__)
        elif self._awaited == "body" and not (sized or self._fault):
            self._awaited = "nothing"  # such a body ends with its connection
            self._arrived.set()
        elif self._awaited == "body":
            self._fail("it was closed in mid-response")
        else:
            self._fail("it was closed without a response")

    def on_message_begin(self) -> None:
        if self._awaited != "head":  # sent on an idle connection, as a 408 is
            raise OSError("nothing was asked")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").rstrip()

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        if self.status >= 200:  # not 100 Continue, or the like
            self._awaited = "body"

    def on_body(self, data: bytes) -> None:
        self._pieces.append(data)

    def on_message_complete(self) -> None:
        if self._awaited == "body":
            self._awaited = "nothing"
            if self._parser.should_keep_alive():
                self._reusable_until = time.monotonic() + KEEP_ALIVE
