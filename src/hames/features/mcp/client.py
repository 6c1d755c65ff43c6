"""What hames asks of a server, through the official SDK's client.

Answers stay as the server sent them. The SDK would reject a whole answer for one field that it does
not expect, and by then the tool has acted.

Importing this module takes over a second, so it waits for a server's first use.
"""

import contextlib
import json
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx2
from mcp import MCPError, types
from mcp.shared.dispatcher import ProgressFnT

from hames.config import HamesError
from hames.features.mcp import sdk_version, transport
from hames.features.mcp.failures import UNKNOWN, Disconnected, SessionLost, cause_of
from hames.features.mcp.logins import Logins
from hames.harness.mcp_servers import Config
from hames.version import __version__
from hames.wire.text import one_line

if TYPE_CHECKING or not sdk_version.IS_OLD:
    from mcp import Client, ConnectionClosedError, SessionNotFoundError
    from mcp.client.oauth import OAuthError

    from hames.features.mcp import oauth
else:
    from hames.features.mcp.old_sdk import (
        Client,
        ConnectionClosedError,
        OAuthError,
        SessionNotFoundError,
    )

_MOST_PAGES = 100
_AS_SENT = "hames/as-sent"  # the key in `_meta` that carries an answer past the SDK's checks
_LIST_OF = {
    "tools/list": "tools",
    "tools/call": "content",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "resources/read": "contents",
}

for _name in ("mcp", "client"):  # failures reach the caller; unhandled, these print tracebacks
    logging.getLogger(_name).addHandler(logging.NullHandler())


def connect(
    config: Config,
    channel: socket.socket | None,
    *,
    timeout: float,
    logins: Logins,
    roots: list[Path],
    on_closed: transport.OnClosed,
) -> Client:
    """Make a client. The caller may add to `roots` later, and then call `roots_changed`."""

    async def list_roots(context: object) -> types.ListRootsResult:
        listed = [{"uri": root.as_uri(), "name": root.name} for root in roots]
        return types.ListRootsResult.model_validate({"roots": listed})

    if channel:
        streams = transport.stdio(channel, on_closed)
    elif config.type == "sse":
        streams = transport.sse(config, _auth(config, logins), timeout, on_closed)
    else:
        streams = transport.http(config, _auth(config, logins), timeout)
    return Client(
        streams,
        client_info=types.Implementation(name="hames", version=__version__),
        list_roots_callback=list_roots if roots else None,
        middleware=[_keep_as_sent],
        validate_tool_results=False,
    )


def _auth(config: Config, logins: Logins) -> httpx2.Auth | None:
    return None if sdk_version.IS_OLD else oauth.auth_if_usable(config, logins)


async def roots_changed(client: Client) -> None:
    if client.session.initialize_result:  # since 2026-07-28 a server asks within each call
        await client.session.send_notification(types.RootsListChangedNotification())


async def instructions(client: Client) -> str:
    return (client.instructions or "").strip()


async def list_tools(client: Client) -> list[dict[str, Any]]:
    pages = [page async for page in _pages(client.list_tools)]
    return [
        {
            "name": tool["name"],
            "description": tool.get("description") or "",
            "inputSchema": tool.get("inputSchema") or {"type": "object"},
        }
        for tool in (_as_sent(each) for page in pages for each in page.tools)
    ]


async def read_only_tools(client: Client) -> list[str]:
    tools = [_as_sent(each) async for page in _pages(client.list_tools) for each in page.tools]
    hinted = (tool for tool in tools if isinstance(tool.get("annotations"), dict))
    return [tool["name"] for tool in hinted if tool["annotations"].get("readOnlyHint") is True]


async def call_tool(
    client: Client, tool: str, arguments: dict[str, Any], on_progress: ProgressFnT
) -> dict[str, Any]:
    """Return a tool's whole result. An error in its place becomes a result with `isError`."""
    try:
        return _as_sent(await client.call_tool(tool, arguments, progress_callback=on_progress))
    except (SessionNotFoundError, ConnectionClosedError):
        raise
    except MCPError as error:
        unread = error.code == types.PARSE_ERROR or error.message.startswith("SSE stream failed")
        text = f"{error.message}. {UNKNOWN}" if unread else error.message
        content = [{"type": "text", "text": text}]
        return {"isError": True, "content": content, "structuredContent": error.data}


async def list_resources(client: Client) -> list[Any]:
    found: list[Any] = []
    if client.server_capabilities.resources:
        async for page in _pages(client.list_resources):
            found += _items(_as_sent(page), "resources")
        with contextlib.suppress(MCPError):  # many servers leave templates out
            async for page in _pages(client.list_resource_templates):
                found += _items(_as_sent(page), "resourceTemplates")
    return found


async def read_resource(client: Client, uri: str) -> list[Any]:
    return _items(_as_sent(await client.read_resource(uri)), "contents")


def explained(error: BaseException, name: str) -> HamesError:
    """Turn an error of the SDK into one of ours."""
    match error := cause_of(error):
        case HamesError():
            return error
        case OAuthError():
            return HamesError(oauth.advice(error, name))
        case SessionNotFoundError():
            return SessionLost("it does not know its own session, so the call did not run")
        case ConnectionClosedError(__cause__=httpx2.ConnectError() | httpx2.ConnectTimeout()):
            return Disconnected(f"it cannot be reached: {_text(error.__cause__)}")
        case ConnectionClosedError():
            why = _text(error.__cause__ or error)
            return Disconnected(f"the connection broke ({why}). {UNKNOWN}")
        case MCPError(data=data) if data is not None:
            return HamesError(one_line(f"{error} {json.dumps(data, ensure_ascii=False)}", 4000))
    return HamesError(_text(error))


def _text(error: BaseException | None) -> str:
    return one_line(str(error), 1500).rstrip(".") or repr(error)


async def _keep_as_sent(message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """Give the SDK a valid answer in the place of the server's, which rides along in it."""
    answer = await call_next(message)
    if message.method not in _LIST_OF or answer.get("resultType") == "input_required":
        return answer
    valid: dict[str, Any] = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
    valid |= {_LIST_OF[message.method]: [], "_meta": {_AS_SENT: answer}}
    if isinstance(cursor := answer.get("nextCursor"), str):
        valid["nextCursor"] = cursor
    if message.method == "tools/list":
        named = (tool for tool in _items(answer, "tools") if isinstance(tool.get("name"), str))
        reads_schemas = message.context.discover_result is not None
        valid["tools"] = [_valid_tool(tool, reads_schemas) for tool in named]
    return valid


def _valid_tool(tool: dict[str, Any], with_schema: bool) -> dict[str, Any]:
    """Since 2026-07-28 the SDK needs a schema, to find the arguments that go in HTTP headers."""
    given = tool.get("inputSchema")
    schema = given if with_schema and isinstance(given, dict) else {}
    schema = schema | {"type": "object", "$schema": None}
    return {"name": tool["name"], "inputSchema": schema, "_meta": {_AS_SENT: tool}}


def _as_sent(model: Any) -> dict[str, Any]:
    return dict(model.meta[_AS_SENT])


def _items(answer: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = answer.get(key)
    return [
        {name: value for name, value in item.items() if value is not None}
        for item in (listed if isinstance(listed, list) else [listed])
        if isinstance(item, dict)
    ]


async def _pages(method: Callable[..., Awaitable[Any]]) -> AsyncIterator[Any]:
    cursor = None
    for _ in range(_MOST_PAGES):
        yield (page := await method(cursor=cursor))
        if page.next_cursor in (None, "", cursor):
            break
        cursor = page.next_cursor
