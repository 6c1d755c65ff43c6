"""The user's MCP servers. The host runs them, and holds their credentials."""

import asyncio
import contextlib
import json
import os
from collections.abc import Mapping
from typing import Any, NoReturn

from hames.guest import mcp_results
from hames.guest.link import HostError, link

_HINT_SECONDS = 10


class Mcp:
    """Tools and resources of the user's MCP servers. A server starts on first use.

        await mcp.list_servers()
        await mcp.list_tools("github")      # dicts of name, description and inputSchema
        await mcp.call_tool("github", "search", {"query": "flaky"})
        await mcp.list_resources("github")  # dicts of name, and uri or uriTemplate
        await mcp.read_resource("github", uri)
        await mcp.instructions("github")    # what the server says about its use

    A call returns the tool's data if it gives any, or else its text. Content that is not all text
    comes as a list of dicts. A tool's error is raised. If a result holds more than was returned,
    a note shows the rest, and `mcp.results[number]` has all of it.
    """

    def __init__(self) -> None:
        self.results = mcp_results.Results()

    async def list_servers(self) -> list[str]:
        return list(await link.ask("mcp.servers"))

    async def instructions(self, server: str) -> str:
        return str(await _ask("mcp.instructions", server=server))

    async def list_tools(self, server: str) -> list[dict[str, Any]]:
        return list(await _ask("mcp.tools", server=server))

    async def call_tool(
        self, server: str, tool: str, arguments: dict[str, Any] | None = None, **more: Any
    ) -> Any:
        if not isinstance(tool, str) or not isinstance(arguments, Mapping | None):
            raise TypeError("In call_tool(server, tool, arguments), the last is a dict.")
        given = {**(arguments or {}), **more}
        given |= {k: os.path.abspath(v) for k, v in given.items() if isinstance(v, os.PathLike)}
        result = await _ask("mcp.call", server=server, tool=tool, arguments=given)
        mcp_results.show_images(result)
        if not result.get("isError"):
            return self.results.value_of(result, tool)
        text = f"MCP server {server!r}: {tool} failed: {self.results.error_of(result)}"
        with contextlib.suppress(HostError, ValueError, TimeoutError):
            tools = await asyncio.wait_for(self.list_tools(server), _HINT_SECONDS)
            text += mcp_results.hint(tool, given, tools)
        raise HostError(text)

    async def list_resources(self, server: str) -> list[dict[str, Any]]:
        return list(await _ask("mcp.resources", server=server))

    async def read_resource(self, server: str, uri: str) -> Any:
        return mcp_results.text_or_parts(await _ask("mcp.read", server=server, uri=uri))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"mcp has no {name}. It has list_servers(), list_tools(server), call_tool(server, "
            "tool, arguments), list_resources(server), read_resource(server, uri) and "
            "instructions(server)."
        )

    def __repr__(self) -> str:
        return "<mcp; see help(mcp)>"


async def _ask(request: str, **args: Any) -> Any:
    reply = await link.ask(request, **args)
    link.notes += [note for note in reply["notes"] if note not in link.notes]
    return json.loads(reply["json"])


mcp = Mcp()
