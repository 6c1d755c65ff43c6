"""The user's MCP servers. The host runs them, and holds their credentials."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn

from hames.guest.link import link


class Mcp:
    """Tools and resources of the user's MCP servers. A server starts on first use.

        await mcp.list_servers()
        await mcp.list_tools("github")      # dicts of name, description and inputSchema
        await mcp.call_tool("github", "search", {"query": "flaky"})
        await mcp.list_resources("github")  # dicts of name, and uri or uriTemplate
        await mcp.read_resource("github", uri)

    A call returns the tool's data if it gives any, or else its text. Content that is not all text
    comes as a list of dicts. A tool's error is raised.
    """

    async def list_servers(self) -> list[str]:
        return list(await link.ask("mcp.servers"))

    async def list_tools(self, server: str) -> list[dict[str, Any]]:
        return list(await link.ask("mcp.tools", server=server))

    async def call_tool(
        self, server: str, tool: str, arguments: dict[str, Any] | None = None, **more: Any
    ) -> Any:
        if not isinstance(tool, str) or not isinstance(arguments, Mapping | None):
            raise TypeError("In call_tool(server, tool, arguments), the last is a dict.")
        given = {**(arguments or {}), **more}
        given |= {k: os.path.abspath(v) for k, v in given.items() if isinstance(v, os.PathLike)}
        return await link.ask("mcp.call", server=server, tool=tool, arguments=given)

    async def list_resources(self, server: str) -> list[dict[str, Any]]:
        return list(await link.ask("mcp.resources", server=server))

    async def read_resource(self, server: str, uri: str) -> Any:
        return await link.ask("mcp.read", server=server, uri=uri)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"mcp has no {name}. It has list_servers(), list_tools(server), call_tool(server, "
            "tool, arguments), list_resources(server) and read_resource(server, uri)."
        )

    def __repr__(self) -> str:
        return "<mcp; see help(mcp)>"


mcp = Mcp()
