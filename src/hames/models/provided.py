"""One attempt at a reply from an extension's provider. See docs/reference/extension-api.md."""

import asyncio
import contextlib
import inspect
import math
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, get_args

from msgspec import convert, to_builtins
from msgspec.structs import asdict, replace

from hames.base.waiting import in_daemon_thread, settled
from hames.config import Settings
from hames.config.log import describe
from hames.models.adapter import encode, length_of, new_call_id
from hames.models.attempt import CUT_WAIT
from hames.models.endpoint import Endpoint
from hames.models.failures import ServerError, kind_of
from hames.models.types import (
    Assistant,
    Call,
    Failure,
    ModelError,
    OnDelta,
    Reply,
    Request,
    Stop,
    Usage,
)

_END = object()


class ProviderRequest(Request, frozen=True, kw_only=True):
    """What a provider function gets."""

    model: str  # the name after the slash
    settings: Settings

    @property
    def chat(self) -> list[dict[str, str]]:
        """The system prompt and the messages as `role` and `content`, with roles that alternate."""
        chat = [{"role": "system", "content": self.system}] if self.system else []
        for message in self.messages:
            role = "assistant" if isinstance(message, Assistant) else "user"
            if chat and chat[-1]["role"] == role:
                chat[-1]["content"] += f"\n\n{message.text}"
            else:
                chat.append({"role": role, "content": message.text})
        return chat


@dataclass
class ProvidedModel:
    endpoint: Endpoint
    function: Callable[[ProviderRequest], Any]
    settings: Settings
    on_waste: Callable[[Usage], None]
    _texts: list[str] = field(default_factory=list)
    _calls: list[Call] = field(default_factory=list)
    _reply: Reply = field(default=Reply(Assistant(), Usage()))

    async def stream(self, request: Request, on_delta: OnDelta) -> Reply:
        asked = ProviderRequest(
            **asdict(request), model=self.endpoint.model, settings=self.settings
        )
        try:
            await self._read(asked, on_delta)
        except BaseException:
            if self._reply.usage.tokens:
                self.on_waste(self._reply.usage)
            raise
        # A function need not make up ids, and they must be unique in a conversation.
        calls = tuple(replace(c, id=c.id or new_call_id()) for c in self._calls)
        message = replace(self._reply.message, text="".join(self._texts), calls=calls)
        usage = self._reply.usage
        if not usage.tokens:
            read = len(encode([asked.chat, request.tools]))
            written = length_of(message)
            usage = replace(usage, input_tokens=read // 4 + 1, output_tokens=written // 4 + 1)
        return Reply(message, replace(usage, cost=usage.cost or None), self._reply.stop)

    async def _read(self, request: ProviderRequest, on_delta: OnDelta) -> None:
        now = asyncio.get_running_loop().time
        setting = "first_token_timeout"
        cut_at = math.inf  # set once the rest is not wanted, as after a cell in text mode
        async with contextlib.aclosing(_parts(self.function, request)) as parts:
            while now() < cut_at:
                seconds = getattr(self.settings, setting)
                clock = asyncio.timeout_at(min(now() + seconds, cut_at))
                try:
                    async with clock:
                        if (part := await anext(parts, _END)) is _END:
                            return
                    # Text after the cut would count as context, though nobody sees it.
                    is_unwanted = cut_at < math.inf and isinstance(part, str)
                    text = "" if is_unwanted else self._take(part)
                except (Exception, SystemExit) as error:
                    if cut_at < math.inf:
                        return
                    if not clock.expired():
                        raise self._failure(error) from None
                    problem = f"sent nothing for {seconds:g} s. If it is only slow, raise {setting}"
                    raise ModelError("stalled", f"{self.endpoint.name} {problem}.") from None
                if text:
                    setting = "stall_timeout"
                    if on_delta("text", text):
                        cut_at = min(cut_at, now() + CUT_WAIT)

    def _take(self, part: object) -> str:
        """Add a part to the reply, and return its text."""
        if isinstance(part, Reply) and isinstance(part.message, Assistant):
            stop = convert(part.stop, Stop)
            message = convert(to_builtins(replace(part.message, calls=())), Assistant)
            self._reply = Reply(message, self._usage(part.usage or Usage()), stop)
            return "".join(map(self._take, (part.message.text, *part.message.calls)))
        if isinstance(part, str):
            self._texts.append(part)
            return part
        if isinstance(part, Call) and isinstance(part.arguments, str):
            self._calls.append(Call(str(part.id or ""), str(part.name), part.arguments))
        elif isinstance(part, Usage):
            self._reply = replace(self._reply, usage=self._usage(part))
        else:
            raise ModelError(
                "bad_request",
                f"it gave {part!r:.80}, which is not text, a Usage, a Reply of an Assistant, or a "
                "Call with its arguments as JSON text",
            )
        return ""

    def _usage(self, usage: Usage) -> Usage:
        counts = {key: int(n or 0) for key, n in asdict(usage).items() if key != "cost"}
        return Usage(**counts, cost=float(usage.cost) if usage.cost else None)

    def _failure(self, error: BaseException) -> ModelError:
        message = f"{self.endpoint.name} failed: {describe(error).rstrip('.')}."
        if isinstance(error, ModelError) and error.kind in get_args(Failure):
            wait, window = error.retry_after, error.window
            return ModelError(error.kind, message, retry_after=wait, window=window)
        return ModelError(_kind(error), message)


def _kind(error: BaseException) -> Failure:
    """Classify what HTTP libraries and SDKs raise. Any other error is not tried again."""
    holder = getattr(error, "response", error)
    status = getattr(holder, "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int) and status >= 400:
        return kind_of(ServerError(str(error), status))
    cause: BaseException | None = error
    for _ in range(10):
        if isinstance(cause, ConnectionError | TimeoutError):
            return "transient"
        cause = cause and (cause.__cause__ or cause.__context__)
    return "bad_request"


async def _parts(
    function: Callable[[ProviderRequest], Any], request: ProviderRequest
) -> AsyncGenerator[object]:
    """Yield what the function returns or yields, be it plain or async."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        result = function(request)
    else:
        result = await in_daemon_thread(function, request)
    result = await settled(result)
    if isinstance(result, AsyncIterable):
        try:
            async for part in result:
                yield part
                await asyncio.sleep(0)  # one that never waits would keep a stop from being seen
        finally:
            if inspect.isasyncgen(result):
                await result.aclose()
    elif isinstance(result, str | bytes | dict) or not isinstance(result, Iterable):
        yield result
    else:
        parts = iter(result)
        while (part := await in_daemon_thread(next, parts, _END)) is not _END:
            yield part
