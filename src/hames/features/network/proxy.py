"""An HTTP proxy: CONNECT, and one plain request for each connection. It decides nothing itself."""

import asyncio
import base64
import contextlib
import hmac
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import h11

from hames.config import HamesError, UsageError, make_private
from hames.config.hosts import Host
from hames.features.network.refusals import NobodyListens, Refusal
from hames.guest.processes import HAS_PROC

MOST_CONNECTIONS = 1024
_SECONDS_FOR_A_HEAD = 30
_SECONDS_IDLE = 3600
_SECONDS_TO_LEAVE = 2
_CHUNK = 1 << 16
_HOP_BY_HOP = (
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
    b"upgrade",
)
_CLOSE = (b"Connection", b"close")

Headers = list[tuple[bytes, bytes]]


class Streams(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


@dataclass
class Outbound:
    """A connection that was made for a client."""

    streams: Streams
    is_allowed: Callable[[], bool]  # asked as data passes, so that revoking ends it
    via_proxy: bool = False  # it leads to the user's own proxy
    login: str = ""  # for that proxy


Connect = Callable[[Host, str], Awaitable[Outbound]]  # given the host, and http or https


class Proxy:
    """Serves loopback, and on Linux a Unix socket. A client needs the token, as its password."""

    def __init__(self, connect: Connect, on_refusal: Callable[[str, Refusal], None]) -> None:
        self.port = 0
        self.socket: Path | None = None
        self._connect, self._on_refusal = connect, on_refusal
        self._token = os.urandom(16).hex()
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def url(self, client: str) -> str:
        return f"http://{client}:{self._token}@127.0.0.1:{self.port}"

    async def start(self, folder: Path) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", 0))
            self.port = listener.getsockname()[1]
            await self._listen(listener)
            if sys.platform == "linux" and HAS_PROC:
                self.socket = make_private(folder) / f"{self.port}.sock"
                await self._listen(_unix_listener(self.socket))
        except OSError as error:
            await self.close()
            raise HamesError(f"Cannot start the sandbox's proxy: {error}.") from None

    async def close(self) -> None:
        if self.socket:
            with contextlib.suppress(OSError):
                self.socket.unlink()
        for server in self._servers:
            server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _listen(self, listener: socket.socket) -> None:
        self._servers.append(await asyncio.start_server(self._accept, sock=listener, backlog=512))

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._tasks) >= MOST_CONNECTIONS:
            text = f"hames's proxy serves at most {MOST_CONNECTIONS} connections at once."
            writer.write(_answer(Refusal(503, text)))
            writer.close()
            return
        task = asyncio.create_task(self._serve(Streams(reader, writer)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, streams: Streams) -> None:
        with contextlib.suppress(OSError, h11.ProtocolError, NobodyListens):
            async with (
                contextlib.aclosing(_Peer(streams, h11.SERVER)) as client,
                asyncio.timeout(_SECONDS_FOR_A_HEAD) as client.deadline,
            ):
                try:
                    await self._answer(client)
                except Refusal as refusal:
                    await client.write(_answer(refusal))
                await client.wait_for_goodbye()

    async def _answer(self, client: "_Peer") -> None:
        try:
            request = await client.receive()
        except h11.RemoteProtocolError as error:
            raise Refusal(400, f"hames's proxy speaks only HTTP/1: {error}.") from None
        if not isinstance(request, h11.Request):
            return
        name = self._client_of(request)
        client.allow(_SECONDS_IDLE)
        is_tunnel = request.method == b"CONNECT"
        host = _target_of(request)
        try:
            outbound = await self._connect(host, "https" if is_tunnel else "http")
            async with contextlib.aclosing(_Peer(outbound.streams, h11.CLIENT)) as server:
                server.deadline, server.is_allowed = client.deadline, outbound.is_allowed
                await (_tunnel if is_tunnel else _forward)(client, server, request, host, outbound)
        except Refusal as refusal:
            self._on_refusal(name, refusal)
            raise

    def _client_of(self, request: h11.Request) -> str:
        given = dict(request.headers).get(b"proxy-authorization", b"")
        with contextlib.suppress(ValueError):
            name, _, token = base64.b64decode(given.partition(b" ")[2]).partition(b":")
            if hmac.compare_digest(token, self._token.encode()):
                return name.decode()
        raise Refusal(407, "hames's proxy needs the user and password that are in $HTTPS_PROXY.")


class _Peer:
    """One side of an exchange. Both sides share a deadline, which all traffic puts off."""

    deadline: asyncio.Timeout

    def __init__(self, streams: Streams, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.http = h11.Connection(role, max_incomplete_event_size=_CHUNK)
        self.is_allowed: Callable[[], bool] = lambda: True
        self._reader, self._writer = streams

    def allow(self, seconds: float) -> None:
        if not self.deadline.expired():
            self.deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def read(self) -> bytes:
        data = await self._reader.read(_CHUNK)
        self._require_allowed()
        return data

    async def write(self, data: bytes) -> None:
        self._require_allowed()
        self.allow(_SECONDS_IDLE)
        self._writer.write(data)
        await self._writer.drain()

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.read())
        return event

    async def send(self, event: h11.Event) -> None:
        await self.write(self.http.send(event) or b"")

    def write_eof(self) -> None:
        if self._writer.can_write_eof():
            self._writer.write_eof()
        else:
            self._writer.close()

    async def wait_for_goodbye(self) -> None:
        """Closing with input unread would reset the connection, and lose the answer."""
        await self.flush()
        self.write_eof()
        self.allow(_SECONDS_TO_LEAVE)
        while await self.read():
            pass

    async def flush(self) -> None:
        self._writer.transport.set_write_buffer_limits(0)
        await self._writer.drain()

    async def aclose(self) -> None:
        self._writer.transport.abort()

    def _require_allowed(self) -> None:
        if not self.is_allowed():
            raise ConnectionAbortedError


async def _tunnel(
    client: _Peer, server: _Peer, request: h11.Request, host: Host, outbound: Outbound
) -> None:
    if outbound.via_proxy:
        headers = [(b"Host", str(host).encode()), *_login(outbound)]
        await server.send(h11.Request(method="CONNECT", target=str(host), headers=headers))
        await server.send(h11.EndOfMessage())
        if not 200 <= (status := (await _head(server, host)).status_code) < 300:
            raise Refusal(502, f"The user's own proxy answered {status} for {host}.")
    await client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    copies = [asyncio.create_task(_copy(*pair)) for pair in ((client, server), (server, client))]
    try:
        await asyncio.gather(*copies)
    finally:
        await _stop(copies)


async def _copy(source: _Peer, target: _Peer) -> None:
    await target.write(source.http.trailing_data[0])
    while data := await source.read():
        await target.write(data)
    await target.flush()
    target.write_eof()


async def _forward(
    client: _Peer, server: _Peer, request: h11.Request, host: Host, outbound: Outbound
) -> None:
    """Pass on one request, with its target and its length stated anew.

    Otherwise the user's proxy, or a server with many sites, could read another host out of it.
    """
    url = urlsplit(request.target.decode())
    authority = str(host).removesuffix(":80")
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    given = dict(request.headers)
    site = given.get(b"host") if host.is_local else None
    dropped = [b"host", b"content-length"] if b"transfer-encoding" in given else [b"host"]
    headers = [(b"Host", site or authority.encode()), *_passed_on(request, dropped)]
    if outbound.via_proxy:
        target, headers = f"http://{authority}{target}", [*headers, *_login(outbound)]
    await server.send(h11.Request(method=request.method, target=target, headers=headers))
    upload = asyncio.create_task(_upload(client, server))
    try:
        while isinstance(head := await _head(server, host), h11.InformationalResponse):
            if client.http.they_are_waiting_for_100_continue and head.status_code == 100:
                await client.send(head)
        if outbound.via_proxy and head.status_code == 407:
            raise Refusal(502, f"The user's own proxy answered 407 for {host}.")
        headers = _passed_on(head)
        await client.send(
            h11.Response(status_code=head.status_code, reason=head.reason, headers=headers)
        )
        await _copy_body(server, client)
    finally:
        await _stop([upload])


async def _upload(client: _Peer, server: _Peer) -> None:
    """Send the request's body. Then end the exchange if the client leaves."""
    with contextlib.suppress(OSError, h11.ProtocolError):
        await _copy_body(client, server)
        while await client.read():
            pass
    if client.http.our_state is not h11.SEND_BODY:  # or sending the answer will find out
        client.allow(_SECONDS_TO_LEAVE)


async def _copy_body(source: _Peer, target: _Peer) -> None:
    while isinstance(event := await source.receive(), h11.Data):
        await target.send(h11.Data(data=event.data))
    await target.send(h11.EndOfMessage())


async def _head(server: _Peer, host: Host) -> h11.Response | h11.InformationalResponse:
    with contextlib.suppress(h11.RemoteProtocolError):
        if isinstance(head := await server.receive(), h11.Response | h11.InformationalResponse):
            return head
    raise Refusal(502, f"hames's proxy got no HTTP answer from {host}.")


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _target_of(request: h11.Request) -> Host:
    target = request.target.decode()
    with contextlib.suppress(ValueError, UsageError):
        if request.method == b"CONNECT":
            host = Host.parse(target)
        elif (url := urlsplit(target)).scheme == "http":
            host = Host.parse(url.netloc.rpartition("@")[2])
            host = Host(host.name, host.port or 80)
        else:
            raise ValueError(target)
        if host.port and not host.name.startswith("*"):
            return host
    raise Refusal(400, "hames's proxy takes CONNECT HOST:PORT, or a request for an http:// URL.")


def _passed_on(message: h11.Request | h11.Response, dropped: Iterable[bytes] = ()) -> Headers:
    unwanted = {*_HOP_BY_HOP, *dropped}
    kept = (each for each in message.headers.raw_items() if each[0].lower() not in unwanted)
    return [*kept, _CLOSE]


def _login(outbound: Outbound) -> Headers:
    encoded = base64.b64encode(outbound.login.encode())
    return [(b"Proxy-Authorization", b"Basic " + encoded)] if outbound.login else []


def _answer(refusal: Refusal) -> bytes:
    """For a tunnel most tools show only the first line, so that names hames too."""
    body = f"{refusal}\n".encode()
    lines = [
        f"HTTP/1.1 {refusal.status} {refusal.reason} (hames)",
        *['Proxy-Authenticate: Basic realm="hames"'] * (refusal.status == 407),
        "Content-Type: text/plain; charset=utf-8",
        f"Content-Length: {len(body)}",
        "Connection: close",
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body


def _unix_listener(path: Path) -> socket.socket:
    """Bind through the folder's descriptor, since a socket's path has only about 100 bytes."""
    path.unlink(missing_ok=True)  # of a host that had this port, and crashed
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return socket.create_server(f"/proc/self/fd/{folder}/{path.name}", family=socket.AF_UNIX)
    finally:
        os.close(folder)
