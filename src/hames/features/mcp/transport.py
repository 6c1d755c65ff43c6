"""The streams under the official SDK's client: HTTP, SSE, or a process that hames has started.

The SDK's own stdio transport would start a server outside the sandbox, and leave it running if the
host were killed.
"""

import asyncio
import contextlib
import inspect
import json
import os
import re
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS, jsonrpc_message_adapter

from hames.config import HamesError
from hames.features.mcp.failures import UNKNOWN
from hames.harness.mcp_servers import Config
from hames.wire import tls
from hames.wire.text import clip, one_line

OnClosed = Callable[[str], None]  # gets the reason

SESSION_GONE = "the session is gone (HTTP 404)"  # older SDKs pass on no status, only this text

_MESSAGE_LIMIT = 32_000_000
_TOO_LARGE = "it sent a message over the limit of 32 MB"
_CLOSED = "it closed the connection"
_GOODBYE_SECONDS = 5
# The specification says 404 for a session that is gone. Many servers say 400, in these words.
_NO_SESSION = re.compile(r"session.?id|session (not found|expired)|not initialized", re.I)
# An escaped backslash, a surrogate pair, or half of one.
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.I)


@contextlib.asynccontextmanager
async def stdio(channel: socket.socket, on_closed: OnClosed) -> AsyncIterator[Any]:
    reader, writer = await asyncio.open_unix_connection(sock=channel, limit=_MESSAGE_LIMIT)
    outgoing, depart = anyio.create_memory_object_stream[SessionMessage](0)

    async def listen() -> AsyncIterator[SessionMessage]:
        try:
            while line := await reader.readline():
                if message := _parse(_valid_text(line)):
                    yield SessionMessage(message)
        except ValueError:
            on_closed(_TOO_LARGE)
        except OSError:
            pass

    async def speak() -> None:
        with depart, contextlib.suppress(OSError):
            async for each in depart:
                text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                writer.write(text.encode() + b"\n")
                await writer.drain()

    try:
        async with _watched(listen(), on_closed) as incoming, anyio.create_task_group() as tasks:
            tasks.start_soon(speak)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()
    finally:
        writer.transport.abort()
        outgoing.close()


@contextlib.asynccontextmanager
async def http(config: Config, auth: httpx2.Auth | None, timeout: float) -> AsyncIterator[Any]:
    limits = httpx2.Timeout(timeout, read=None)
    options = _known_options(
        streamable_http_client,
        max_sse_event_size=_MESSAGE_LIMIT,
        keep_open_on_network_error=True,  # one broken call must not end the others
    )
    async with (
        _HttpClient(_as_rpc_error, headers=config.headers, auth=auth, timeout=limits) as client,
        streamable_http_client(config.url, http_client=client, **options) as streams,
    ):
        yield streams


@contextlib.asynccontextmanager
async def sse(
    config: Config, auth: httpx2.Auth | None, timeout: float, on_closed: OnClosed
) -> AsyncIterator[Any]:
    def give_up(response: httpx2.Response, body: bytes) -> httpx2.Response:
        """After an error status the SDK sends nothing more, and tells nobody."""
        on_closed(reason := _describe(response, body))
        raise HamesError(reason)

    def make_client(headers: Any = None, timeout: Any = None, auth: Any = None) -> _HttpClient:
        return _HttpClient(give_up, headers=headers, auth=auth, timeout=timeout)

    async with (
        sse_client(
            config.url,
            config.headers,
            timeout,
            sse_read_timeout=86400,
            httpx_client_factory=make_client,
            auth=auth,
            **_known_options(sse_client, max_sse_event_size=_MESSAGE_LIMIT),
        ) as (messages, outgoing),
        _watched(messages, on_closed) as incoming,
    ):
        yield incoming, outgoing


def _known_options(function: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """Leave out the options that an older SDK lacks."""
    known = inspect.signature(function).parameters
    return {name: value for name, value in options.items() if name in known}


@contextlib.asynccontextmanager
async def _watched(messages: AsyncIterator[Any], on_closed: OnClosed) -> AsyncIterator[Any]:
    """Pass messages on, and report their end. The SDK would show it only to the next call."""
    arrive, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)

    async def relay() -> None:
        with arrive, contextlib.suppress(anyio.BrokenResourceError):
            async for message in messages:
                await arrive.send(message)
            on_closed(_CLOSED)

    with incoming:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(relay)
            yield incoming
            tasks.cancel_scope.cancel()


def _parse(line: bytes) -> Any:
    """Parse a line of a server's output. Return None for anything else that it prints there."""
    with contextlib.suppress(ValueError):
        return jsonrpc_message_adapter.validate_json(line, by_name=False)
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"id": int(id)} as answer if answer.keys() & {"result", "error"}:
                said = f"its answer is not valid JSON-RPC: {clip(line.decode().strip(), 4000)}"
                return jsonrpc_message_adapter.validate_python(_rpc_error(id, said))
    return None


def _valid_text(data: bytes) -> bytes:
    """Replace invalid UTF-8, and halves of characters, for which the SDK drops a whole message.

    A server written in JavaScript sends such a half when it cuts a string inside an emoji.
    """
    data = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)
    return data if data.isascii() else data.decode(errors="replace").encode()


def _rpc_error(id: int | None, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": INTERNAL_ERROR, "message": message}}


class _Body(httpx2.AsyncByteStream):
    """A response's body in whole lines of valid text, each within the limit."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        async for chunk in self._response.aiter_bytes():
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield _valid_text(bytes(held) + chunk[:end])
                held.clear()
            held += chunk[end:]
            if len(held) > _MESSAGE_LIMIT:
                raise httpx2.ReadError(_TOO_LARGE)
        yield _valid_text(bytes(held))

    async def aclose(self) -> None:
        await self._response.aclose()


class _HttpClient(httpx2.AsyncClient):
    """Prepares each response for the SDK. `on_error` replaces one that has an error status."""

    def __init__(
        self, on_error: Callable[[httpx2.Response, bytes], httpx2.Response], **options: Any
    ) -> None:
        super().__init__(verify=tls.client_context(os.environ), **options)
        self._on_error = on_error

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        with anyio.fail_after(_GOODBYE_SECONDS if request.method == "DELETE" else None):
            response = await super().send(request, **options)
        if response.is_redirect:
            return response
        headers = response.headers.copy()
        headers.pop("content-encoding", None)  # `_Body` decodes it
        prepared = httpx2.Response(
            response.status_code, headers=headers, stream=_Body(response), request=request
        )
        if not response.is_error:
            return prepared
        async with contextlib.aclosing(prepared):
            return self._on_error(prepared, await prepared.aread())


def _as_rpc_error(response: httpx2.Response, body: bytes) -> httpx2.Response:
    """Put an error's status and body in a JSON-RPC error. The SDK would drop both."""
    status, request = response.status_code, response.request
    answer = _rpc_error(None, _describe(response, body))
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(body):
            case {"error": {"code": int(), "message": str()} as error} if status not in (401, 403):
                answer["error"] = error
    error = answer["error"]
    says_no_session = error["code"] != INVALID_PARAMS and _NO_SESSION.search(error["message"])
    gone = status == 404 or (status in (400, 410) and says_no_session)
    if gone and MCP_SESSION_ID in request.headers:
        status, answer = 404, _rpc_error(None, SESSION_GONE)
    return httpx2.Response(status, json=answer, request=request)


def _describe(response: httpx2.Response, body: bytes) -> str:
    status = response.status_code
    text = f"it answers {status} {response.reason_phrase}".strip()
    if said := one_line(body[:4000].decode(errors="replace"), 1000):
        text += f": {said.rstrip('.')}"
    if status in (401, 403):
        return f"{text}. The user can give it a token with --header, or run `hames mcp login`"
    return f"{text}. {UNKNOWN}" if status >= 500 else text
