"""Open a sign-in page in this machine's browser, and wait for the browser to come back."""

import queue
import socketserver
import threading
import webbrowser
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl

from hames.config import HamesError
from hames.ui.commands.browser import WAITING, say

_WAIT = 600  # seconds


class Loopback(socketserver.ThreadingTCPServer):
    """A listener on a free port. It has threads because browsers open idle connections."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.state = ""
        self.callbacks = queue.Queue[str]()

    def wait_for_callback(self, url: str, state: str) -> str:
        """Return the path and query of the first request that carries `state`."""
        self.state = state
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        try:
            say(f"{WAITING}\n\n{url}\n")
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            return self.callbacks.get(timeout=_WAIT)
        except queue.Empty:
            raise HamesError("The browser did not come back. Run the command again.") from None
        finally:
            self.shutdown()

    def handle_error(self, request: object, client_address: object) -> None:
        """A connection that breaks is no reason to print a traceback."""


class _Handler(BaseHTTPRequestHandler):
    server: Loopback

    def do_GET(self) -> None:
        if ("state", self.server.state) not in parse_qsl(self.path.partition("?")[2]):
            self.send_error(404)
            return
        try:
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can close this tab and return to hames.")
        finally:
            self.server.callbacks.put(self.path)

    def log_message(self, format: str, *args: object) -> None:
        """Print nothing, as the address holds the code."""
