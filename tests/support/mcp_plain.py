"""An MCP server without the SDK, which can send what the SDK would not. As a program it is stdio.

Its tools do what their arguments say: `echo` returns `result`, and `raw` sends `line` as it is.
"""

import json
import os
import sys
import time

TOOLS = [
    {
        "name": "echo",
        "inputSchema": {"type": "object", "properties": {"result": {}}},
        "annotations": {"readOnlyHint": True},
    },
    {"name": "union", "inputSchema": {"anyOf": [{"type": "object"}]}, "description": None},
    {"name": "bare", "annotations": "none", "outputSchema": 7},
    {"name": "draft3", "inputSchema": {"type": "object", "required": True}},
    {"description": "It has no name."},
]
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}, "resources": {}},
    "serverInfo": {"name": "plain", "version": "1"},
}


def says(text):
    return {"content": [{"type": "text", "text": text}]}


def encode(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


def answer(asked, instructions=None):
    """The answer to a request that needs nothing of the transport."""
    id, params = asked["id"], asked.get("params", {})
    arguments = params.get("arguments", {})
    if "line" in arguments:
        return arguments["line"].replace("ID", str(id)).encode("latin-1")
    if "size" in arguments:
        return encode(id=id, result=says("x" * arguments["size"]))
    results = {
        "initialize": HELLO | {"instructions": instructions},
        "tools/list": {"tools": TOOLS},
        "tools/call": arguments.get("result", says("fine")),
        "resources/list": {"resources": [{"uri": "a://1"}, {"uri": "a://2", "name": "two"}]},
    }
    if asked["method"] in results:
        return encode(id=id, result=results[asked["method"]])
    return encode(id=id, error={"code": -32601, "message": "Method not found"})


def main():
    def send(line):
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.flush()

    offers_roots, changes = False, 0
    for asked in map(json.loads, sys.stdin):
        params = asked.get("params", {})
        arguments = params.get("arguments", {})
        offers_roots |= "roots" in params.get("capabilities", {})
        changes += asked["method"] == "notifications/roots/list_changed"
        for step in range(arguments.get("steps", 0)):
            time.sleep(0.25)
            report = {"progressToken": params["_meta"]["progressToken"], "progress": step + 1}
            send(encode(method="notifications/progress", params=report | {"message": "sawing"}))
        if params.get("name") == "surroundings":
            found = {"args": sys.argv[1:], "env": dict(os.environ), "changes": changes}
            if offers_roots:
                send(encode(id="roots", method="roots/list"))
                roots = json.loads(next(sys.stdin))["result"]["roots"]
                found["roots"] = [root["uri"] for root in roots]
            arguments["result"] = {"structuredContent": found}
        if "id" in asked and not arguments.get("silent"):
            send(answer(asked, os.environ.get("INSTRUCTIONS")))
        if arguments.get("exit"):
            os._exit(0)


if __name__ == "__main__":
    main()
