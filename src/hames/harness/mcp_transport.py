"""The official SDK's client, over HTTP or over a process that hames has started itself.

The SDK's own stdio transport would start a server outside the sandbox, and leave it running if the
host were killed. Importing this module takes over a second, so it waits for a server's first use.
"""

import asyncio
import contextlib
import json
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import INVALID_PARAMS, Implementation, jsonrpc_message_adapter

from hames.config import HamesError
from hames.harness.mcp_servers import Config
from hames.version import __version__
from hames.wire.text import clip, did_you_mean, one_line

MESSAGE_LIMIT = 32_000_000
_MOST_PAGES = 100

for _name in ("mcp", "client"):  # failures reach the caller; unhandled, these print tracebacks
    logging.getLogger(_name).addHandler(logging.NullHandler())


def client(config: Config, channel: socket.socket | None, timeout: float) -> Client:
    transport: Any
    if channel:
        transport = _stdio(channel)
    elif config.type == "sse":
        transport = sse_client(config.url, config.headers, timeout, sse_read_timeout=86400)
    else:
        transport = _http(config, timeout)
    return Client(transport, client_info=Implementation(name="hames", version=__version__))


async def list_tools(client: Client) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description or "", "inputSchema": tool.input_schema}
        for tool in await _all_pages(client.list_tools, "tools")
    ]


async def call_tool(client: Client, tool: str, arguments: dict[str, Any]) -> Any:
    """Call a tool. Return its structured data if it has any, otherwise its content."""
    try:
        result = await client.call_tool(tool, arguments)
    except MCPError as error:
        if error.code != INVALID_PARAMS:
            raise
        raise await _failure(client, tool, arguments, str(error)) from None
    if result.is_error:
        said = " ".join(block.text for block in result.content if block.type == "text")
        raise await _failure(client, tool, arguments, said)
    if (data := result.structured_content) is not None:
        return data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    return _content(result.content)


async def list_resources(client: Client) -> list[dict[str, Any]]:
    if not client.server_capabilities.resources:
        return []
    found = await _all_pages(client.list_resources, "resources")
    with contextlib.suppress(MCPError):  # many servers leave templates out
        found += await _all_pages(client.list_resource_templates, "resource_templates")
    return list(map(_plain, found))


async def read_resource(client: Client, uri: str) -> Any:
    return _content((await client.read_resource(uri)).contents)


async def _all_pages(method: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    items = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await method(cursor=cursor)
        items += getattr(page, field)
        if not (cursor := page.next_cursor):
            break
    return items


async def _failure(client: Client, tool: str, arguments: dict[str, Any], said: str) -> HamesError:
    """Build the error for a failed call, with the tool list or the schema if the call missed it."""
    text = f"{tool} failed: {said[:4000]}"
    with contextlib.suppress(MCPError):
        schemas = {each["name"]: each["inputSchema"] for each in await list_tools(client)}
        if tool not in schemas:
            hint = did_you_mean(tool, list(schemas))
            text += f"\nIts tools are: {one_line(', '.join(schemas), 1000)}.{hint}"
        elif not _fits(arguments, schemas[tool]):
            text += f"\nIts inputSchema: {clip(json.dumps(schemas[tool]), 2000)}"
    return HamesError(text)


def _fits(arguments: dict[str, Any], schema: dict[str, Any]) -> bool:
    """Whether the argument names fit the schema."""
    needed, known = (set(schema.get(key) or ()) for key in ("required", "properties"))
    return needed <= set(arguments) <= known


def _content(parts: Sequence[Any]) -> str | list[dict[str, Any]]:
    if all(hasattr(part, "text") for part in parts):
        return "\n".join(part.text for part in parts)
    return list(map(_plain, parts))


def _plain(model: Any) -> dict[str, Any]:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))


@contextlib.asynccontextmanager
async def _http(config: Config, timeout: float) -> AsyncIterator[Any]:
    async def name_refusal(response: httpx2.Response) -> None:
        if response.status_code in (401, 403) and response.request.method == "POST":
            raise HamesError(f"it answers {response.status_code}. Give it a token with --header")

    limits = httpx2.Timeout(timeout, read=None)
    hooks = {"response": [name_refusal]}
    async with (
        httpx2.AsyncClient(headers=config.headers, timeout=limits, event_hooks=hooks) as http,
        streamable_http_client(config.url, http_client=http) as streams,
    ):
        yield streams


@contextlib.asynccontextmanager
async def _stdio(channel: socket.socket) -> AsyncIterator[Any]:
    reader, writer = await asyncio.open_unix_connection(sock=channel, limit=MESSAGE_LIMIT)
    arrive, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
    outgoing, depart = anyio.create_memory_object_stream[SessionMessage](0)

    async def listen() -> None:
        with arrive, contextlib.suppress(OSError, anyio.BrokenResourceError):
            try:
                while line := await reader.readline():
                    with contextlib.suppress(ValueError):  # servers print banners here too
                        message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                        await arrive.send(SessionMessage(message))
            except ValueError:
                raise HamesError("it sent a message over the limit of 32 MB") from None

    async def speak() -> None:
        with depart, contextlib.suppress(OSError):
            async for each in depart:
                text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                writer.write(text.encode() + b"\n")
                await writer.drain()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            tasks.start_soon(speak)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()
    finally:
        writer.transport.abort()
        incoming.close()
        outgoing.close()
