"""The user's MCP servers. The host runs them, and holds their credentials."""

from typing import Any

from hames.guest.link import link


class Mcp:
    """Tools of the MCP servers that the user has set up. A server starts on first use.

        await mcp.list_servers()
        await mcp.list_tools("github")      # dicts of name, description and inputSchema
        await mcp.call_tool("github", "search", {"query": "flaky"})

    A call returns the tool's data if it gives any, or else its text. Content with images or
    resources comes as a list of dicts. A tool's error is raised.
    """

    async def list_servers(self) -> list[str]:
        return list(await link.ask("mcp.servers"))

    async def list_tools(self, server: str) -> list[dict[str, Any]]:
        return list(await link.ask("mcp.tools", server=server))

    async def call_tool(
        self, server: str, tool: str, arguments: dict[str, Any] | None = None, **more: Any
    ) -> Any:
        given = {**(arguments or {}), **more}
        return await link.ask("mcp.call", server=server, tool=tool, arguments=given)


mcp = Mcp()
