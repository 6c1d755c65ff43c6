"""A scripted model server on loopback that speaks all three protocols and is as strict as they.

    with Server([cell("print(6 * 7)"), "It is 42."]) as server:
        ...  # use server.url as the base URL
    assert "42" in server.requests[1].last

A list is consumed in order by requests of purpose "turn"; other purposes get `side(seen)`, or
"summary". A callable, which may be async, answers every request. It runs in the server's thread,
so it must not block; what it raises is raised again when the `with` block ends.
"""

import asyncio
import inspect
import itertools
import json
import os
import resource
import socket
import threading
from collections import deque

from support.server_rules import overflow, refusal, sign
from support.server_seen import Seen
from support.server_steps import (
    CHAT,
    COUNTS,
    MESSAGES,
    PROTOCOLS,
    RESPONSES,
    Step,
    as_step,
    call,
    cell,
    cut,
    drip,
    error_body,
    events,
    fail,
    hang_up,
    raw,
    say,
    stall,
)

__all__ = [
    "CHAT",
    "MESSAGES",
    "PROTOCOLS",
    "RESPONSES",
    "Seen",
    "Server",
    "Step",
    "call",
    "cell",
    "cut",
    "drip",
    "fail",
    "hang_up",
    "raw",
    "say",
    "stall",
]

_PATHS = {"/v1/chat/completions": CHAT, "/v1/responses": RESPONSES, "/v1/messages": MESSAGES}
_PING = b'event: ping\ndata: {"type": "ping"}\n\n'


class Totals(dict):
    """Token counts, by key or by attribute."""

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @property
    def tokens(self):
        return self["input_tokens"] + self["output_tokens"]


class Server:
    """`window` is in tokens of four bytes. `bind` ties thinking to the messages before it.

    `record=False` keeps no requests, for long benchmarks. `tls` is an SSL context to serve with.
    `models` are the rows of `GET /models`.
    """

    def __init__(
        self,
        script=(),
        strict=True,
        window=None,
        max_bytes=None,
        signature="a",
        *,
        side=None,
        bind=False,
        max_image=5 * 1024 * 1024,
        record=True,
        tls=None,
        models=None,
    ):
        self.script = script if callable(script) else deque(script)  # a test may add steps
        self.side = side or (lambda seen: "summary")
        self.strict, self.window, self.max_bytes = strict, window, max_bytes
        self.signature, self.bind, self.max_image = signature, bind, max_image
        self.record, self.tls, self.models = record, tls, models
        self.requests, self.refusals = [], []
        self.usage = Totals.fromkeys(COUNTS, 0)
        self.count = self.active = self.peak = self.connections = 0
        self._errors = []
        tag = os.urandom(3).hex()
        self._ids = (f"call_{tag}{number:05}" for number in itertools.count(1))

    def __enter__(self):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 8192 and (hard < 0 or hard > soft):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (8192 if hard < 0 else min(8192, hard), hard)
            )
        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port = listener.getsockname()[1]
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}/v1"
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(10)
        if self._errors:
            raise self._errors[0]

    def _run(self, listener):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener):
        server = await asyncio.start_server(
            self._connection, sock=listener, backlog=4096, limit=1 << 22, ssl=self.tls
        )
        await self._stop.wait()
        server.close()

    async def _connection(self, reader, writer):
        self.connections += 1
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while await self._exchange(reader, writer):
                pass
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    async def _exchange(self, reader, writer):
        """Answer one request. True if the connection can take another."""
        first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
        pairs = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in pairs}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        target = first.split()[1]
        path = target.partition("?")[0]
        protocol = next((name for end, name in _PATHS.items() if path.endswith(end)), None)
        if path.endswith("/models") and self.models:
            listed = raw(json.dumps({"data": self.models}).encode())
            return await self._send(reader, writer, listed, None)
        if not protocol:
            return await self._send(reader, writer, raw(b"404 page not found", 404), None)
        seen = Seen(protocol, headers, body)
        seen.target = target
        if self.record:
            self.requests.append(seen)
        self.count += 1
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            step = await self._choose(seen)
            if step.delay:
                await asyncio.sleep(step.delay)
            return step.ending != "hang_up" and await self._send(reader, writer, step, seen)
        finally:
            self.active -= 1

    async def _choose(self, seen):
        if self.max_bytes and len(seen.raw) > self.max_bytes:
            return fail(413, "Request exceeds the maximum size", code="request_too_large")
        if self.strict and (reason := refusal(self, seen)):
            self.refusals.append(reason)
            return fail(400, reason)
        if self.window and seen.tokens > self.window:
            return overflow(seen.protocol, seen.tokens, self.window)
        try:
            if callable(self.script):
                step = self.script
            elif seen.purpose != "turn":
                step = self.side
            else:
                step = self.script.popleft() if self.script else fail(400, "The script has ended.")
            step = step(seen) if callable(step) else step
            step = as_step(await step if inspect.isawaitable(step) else step)
            assert isinstance(step, Step), f"a script must give a step, not {step!r}"
        except Exception as error:
            self._errors.append(error)
            return fail(400, f"The script raised {error!r}")
        return step

    def _usage(self, step, seen):
        if step.usage is False:
            return None
        written = len(step.text) + len(step.reasoning) + sum(len(call[1]) for call in step.calls)
        read = seen.tokens if self.strict else len(seen.raw) // 4
        usage = dict(zip(COUNTS, (read, written // 4 + 1, 0, 0), strict=True))
        if isinstance(step.usage, dict):
            return usage | step.usage
        return {key: getattr(step.usage, key) for key in COUNTS} if step.usage else usage

    async def _send(self, reader, writer, step, seen):
        parts, usage, whole = step.parts, None, step.ending == "whole"
        if parts is None and step.status != 200:
            parts = [error_body(seen.protocol, step)]
        elif parts is None:
            usage = self._usage(step, seen)
            signature = sign(self, seen, step.reasoning) if step.reasoning else ""
            parts, middle = events(seen.protocol, step, self._ids, signature, usage)
            parts = parts if whole else parts[:middle]
            parts = parts if step.interval else [b"".join(parts)]
        kind = "text/event-stream" if step.status == 200 else "application/json"
        headers = {"content-type": kind, "transfer-encoding": "chunked"}
        headers |= {name.lower(): value for name, value in step.headers.items()}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        pending = f"HTTP/1.1 {step.status} Scripted\r\n{lines}\r\n".encode()
        if usage and seen.protocol == MESSAGES:  # it reports input before the first token
            self._charge(usage | {"output_tokens": 0})
            usage = {"output_tokens": usage["output_tokens"]}
        for part in parts[:-1]:
            writer.write(pending + _chunk(part))
            pending = b""
            await writer.drain()
            await asyncio.sleep(step.interval or 0.001)
        if usage and whole:
            self._charge(usage)
        writer.write(pending + b"".join(map(_chunk, parts[-1:])) + (b"0\r\n\r\n" if whole else b""))
        await writer.drain()
        while step.ending in ("stall", "keepalive") and not reader.at_eof():
            if step.ending == "keepalive":
                writer.write(_chunk(_PING if seen.protocol == MESSAGES else b": keep-alive\n\n"))
            await writer.drain()
            await asyncio.sleep(0.02)
        return whole

    def _charge(self, usage):
        for key in COUNTS:
            self.usage[key] += usage.get(key, 0)


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)
