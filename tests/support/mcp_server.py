"""A real MCP server, built with the official SDK: `mcp_server.py LOG [PORT_FILE [sse PORT]]`.

It notes its pid in LOG as it starts. With PORT_FILE it serves HTTP on loopback, and wants a token.
"""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated

with open(sys.argv[1], "a") as log:
    print(os.getpid(), file=log)

from mcp.server.mcpserver import Context, ListRoots, MCPServer, Resolve
from mcp.types import ListRootsResult

server = MCPServer("sums")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def variable(name: str) -> str:
    """The length of an environment variable, and its value."""
    value = os.environ.get(name, "")
    return f"{len(value)} {value}"


@server.tool()
def read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError as error:
        return error.strerror


@server.tool()
def search(query: str) -> list[str]:
    return [f"{query} test", f"{query} build"]


def ask_for_roots() -> ListRoots:
    return ListRoots()


@server.tool()
async def survey(
    ctx: Context, found: Annotated[ListRootsResult, Resolve(ask_for_roots)]
) -> list[str]:
    await ctx.report_progress(1, 2, "halfway")
    return [ctx.protocol_version, *(str(root.uri) for root in found.roots)]


@server.resource("issue://{number}")
def issue(number: int) -> str:
    return f"Issue {number} is open."


@server.resource("file://logo")
def logo() -> bytes:
    return b"\0\1"


@server.tool()
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


def serve_http(port_file, transport="http", port=0):
    import uvicorn

    app = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        token = dict(scope.get("headers", [])).get(b"authorization")
        if scope["type"] == "http" and token != b"Bearer made-up-token-123":
            await send({"type": "http.response.start", "status": 401, "headers": []})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", int(port)))
    Path(port_file).write_text(str(listener.getsockname()[1]))
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    serve_http(*sys.argv[2:]) if sys.argv[2:] else server.run()
