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

from hames.config import HamesError, Home, UsageError
from hames.host import spawn
from hames.host.cards import PROTOCOL
from hames.host.desk_commands import CHANGING, Asker, commands
from hames.version import __version__
from hames.wire.peer import Closed, Peer

_PART = 1 << 17  # bytes; a client takes one without a pause that anyone would notice
_encode = msgspec.json.Encoder().encode


def serve(line: bytes) -> None:
    asyncio.run(_Desk(json.loads(line)).run())


class _Desk:
    def __init__(self, order: dict[str, Any]) -> None:
        self.home = Home(*map(Path, order["home"]))
        self.socket = socket.socket(fileno=order["socket"])
        self.socket.set_inheritable(False)
        self.peer = Peer(self._answer)
        self.changes: set[asyncio.Task[Any]] = set()

    async def run(self) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self.peer, sock=self.socket)
        spawn.report_opening({})
        await self.peer.closed.wait()
        await asyncio.gather(*self.changes, return_exceptions=True)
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
        work = self._run(Asker(self.home, os.environ, partial(self._send, id)), op, args)
        if op not in CHANGING:
            return await work
        self.changes.add(task := asyncio.create_task(work))
        task.add_done_callback(self.changes.discard)
        return await asyncio.shield(task)

    async def _run(self, asker: Asker, op: str, args: dict[str, Any]) -> Any:
        try:
            return msgspec.to_builtins(await commands.call(asker, op, args))
        except UsageError as error:
            raise UsageError(str(error)) from None
        except (HamesError, Closed) as error:
            raise HamesError(str(error)) from None
        except OSError as error:
            raise HamesError(f"{error.filename or f'`{op}` failed'}: {error.strerror}.") from None
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
            raise HamesError(f"A fault in hames, in `{op}`: {fault}. Please report it.") from None

    async def _send(self, id: str, items: Iterable[object]) -> None:
        """Each part waits for the client to have taken the last, so neither end piles them up."""
        parts = _parts(items)
        while data := await asyncio.to_thread(next, parts, b""):
            await self.peer.call("part", id=id, data=data)


def _parts(items: Iterable[object]) -> Iterator[bytes]:
    """JSON Lines, cut anywhere: one event can be larger than a frame."""
    waiting = bytearray()
    for item in items:
        waiting += _encode(item) + b"\n"
        while len(waiting) >= _PART:
            yield bytes(waiting[:_PART])
            del waiting[:_PART]
    yield bytes(waiting)
