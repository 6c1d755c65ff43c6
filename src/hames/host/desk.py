"""The client of a desk, which serves the list of sessions, closed sessions and the harness.

A desk is a host without a tree. Each client starts its own, when it first asks, so a long read
stalls neither the client nor any agent. What it answers is in `desk_operations`.
"""

import asyncio
import socket
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

import msgspec

from hames.config import HamesError, Home
from hames.host import spawn
from hames.host.discovery import PROTOCOL
from hames.host.remote import local_error
from hames.journal import new_id
from hames.version import __version__
from hames.wire.peer import Closed, Peer, RemoteError

T = TypeVar("T")


class Desk:
    """A desk's client. If the process ends, running commands fail and the next starts another."""

    def __init__(self, home: Home, env: Mapping[str, str]) -> None:
        self.home, self.env = home, env
        self._starting: asyncio.Task[Peer] | None = None
        self._peer: Peer | None = None
        self._receivers: dict[str, Callable[[bytes], None]] = {}  # by command
        self._closed = False

    async def get(self, kind: type[T], op: str, /, **args: Any) -> T:
        return msgspec.convert(await self.call(op, **args), kind)

    async def call(self, op: str, /, **args: Any) -> Any:
        return await self._command(new_id(), op, args)

    async def all(self, kind: type[list[T]], op: str, /, **args: Any) -> list[T]:
        """Run a command whose answer is a list."""
        found: list[T] = []
        await self.each(kind, found.extend, op, **args)
        return found

    async def each(
        self, kind: type[list[T]], take: Callable[[list[T]], None], op: str, /, **args: Any
    ) -> None:
        """Like `all`, but pass the items to `take` a few at a time, as they come."""
        id = new_id()
        partial = bytearray()
        decode = msgspec.json.Decoder(*get_args(kind)).decode_lines

        def take_part(data: bytes) -> None:
            whole, newline, rest = data.rpartition(b"\n")
            if newline:
                take(decode(partial + whole))
                partial.clear()
            partial.extend(rest)

        self._receivers[id] = take_part
        try:
            await self._command(id, op, args)
        finally:
            del self._receivers[id]

    async def close(self) -> None:
        """Disconnect. The desk finishes any change that it has begun, and exits."""
        self._closed = True
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        if self._peer:
            self._peer.close()

    async def _command(self, id: str, op: str, args: dict[str, Any]) -> Any:
        try:
            peer = await self._ready()
            return await peer.call("command", id=id, op=op, args=msgspec.to_builtins(args))
        except Closed:
            raise HamesError(
                f"The process that reads stored sessions ended during `{op}`. If that was to "
                "change something, check whether it did. Then try again."
            ) from None
        except RemoteError as error:
            raise local_error(error) from None

    async def _ready(self) -> Peer:
        if self._closed:
            raise HamesError("This client is closed.")
        if self._peer and not self._peer.closed.is_set():
            return self._peer
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._start())
            self._starting.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._starting)  # others may be waiting for it too

    async def _start(self) -> Peer:
        ours, theirs = socket.socketpair()
        peer = Peer(self._on_message)
        with theirs:
            await asyncio.get_running_loop().create_connection(lambda: peer, sock=ours)
            try:
                await spawn.start_desk(self.home, self.env, theirs.fileno())
                theirs.close()  # or we would not notice its end
                await peer.call("hello", protocol=PROTOCOL, hames=__version__)
            except BaseException:
                peer.close()
                raise
        self._peer = peer
        return peer

    async def _on_message(self, op: str, args: dict[str, Any]) -> None:
        if op == "part" and (take := self._receivers.get(args["id"])):
            take(args["data"])
