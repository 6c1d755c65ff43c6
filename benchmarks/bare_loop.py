"""The floor of the race: request, `exec`, repeat. No journal, kernel, sandbox or limit."""

import contextlib
import http.client
import io
import json
import sys
from urllib.parse import urlsplit

PARAMETERS = {"type": "object", "properties": {"code": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "ipython", "parameters": PARAMETERS}}]


def main(url, prompt):
    address, namespace = urlsplit(url), {}
    connection = http.client.HTTPConnection(address.netloc)
    messages = [{"role": "user", "content": prompt}]
    while True:
        body = {"model": "scripted", "stream": True, "tools": TOOLS, "messages": messages}
        data = json.dumps(body, separators=(",", ":")).encode()
        connection.request("POST", f"{address.path}/chat/completions", data)
        if not (call := read_call(connection.getresponse().read())):
            return
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(json.loads(call["function"]["arguments"])["code"], namespace)
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output.getvalue()})


def read_call(stream):
    call = None
    for line in stream.splitlines():
        for choice in json.loads(line[6:])["choices"] if line.startswith(b"data: {") else ():
            for piece in choice["delta"].get("tool_calls", ()):
                if call:
                    call["function"]["arguments"] += piece["function"]["arguments"]
                call = call or piece
    return call


if __name__ == "__main__":
    main(*sys.argv[1:])
