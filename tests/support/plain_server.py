"""A plain HTTP server on loopback, for protocols that are not a model's usual three."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def plain_server(answer, address="127.0.0.1"):
    """`answer(request)` gives a status, headers and a body. Yields its `url` and `requests`."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            status, headers, data = answer(requests[-1])
            self.send_response(status)
            for name, value in ({"content-length": len(data)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(data)

        do_GET = do_HEAD = do_POST = do_PUT = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://{address}:{server.server_port}", requests=requests)
        finally:
            server.shutdown()
