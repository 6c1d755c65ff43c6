"""One HTTP connection: direct, or through a proxy.

A direct one is h11 on an asyncio protocol. httpx2 is built on h11 too, but the layers between took
a quarter of the host's time, in a turn and at the start, so it is kept for what it adds: proxies.
Both raise `NotConnected` if nothing was sent, and OSError for any later fault.
"""

import asyncio
import contextlib
import ssl
import time
import zlib
from collections.abc import AsyncGenerator, Iterator, Mapping
from dataclasses import dataclass
from typing import cast
from urllib.parse import quote, urlsplit

import h11

_CONNECT_TIMEOUT = 15.0
_KEEP_ALIVE = 90.0
_MOST_UNREAD = 1 << 18
_MOST_HEAD = 100 * 1024


class NotConnected(Exception):
    pass


@dataclass
class Response:
    status: int
    headers: Mapping[str, str]  # by lower-case name
    chunks: AsyncGenerator[bytes]


class Direct:
    def __init__(self, url: str, context: ssl.SSLContext | None) -> None:
        """Raises ValueError for an address that cannot be used."""
        parts, self._context = urlsplit(url), context
        if not parts.hostname:
            raise ValueError("no host")
        self._host = host = parts.hostname.encode("idna").decode()
        self._port = parts.port or (443 if context else 80)
        self._authority = (f"[{host}]" if ":" in host else host) + (
            f":{parts.port}" if parts.port else ""
        )
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._target = quote(target, safe="%/?:@!$&'()*+,;=[]")
        self._line: _Line | None = None

    async def post(self, headers: Mapping[str, str], body: bytes) -> Response:
        fields = {"host": self._authority, **headers, "content-length": str(len(body))}
        try:
            pairs = [(name.encode(), value.encode()) for name, value in fields.items()]
            head = h11.Request(method="POST", target=self._target, headers=pairs)
        except h11.LocalProtocolError:  # its message would show the value, which may be a key
            raise ValueError("a header holds a character that HTTP does not allow") from None
        if not (self._line and self._line.is_reusable()):
            await self.aclose()
            self._line = await self._connect()
        line = self._line
        line.send(head, h11.Data(data=body), h11.EndOfMessage())
        while not isinstance(reply := await line.receive(), h11.Response):
            pass  # 100 Continue, and the like
        said = {name.decode(): value.decode("latin-1") for name, value in reply.headers}
        packed = said.get("content-encoding", "").lower() in ("gzip", "deflate")
        return Response(reply.status_code, said, _chunks(line, packed))

    async def _connect(self) -> "_Line":
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                _, line = await asyncio.get_running_loop().create_connection(
                    _Line, self._host, self._port, ssl=self._context, happy_eyeballs_delay=0.25
                )
        except TimeoutError:
            raise NotConnected(f"no answer in {_CONNECT_TIMEOUT:g} s") from None
        except OSError as error:
            raise NotConnected from error
        return line

    async def release(self) -> None:
        """After each response. One that was not read to its end leaves nothing to reuse."""
        if self._line:
            self._line.rest()

    async def aclose(self) -> None:
        if line := self._line:
            self._line = None
            line.transport.abort()
            await asyncio.sleep(0)  # the socket closes in the loop's next turn


async def _chunks(line: "_Line", packed: bool) -> AsyncGenerator[bytes]:
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if packed else None
    while isinstance(event := await line.receive(), h11.Data):
        try:
            yield unpacker.decompress(event.data) if unpacker else bytes(event.data)
        except zlib.error as error:
            raise OSError(f"its compressed reply is damaged ({error})") from None


class _Line(asyncio.Protocol):
    def __init__(self) -> None:
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MOST_HEAD)
        self._arrived = asyncio.Event()
        self._unread = 0
        self._lost: Exception | None = None
        self._idle_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._http.receive_data(data)
        self._unread += len(data)
        if self._unread > _MOST_UNREAD:
            self.transport.pause_reading()
        self._arrived.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = error
        if not error:
            self._http.receive_data(b"")
        self._arrived.set()

    def send(self, *events: h11.Event) -> None:
        self.transport.write(b"".join(self._http.send(event) or b"" for event in events))

    async def receive(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if self._lost:
                    raise OSError(str(self._lost) or type(self._lost).__name__)
                if self._unread > _MOST_UNREAD:
                    self.transport.resume_reading()
                self._unread = 0
                self._arrived.clear()
                await self._arrived.wait()
        except h11.RemoteProtocolError as error:
            silent = "SEND_RESPONSE" in str(error)
            raise OSError("it was closed without a response" if silent else str(error)) from None
        return event

    def rest(self) -> None:
        done = self._http.our_state is h11.DONE and self._http.their_state is h11.DONE
        if done and not self.transport.get_write_buffer_size():
            self._http.start_next_cycle()
            self._idle_since = time.monotonic()
        else:
            self.transport.abort()

    def is_reusable(self) -> bool:
        """Not if the server has said anything since the last response: that is its farewell."""
        fresh = time.monotonic() - self._idle_since < _KEEP_ALIVE
        quiet = self._http.our_state is h11.IDLE and self._http.trailing_data == (b"", False)
        return fresh and quiet and not self.transport.is_closing()


class Proxied:
    def __init__(
        self, url: str, context: ssl.SSLContext, proxy: str, proxy_context: ssl.SSLContext | None
    ) -> None:
        """Raises ValueError for an address that cannot be used, and ImportError for SOCKS."""
        import httpx2

        try:
            self._url, through = httpx2.URL(url), httpx2.Proxy(proxy, ssl_context=proxy_context)
        except httpx2.InvalidURL as error:
            raise ValueError(error) from None
        limits = httpx2.Limits(max_connections=1, keepalive_expiry=_KEEP_ALIVE)
        self._transport = httpx2.AsyncHTTPTransport(
            verify=context, trust_env=False, proxy=through, limits=limits
        )
        self._response: httpx2.Response | None = None

    async def post(self, headers: Mapping[str, str], body: bytes) -> Response:
        import httpx2

        clock = {"timeout": {"connect": _CONNECT_TIMEOUT}}
        request = httpx2.Request("POST", self._url, headers=headers, content=body, extensions=clock)
        with _plain_errors():
            self._response = response = await self._transport.handle_async_request(request)

        async def chunks() -> AsyncGenerator[bytes]:
            with _plain_errors():
                async with contextlib.aclosing(response.aiter_bytes()) as source:
                    async for chunk in source:
                        yield chunk

        return Response(response.status_code, response.headers, chunks())

    async def release(self) -> None:
        if response := self._response:
            self._response = None
            await response.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    import httpx2

    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise NotConnected from error
    except httpx2.RequestError as error:
        raise OSError from error
