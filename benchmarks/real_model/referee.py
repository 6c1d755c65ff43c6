"""A proxy on loopback that gives every harness the same sampling and limits, and counts tokens."""

import contextlib
import http.client
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

RULES = {"temperature": 0, "seed": 0, "reply_tokens": 400, "requests": 10, "tokens": 40_000}
_OVERRULED = ("max_completion_tokens", "top_p", "top_k", "min_p")
_OVERRULED += ("frequency_penalty", "presence_penalty", "repeat_penalty")


@dataclass
class Exchange:
    request: dict
    status: int = 0
    reply: str = ""  # text and calls
    read: int = 0
    written: int = 0
    is_estimate: bool = False

    def take(self, event):
        """One event of a stream, or a whole response."""
        for choice in event.get("choices") or ():
            part = choice.get("delta") or choice.get("message") or {}
            self.reply += (part.get("reasoning_content") or "") + (part.get("content") or "")
            for call in part.get("tool_calls") or ():
                self.reply += "".join(filter(None, call.get("function", {}).values()))
        if usage := event.get("usage"):
            self.read, self.written = usage["prompt_tokens"], usage["completion_tokens"]
        elif timings := event.get("timings"):
            self.read = timings["prompt_n"] + timings.get("cache_n", 0)
            self.written = timings["predicted_n"]
        if error := event.get("error"):
            self.reply += json.dumps(error)

    def count(self, response):
        is_stream = response.lstrip().startswith((b"data:", b":"))
        for line in response.splitlines() if is_stream else [response]:
            with contextlib.suppress(ValueError):
                self.take(json.loads(line.removeprefix(b"data:")))
        if self.status == 200 and not self.read:
            self.read, self.written = len(json.dumps(self.request)) // 4, len(self.reply) // 4
            self.is_estimate = True


@dataclass
class Tally:
    """One trial's traffic."""

    exchanges: list[Exchange] = field(default_factory=list)
    in_flight: int = 0
    last_active: float = field(default_factory=time.monotonic)
    is_over_limit: bool = False
    outage: str = ""

    @property
    def tokens(self):
        return sum(each.read + each.written for each in self.exchanges)


class Referee(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.tally = urlsplit(upstream.rstrip("/")), Tally()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.turn = threading.Lock()  # a request is counted before the next is admitted
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def connect(self, method, path, body=None):
        connection = http.client.HTTPConnection(self.upstream.netloc)
        headers = {"content-type": "application/json", "connection": "close"}
        connection.request(method, self.upstream.path + path.removeprefix("/v1"), body, headers)
        return connection.getresponse()

    def served(self):
        """What the server says of its model, without the path of its file."""
        with self.connect("GET", "/v1/models") as response:
            row = json.load(response)["data"][0]
        return {"id": row["id"].rpartition("/")[2]} | row.get("meta", {})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._relay(self.server.tally, None)

    def do_POST(self):
        tally, body = self.server.tally, self.rfile.read(int(self.headers["content-length"]))
        with self.server.turn:
            if len(tally.exchanges) >= RULES["requests"] or tally.tokens >= RULES["tokens"]:
                tally.is_over_limit = True
                self.send_error(400, "The trial has reached its limit")
                return
            tally.exchanges.append(exchange := Exchange(_by_the_rules(json.loads(body))))
            tally.in_flight += 1
            try:
                exchange.status, response = self._relay(tally, json.dumps(exchange.request))
                exchange.count(response)
            finally:
                tally.in_flight, tally.last_active = tally.in_flight - 1, time.monotonic()

    def _relay(self, tally, body):
        """If the harness hangs up, so does this, and the server stops writing."""
        status, seen = 0, b""
        try:
            with self.server.connect(self.command, self.path, body) as response:
                status, kind = response.status, response.getheader("content-type")
                if status == 503:
                    raise OSError("it is not ready")
                data = f"HTTP/1.0 {status} Relayed\r\ncontent-type: {kind}\r\n\r\n".encode()
                while self._deliver(data) and (data := response.read1()):
                    seen += data
        except (OSError, http.client.HTTPException) as error:
            tally.outage = f"The model's server failed: {error!r}"
        return status, seen

    def _deliver(self, data):
        with contextlib.suppress(OSError):
            return self.wfile.write(data)
        return 0

    def log_message(self, *_):
        pass


def _by_the_rules(request):
    request = {key: value for key, value in request.items() if key not in _OVERRULED}
    request |= {"temperature": RULES["temperature"], "seed": RULES["seed"]}
    request["max_tokens"] = RULES["reply_tokens"]
    if request.get("stream"):
        # With the second, llama.cpp counts in every event, so a reply that is cut off counts too.
        request |= {"stream_options": {"include_usage": True}, "timings_per_token": True}
    return request
