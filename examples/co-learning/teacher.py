"""A scripted teacher: a Chat Completions server that replays each task's model-written cell.

It knows no answer. It repeats what the cell printed, so a wrong cell fails its grader.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tasks import Row


def reply(messages: list[Row], rows: list[Row]) -> str:
    asked = "\n".join(each["content"] for each in messages if each["role"] == "user")
    row = max((row for row in rows if row["prompt"] in asked), key=lambda row: len(row["prompt"]))
    if not (outputs := re.findall(r"<output>\n(.*?)\n</output>", asked, re.S)):
        return f"```python\n{row['teacher_cell']}\n```"
    return "The file is changed." if row["group"] == "edit" else f"The answer is {outputs[-1]}."


@contextmanager
def serving(rows: list[Row]) -> Iterator[str]:
    """Serve on loopback, and yield the base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            delta = {"role": "assistant", "content": reply(request["messages"], rows)}
            chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
