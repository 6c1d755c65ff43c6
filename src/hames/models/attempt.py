"""One attempt at a reply over HTTP: send the request, read the stream, watch the clock."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from hames.config import Settings
from hames.models.adapter import Adapter, Body, length_of
from hames.models.connections import Connections
from hames.models.failures import ServerError, refusal_reason
from hames.models.inline_reasoning import split_reasoning
from hames.models.pacer import Pacer
from hames.models.reader import Reader
from hames.models.sampling import Sampling, sampling_for
from hames.models.types import ModelError, OnDelta, Reply, Request, Usage
from hames.version import __version__

_ERROR_LIMIT = 64_000
# How long a complete reply waits for its usage, and then for the end of its response.
_USAGE_WAIT, _END_WAIT = 5.0, 0.25
CUT_WAIT = 0.1  # for a reply that we cut short, in case its usage follows at once
_SLACK = 1.02


class Adjusted(Exception):
    """An optional part of the request is left out from now on. The message, if any, says so."""


def raise_new_notices(sampling: Sampling, shown_notices: set[str]) -> None:
    """Raise Adjusted if a setting is left out and the user has not been told."""
    if new := [notice for notice in sampling.left_out.values() if notice not in shown_notices]:
        shown_notices.update(new)
        raise Adjusted(" ".join(new))


class HttpModel(msgspec.Struct):
    adapter: Adapter
    connections: Connections
    pacer: Pacer
    settings: Settings
    on_waste: Callable[[Usage], None]
    shown_notices: set[str]

    async def stream(self, request: Request, on_delta: OnDelta) -> Reply:
        adapter, endpoint = self.adapter, self.adapter.endpoint
        sampling = sampling_for(self.settings, endpoint, request.thinking)
        raise_new_notices(sampling, self.shown_notices)
        body = adapter.body(request, self.settings.max_output_tokens, sampling)
        reader = adapter.reader()
        try:
            await self._exchange(request, body, reader, on_delta)
            reply = reader.reply()
        except BaseException as error:
            if reader.usage and reader.usage.tokens:
                self.on_waste(reader.usage)
            if isinstance(error, ServerError):
                raise self._failure(error, body, sampling, reader) from None
            raise
        message = adapter.adopt(reply.message, body)
        usage, stop = reply.usage, reply.stop
        if not usage.tokens or (reader.cut and usage.output_tokens < 2):
            written = length_of(message) + len(message.reasoning)
            read = usage.input_tokens or body.tokens
            usage = replace(usage, input_tokens=read, output_tokens=written // 4 + 1)
        elif stop == "end" and usage.output_tokens == body.sent.cap:
            # Over Responses, llama.cpp calls a reply that ran into the cap complete.
            message = replace(message, calls=())
            stop = "length"
        reason = refusal_reason(*reader.refusal, endpoint) if stop == "refusal" else ""
        reply = Reply(message, usage, stop, reason=reason, version=reader.version)
        return split_reasoning(reply, endpoint.model)

    def _failure(
        self, error: ServerError, body: Body, sampling: Sampling, reader: Reader
    ) -> ModelError | Adjusted:
        adapter = self.adapter
        failure = adapter.explain(error)
        if failure.kind == "bad_request" and (name := _rejected_field(error, sampling)):
            return ModelError(failure.kind, f"{failure} Check extra_body.{name}.")
        lesson = None if reader.progress else adapter.quirks.learn(error, body.sent, len(body.data))
        if lesson is None:
            return failure
        return Adjusted(lesson and f"{adapter.endpoint.name} {lesson}.")

    async def _exchange(
        self, request: Request, body: Body, reader: Reader, on_delta: OnDelta
    ) -> None:
        url = self.adapter.endpoint.url(self.adapter.path)
        try:
            async with (
                asyncio.timeout(self.settings.first_token_timeout) as clock,
                self.connections.post(url, self._headers(request), body.data) as response,
            ):
                if not 200 <= response.status < 300:
                    error_body = await response.read(_ERROR_LIMIT)
                    raise ServerError(error_body, response.status, response.headers)
                await self._read(response.chunks, reader, clock, on_delta)
        except TimeoutError:
            if reader.stop is None and reader.cut:
                reader.stop = "end"
            elif reader.stop is None:
                raise self._stalled(reader) from None
        except ModelError:
            if reader.stop is None:  # else the reply is whole, whatever came after it
                raise

    async def _read(
        self, chunks: AsyncIterator[bytes], reader: Reader, clock: asyncio.Timeout, show: OnDelta
    ) -> None:
        now = asyncio.get_running_loop().time
        state = _state(reader)
        async for chunk in chunks:
            for kind, text in reader.feed(chunk):
                if show(kind, text) and not reader.cut:
                    reader.cut = True
                    clock.reschedule(now() + CUT_WAIT)
            if not reader.cut and state != (state := _state(reader)) and not clock.expired():
                # Moving a timer costs as much as reading an event, so it is given some slack.
                wait = self._time_limit(reader)
                start = now()
                if not start + wait <= (clock.when() or 0) <= start + wait * _SLACK:
                    clock.reschedule(start + wait * _SLACK)
            await self.pacer.pace()

    def _time_limit(self, reader: Reader) -> float:
        if reader.ended:
            return _END_WAIT
        if reader.stop:
            return min(_USAGE_WAIT, self.settings.stall_timeout)
        if reader.thinking or not reader.progress:
            return self.settings.first_token_timeout
        return self.settings.stall_timeout

    def _stalled(self, reader: Reader) -> ModelError:
        name = self.adapter.endpoint.name
        wait = self._time_limit(reader)
        if reader.thinking or not reader.progress:
            problem = f"sent no token in {wait:g} s"
            setting = "first_token_timeout"
        else:
            problem = f"stalled for {wait:g} s in mid-reply"
            setting = "stall_timeout"
        return ModelError("stalled", f"{name} {problem}. If it is only slow, raise {setting}.")

    def _headers(self, request: Request) -> dict[str, str]:
        return {
            "content-type": "application/json",
            "accept": "text/event-stream",
            "user-agent": f"hames/{__version__}",
            **self.adapter.headers(),
            **dict(self.adapter.endpoint.headers),
            **labels(request),
        }


def labels(request: Request) -> dict[str, str]:
    """Return the headers that tell a gateway who asks and why, and tie its log to the journal."""
    return {
        "X-Hames-Session": quote(request.session, safe="/:@", errors="replace"),
        "X-Hames-Purpose": request.purpose,
        **({"X-ACP-Model-Request-ID": request.id} if request.id else {}),
    }


def _rejected_field(error: ServerError, sampling: Sampling) -> str | None:
    """Return the `extra_body` field that a refusal names. The user's fields are never dropped."""
    words = set(re.findall(r"[\w-]+", error.text))
    return next((name for name in sampling.extra_body if name.lower() in words), None)


def _state(reader: Reader) -> tuple[int, bool, bool, bool]:
    """Return the reader's progress. The stall timer restarts only when this changes."""
    return reader.progress, reader.thinking, reader.stop is not None, reader.ended
