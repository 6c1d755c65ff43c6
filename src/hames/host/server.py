"""Serve a tree's commands and events on a socket. See docs/reference/protocol.md."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any

from hames.agent.operations import Trait
from hames.config import HamesError
from hames.host.client import Embedded
from hames.host.discovery import PROTOCOL, Connection, Kind, SocketListener
from hames.host.dispatch import Dispatcher
from hames.host.feed import Feed, cursors_of
from hames.journal.journal import fsync
from hames.version import __version__

_TOKEN_TIMEOUT = 30
_COMMANDS_TIMEOUT = 5


def version_error(root: str, host: tuple[str, int], client: tuple[str, int]) -> HamesError:
    """The error for differing versions. Each side is its version of hames and of the protocol."""
    return HamesError(
        f"The host of session {root} is hames {host[0]} (protocol {host[1]}), and this is hames "
        f"{client[0]} (protocol {client[1]}). Use the same version, or move the work to this one: "
        "`hames shutdown`, then `hames revive`."
    )


class Server:
    def __init__(self, host: Embedded, kind: Kind) -> None:
        self.host = host
        self.tree = host.tree
        self.listener = SocketListener(
            self.tree.home, host.root, kind, lambda: _ClientConnection(self)
        )
        self.clients: dict[Connection, Feed] = {}
        self.had_client = False
        # The background host's: before a command is acknowledged, and when told to shut down.
        self.after_command: Callable[[], None] = lambda: None
        self.on_shutdown: Callable[[bool], None] | None = None
        self.connections: set[Connection] = set()
        self._dispatcher = Dispatcher(self.tree.report_fault)
        self._repairing: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return bool(self.clients) or self._dispatcher.busy

    @property
    def jobs(self) -> int:
        return sum(len(session.state.jobs) for session in self.tree.loaded)

    async def open(self) -> None:
        self._repairing = asyncio.create_task(self._keep_repairing())
        await self.listener.repair()

    async def disconnect_all(self, notice: str | None) -> None:
        """Take no more commands. Without a `notice`, clients take the disconnection for a crash."""
        if self._repairing:
            self._repairing.cancel()
        self.listener.stop_listening()
        changes = self._dispatcher.changes
        if notice and changes:  # such as the `stop` that ended the run
            await asyncio.wait(changes.values(), timeout=_COMMANDS_TIMEOUT)
        await asyncio.gather(
            *(self._disconnect(connection, notice) for connection in list(self.connections))
        )
        for task in changes.values():
            task.cancel()
        await asyncio.gather(*changes.values(), return_exceptions=True)

    async def close(self) -> None:
        """Close the socket and the tree."""
        try:
            await self.disconnect_all(None)
            await self.host.close()
        finally:
            self.listener.close()

    def info(self) -> dict[str, Any]:
        """What only the live host knows, for `hames list` and `hames status`."""
        sessions = self.tree.sessions.values()
        return {
            "clients": len(self.clients),
            "jobs": self.jobs,
            "broken": str(self.tree.broken or ""),
            "working": {each.id: each.status for each in sessions if each.runner.task},
            "outages": {each.id: each.outage for each in sessions if each.outage},
            "kernels": {
                each.id: each.kernel.current.pid for each in self.tree.loaded if each.kernel.current
            },
        }

    async def command(
        self, connection: Connection, id: str, session: str, op: str, args: Any
    ) -> Any:
        operations = self.tree.hooks.operations

        async def work() -> Any:
            answer = await self.host.call(session, op, args)
            self.after_command()
            if operations.has(op, Trait.DURABLE):
                await asyncio.to_thread(fsync, [self.tree.folder.journal(session)])
            return answer

        answer = await self._dispatcher.run(
            connection, id, work, reads=operations.has(op, Trait.READS)
        )
        if op in ("wait", "command") and connection in self.clients:  # its events come first
            await self.clients[connection].flush()
        return answer

    async def _disconnect(self, connection: Connection, notice: str | None) -> None:
        if notice and (feed := self.clients.get(connection)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await feed.flush()
                    await asyncio.sleep(0.01)  # for the answers to commands that just ended
            connection.notify("bye", text=notice)
        await connection.hang_up()

    async def _keep_repairing(self) -> None:
        tree = self.tree
        journal = str(tree.folder.journal(self.host.root))
        lock = str(tree.folder.path / "lock")
        while True:
            await asyncio.sleep(1)
            if not os.path.exists(journal):
                continue  # the session, or the whole home, was deleted: don't bring folders back
            with contextlib.suppress(OSError, HamesError):
                if tree.lock is not None and not os.path.exists(lock):
                    old, tree.lock = tree.lock, tree.folder.lock()
                    os.close(old)
                await self.listener.repair()


class _ClientConnection(Connection):
    """One connection. It is dropped at the first call that has not shown the token."""

    def __init__(self, server: Server) -> None:
        super().__init__(self._answer)
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._server.connections.add(self)
        self._token_timer = asyncio.get_running_loop().call_later(_TOKEN_TIMEOUT, self.close)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._token_timer.cancel()
        self._server.connections.discard(self)
        if feed := self._server.clients.pop(self, None):
            feed.close()

    async def _answer(self, op: str, args: dict[str, Any]) -> Any:
        server = self._server
        if self in server.clients and op == "command":
            return await server.command(self, **args)
        if self in server.clients and op == "focus":
            server.clients[self].focus(args["sessions"])
            return None
        if not server.listener.admits(args) or self in server.clients:
            asyncio.get_running_loop().call_soon(self.close)
            raise HamesError("A client must send the host's token first.")
        if op == "info":
            return server.info()
        if op == "shutdown" and server.on_shutdown:
            server.on_shutdown(args.get("halt", True))
            return True
        if op != "hello" or args.get("protocol") != PROTOCOL:
            theirs = (args.get("hames", "?"), args.get("protocol", "?"))
            raise version_error(server.host.root, (__version__, PROTOCOL), theirs)
        self._token_timer.cancel()
        ends = cursors_of(server.tree)
        known = args.get("cursors")
        server.clients[self] = Feed(server.tree, self, ends if known is None else known)
        server.had_client = True
        return ends
