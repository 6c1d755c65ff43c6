"""One HTTP connection, for any URL of one server: our own, or httpx2's.

Ours is a socket and a parser (http1.py). httpx2's layers took over a third of the host's time in a
turn, so it is kept for proxies, and for networks on which ours fails.
Both raise `NotConnected` if nothing was sent, and OSError for any later fault.
"""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncGenerator, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, urlsplit

import msgspec

from hames.models.http1 import KEEP_ALIVE, HttpConnection

_CONNECT_TIMEOUT = 15.0
# A model may think in silence for minutes. Probes keep a NAT from forgetting the connection
# meanwhile, and show when it is lost. macOS calls the idle time TCP_KEEPALIVE.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
_SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _PROBES.items()
    if hasattr(socket, name)
]


class NotConnected(Exception):
    pass


class Response(msgspec.Struct):
    status: int
    headers: Mapping[str, str]  # by lower-case name
    chunks: AsyncGenerator[bytes]

    async def read(self, limit: int) -> bytes:
        """Read the body, up to `limit` bytes."""
        body = b""
        async for chunk in self.chunks:
            if len(body := body + chunk) > limit:
                break
        return body[:limit]


class Direct:
    def __init__(self, url: str, context: ssl.SSLContext | None) -> None:
        """Raises ValueError for an address that cannot be used."""
        parts = urlsplit(url)
        self._context = context
        if not parts.hostname:
            raise ValueError("no host")
        self._host = host = parts.hostname.encode("idna").decode()
        self._port = parts.port or (443 if context else 80)
        self._authority = (f"[{host}]" if ":" in host else host) + (
            f":{parts.port}" if parts.port else ""
        )
        self._connection: HttpConnection | None = None

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> Response:
        fields = {"host": self._authority, **headers, "content-length": str(len(body))}
        lines = [f"{name}: {value}" for name, value in fields.items()]
        if not "".join(lines).isprintable():  # the message must not show it: it may be a key
            raise ValueError("a header holds a character that HTTP does not allow")
        head = "\r\n".join([f"{method} {_target(url)} HTTP/1.1", *lines, "\r\n"]).encode()
        if not (self._connection and self._connection.is_reusable()):
            await self.aclose()
            self._connection = await self._connect()
        connection = self._connection
        await connection.request(head + body)
        return Response(connection.status, connection.headers, connection.body())

    async def _connect(self) -> HttpConnection:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                _, connection = await asyncio.get_running_loop().create_connection(
                    HttpConnection,
                    self._host,
                    self._port,
                    ssl=self._context,
                    happy_eyeballs_delay=0.25,
                )
        except TimeoutError:
            raise NotConnected(f"no answer in {_CONNECT_TIMEOUT:g} s") from None
        except OSError as error:
            raise NotConnected from error
        with contextlib.suppress(OSError):  # it has closed already, or the system lacks an option
            for option in _SOCKET_OPTIONS:
                connection.transport.get_extra_info("socket").setsockopt(*option)
        return connection

    async def release(self) -> None:
        """End an exchange. The connection is reused only if the response was read to its end."""
        if self._connection:
            self._connection.release()

    async def aclose(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.transport.abort()
            await asyncio.sleep(0)  # the socket closes in the loop's next turn


@lru_cache(64)
def _target(url: str) -> str:
    parts = urlsplit(url)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return quote(target, safe="%/?:@!$&'()*+,;=[]")


class Httpx:
    def __init__(
        self,
        url: str,
        context: ssl.SSLContext,
        proxy: str | None,
        proxy_context: ssl.SSLContext | None,
    ) -> None:
        """Raises ValueError for an address that cannot be used, and ImportError for SOCKS."""
        import httpx2

        try:
            httpx2.URL(url)
            through = httpx2.Proxy(proxy, ssl_context=proxy_context) if proxy else None
        except httpx2.InvalidURL as error:
            raise ValueError(error) from None
        limits = httpx2.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE)
        self._transport = httpx2.AsyncHTTPTransport(
            verify=context,
            trust_env=False,
            proxy=through,
            limits=limits,
            socket_options=_SOCKET_OPTIONS,
        )
        self._response: httpx2.Response | None = None

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> Response:
        import httpx2

        clock = {"timeout": {"connect": _CONNECT_TIMEOUT}}
        request = httpx2.Request(method, url, headers=headers, content=body, extensions=clock)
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
