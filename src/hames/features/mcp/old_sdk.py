"""Stand-ins for what `client` needs of the SDK, and versions before 2.4 lack.

They use private names of those versions, which can no longer change. Sign-in has no stand-in.
"""

import contextlib
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

import mcp
from mcp import ClientSession, MCPError, types

from hames.features.mcp.transport import SESSION_GONE

# How the SDK words an end of its own. Servers use the same code for errors of any kind.
_CLOSED = ("Connection closed", "SSE stream ended")


class ConnectionClosedError(MCPError):
    pass


class SessionNotFoundError(MCPError):
    pass


class OAuthError(Exception):
    """Never raised, as nobody is signed in."""


class Client(mcp.Client):
    """Takes one middleware, leaves results unchecked, and raises the errors above."""

    def __init__(
        self,
        streams: Any,
        *,
        middleware: list[Callable[..., Awaitable[Any]]],
        validate_tool_results: bool,
        **options: Any,
    ) -> None:
        super().__init__(streams, cache=None, **options)
        (self._middleware,) = middleware

    async def _build_session(self, exit_stack: contextlib.AsyncExitStack) -> ClientSession:
        session: Any = await super()._build_session(exit_stack)
        send = session._dispatcher.send_raw_request

        async def send_through_middleware(method: str, *args: Any, **options: Any) -> Any:
            message = SimpleNamespace(method=method, context=session)
            try:
                return await self._middleware(message, lambda _: send(method, *args, **options))
            except MCPError as error:
                if error.message == SESSION_GONE:
                    raise SessionNotFoundError(error.code, error.message) from None
                if error.code == types.CONNECTION_CLOSED and error.message.startswith(_CLOSED):
                    raise ConnectionClosedError(error.code, error.message) from None
                raise

        session._dispatcher.send_raw_request = send_through_middleware
        session.validate_tool_result = _accept
        return session  # type: ignore[no-any-return]


async def _accept(name: str, result: object) -> None:
    pass
