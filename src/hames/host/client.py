"""The one way in which a user interface talks to a host, in this process or another."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import msgspec

from hames.agent import Listener, Opening, Tree, close_tree, open_tree
from hames.agent.hooks import Response
from hames.config import Home, UsageError
from hames.host.registry import with_extensions
from hames.host.result import Result, SessionStatus
from hames.journal import Busy

T = TypeVar("T")


class Transport(Protocol):
    root: str
    listeners: list[Listener]

    async def call(self, session: str, op: str, args: dict[str, Any]) -> Any:
        """Run an operation, and return plain data. Raises HamesError."""

    async def close(self) -> None: ...


class Client:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.root = transport.root

    async def call(self, op: str, session: str | None = None, /, **args: Any) -> Any:
        """Run an operation, for the root unless a session's id is given."""
        return await self.transport.call(session or self.root, op, msgspec.to_builtins(args))

    async def get(self, kind: type[T], op: str, session: str | None = None, /, **args: Any) -> T:
        """Run an operation, and convert its answer to `kind`."""
        return msgspec.convert(await self.call(op, session, **args), kind)

    async def command(self, name: str, text: str = "", session: str | None = None) -> Response:
        """Run what a user types as /NAME TEXT. The caller sends any prompt that comes back."""
        return await self.get(Response, "command", session, name=name, text=text)

    async def status(self, session: str | None = None) -> SessionStatus:
        return (await self.get(list[SessionStatus], "status", session, descendants=False))[0]

    async def statuses(self, session: str | None = None) -> list[SessionStatus]:
        """The session's status, and then those of its descendants."""
        return await self.get(list[SessionStatus], "status", session)

    async def wait(self, session: str | None = None) -> Result:
        return await self.get(Result, "wait", session)

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Pass every later event, with its session's id, to `listener`. Returns a way to stop."""
        self.transport.listeners.append(listener)
        return lambda: self.transport.listeners.remove(listener)

    async def close(self) -> None:
        """Close the client. An embedded host ends with it; a background one goes on."""
        await self.transport.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Embedded:
    """A host in the caller's own process."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.root = tree.root.id
        self.listeners = tree.listeners

    async def call(self, session: str, op: str, args: dict[str, Any]) -> Any:
        if session not in self.tree.sessions:
            raise UsageError(f"Session {session} is not in this tree, or was deleted.")
        answer = await self.tree.hooks.operations.call(self.tree.sessions[session], op, args)
        return msgspec.to_builtins(answer)

    async def close(self) -> None:
        await close_tree(self.tree)


async def embed(
    home: Home, env: Mapping[str, str], opening: Opening, listener: Listener | None = None
) -> Client:
    """Run a host in this process, so that nothing outlives it. `listener` hears the opening too."""
    return Client(await open_host(home, env, opening, listener))


async def open_host(
    home: Home, env: Mapping[str, str], opening: Opening, listener: Listener | None
) -> Embedded:
    for _ in range(3):  # `hames list` holds a tree's lock for an instant, to see whether it is free
        with contextlib.suppress(Busy):
            return Embedded(await open_tree(home, env, opening, with_extensions, listener))
        await asyncio.sleep(0.02)
    return Embedded(await open_tree(home, env, opening, with_extensions, listener))
