"""An MCP server on stdio, or with an argument over HTTP on that inherited socket."""

import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("greeter", log_level="ERROR")


@server.tool()
def greet(name: str) -> str:
    return f"{os.environ.get('GREETING', 'Hello')}, {name}"


if sys.argv[1:]:
    import uvicorn

    uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="error")
else:
    server.run()
