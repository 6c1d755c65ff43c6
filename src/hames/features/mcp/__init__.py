"""MCP: what kernels and clients can ask.

`servers` holds a tree's connections. `client`, `transport` and `oauth` use the official SDK, and
are imported only when a server is first used. `logins` stores OAuth tokens.
"""

import contextlib
from typing import Any

from hames.agent import Hames, Session
from hames.agent.operations import Table
from hames.config import UsageError
from hames.features.contracts import Knowledge, ToolServers
from hames.features.mcp.logins import Logins
from hames.features.mcp.servers import SeenInstructions, Servers
from hames.harness import mcp_servers

requests = Table[Session]()


def setup(hames: Hames) -> None:
    hames.parts[ToolServers] = Servers
    hames.requests |= requests
    hames.operations.add("mcp.add")(_add_server)
    hames.during_cell(_redact_logins)
    hames.on_compaction(lambda session: session.part(SeenInstructions).clear())


def _redact_logins(session: Session) -> None:
    """Another host may have new tokens, and without a sandbox a cell can print their file."""
    with contextlib.suppress(UsageError):
        if secrets := Logins(session.tree.home).secrets():
            session.tree.redactor.add(secrets)


async def _add_server(session: Session, name: str, server: dict[str, Any]) -> None:
    """Add a server until this host ends. `server` has the form of an entry of .mcp.json."""
    config = mcp_servers.checked(name, server)
    session.tree.part(Servers).added[name] = mcp_servers.Server(name, config, "client")
    session.tree.part(Knowledge).rescan()


@requests.add("mcp.servers")
async def _servers(session: Session) -> list[str]:
    return session.tree.part(Servers).names()


@requests.add("mcp.instructions")
async def _instructions(session: Session, server: str) -> Any:
    return await session.tree.part(Servers).ask(session, server, "instructions")


@requests.add("mcp.tools")
async def _tools(session: Session, server: str) -> Any:
    return await session.tree.part(Servers).ask(session, server, "list_tools")


@requests.add("mcp.call")
async def _call(session: Session, server: str, tool: str, arguments: dict[str, Any]) -> Any:
    return await session.tree.part(Servers).ask(session, server, "call_tool", tool, arguments)


@requests.add("mcp.resources")
async def _resources(session: Session, server: str) -> Any:
    return await session.tree.part(Servers).ask(session, server, "list_resources")


@requests.add("mcp.read")
async def _read(session: Session, server: str, uri: str) -> Any:
    return await session.tree.part(Servers).ask(session, server, "read_resource", uri)
