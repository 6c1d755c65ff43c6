"""A desk's own process. It serves one client, on a socket that it inherits, and ends with it."""

import asyncio
import json
import os
import socket
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from hames.agent.operations import Trait
from hames.config import HamesError, Home
from hames.host import spawn
from hames.host.desk_operations import RequestContext, operations
from hames.host.discovery import PROTOCOL
from hames.host.dispatch import Dispatcher
from hames.version import __version__
from hames.wire.peer import Peer

_PART = 1 << 17  # bytes; a client takes one without a pause that anyone would notice
_encode = msgspec.json.Encoder().encode


def serve(line: bytes) -> None:
    asyncio.run(_Desk(json.loads(line)).run())


class _Desk:
    def __init__(self, arguments: dict[str, Any]) -> None:
        self.home = Home(*map(Path, arguments["home"]))
        self.socket = socket.socket(fileno=arguments["socket"])
        self.socket.set_inheritable(False)
        self.peer = Peer(self._answer)
        self.dispatcher = Dispatcher(_describe_fault)

    async def run(self) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self.peer, sock=self.socket)
        spawn.report_opening({})
        await self.peer.closed.wait()
        await asyncio.gather(*self.dispatcher.changes.values(), return_exceptions=True)
        os._exit(0)  # without waiting for threads that read what nobody wants any more

    async def _answer(self, op: str, args: dict[str, Any]) -> Any:
        if op == "command":
            return await self._command(**args)
        if args.get("protocol") != PROTOCOL:
            raise HamesError(
                f"This program is hames {args.get('hames')}, and hames {__version__} has been "
                "installed since it started. Start it again."
            )
        return None

    async def _command(self, id: str, op: str, args: dict[str, Any]) -> Any:
        context = RequestContext(self.home, os.environ, partial(self._send, id))

        async def work() -> Any:
            return msgspec.to_builtins(await operations.call(context, op, args))

        return await self.dispatcher.run(self.peer, id, work, reads=operations.has(op, Trait.READS))

    async def _send(self, id: str, items: Iterable[object]) -> None:
        """Send items in parts. Each waits until the client has taken the last, so none pile up."""
        parts = _parts(items)
        while data := await asyncio.to_thread(next, parts, b""):
            await self.peer.call("part", id=id, data=data)


def _describe_fault(error: BaseException) -> str:
    return f"A fault in hames: {type(error).__name__}: {error}. Please report it."


def _parts(items: Iterable[object]) -> Iterator[bytes]:
    """Encode as JSON Lines, cut anywhere: one event can be larger than a frame."""
    waiting = bytearray()
    for item in items:
        waiting += _encode(item) + b"\n"
        while len(waiting) >= _PART:
            yield bytes(waiting[:_PART])
            del waiting[:_PART]
    yield bytes(waiting)
