"""`hames doctor --live`: make a few cheap calls to the configured models, and say what works.

The requests are built as a session's are. No code that a model writes here is run.
"""

import asyncio
import os
import random
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from hames.agent.prompt_style import style_for
from hames.agent.tools import tools_for
from hames.config import HamesError, Home, Settings, load_settings, working_folder
from hames.models import (
    Endpoint,
    Garbled,
    Message,
    ModelError,
    Models,
    NoTools,
    Reply,
    Request,
    ToolResult,
    Usage,
    User,
)
from hames.models.endpoint import UnknownProvider
from hames.models.failures import printable
from hames.models.variables import shown_address
from hames.ui.flags import add_settings, settings_of
from hames.ui.terminal import Parser, warn
from hames.wire.text import one_line

Finding = tuple[str, Literal["ok", "note", "problem"], str]

_ROLE = "This is a test of the connection. Do as each message says, as briefly as you can."
_CALL = "Run the code `print(secret)` now. Then reply with the number that it printed."
# No provider caches fewer tokens than 1,024, and some need 4,096. This makes about 5,000.
_FILLER = "".join(f"Ignore line {n}: it only makes this text long.\n" for n in range(420))
_CACHE_DELAY = 2.0  # seconds; some caches fill after the reply has ended
_LONGEST_REPLY = 20_000  # characters, reasoning included
_LONGEST_SILENCE = 120.0  # seconds


def parse_flags(argv: list[str]) -> tuple[Path, dict[str, Any]]:
    """Read a run's flags. Return the working folder, and the settings that they give."""
    parser = Parser(prog="hames doctor --live")
    add_settings(parser)
    args = parser.parse_args(argv)
    return working_folder(args.cwd or "."), settings_of(args)


def check_live(home: Home, cwd: Path, flags: dict[str, Any]) -> list[Finding]:
    async def collect() -> list[Finding]:
        return [finding async for finding in _check(home, cwd, flags)]

    return asyncio.run(collect())


async def _check(home: Home, cwd: Path, flags: dict[str, Any]) -> AsyncIterator[Finding]:
    try:
        settings, _ = load_settings(home, cwd, flags)
        models = _models(home, cwd, settings)
        endpoint = models.resolve(settings)
    except HamesError as error:
        yield "Live model", "problem", one_line(str(error), 1000)
        return
    others = {"fallback_model": settings.fallback_model, "side_model": settings.side_model}
    # Each model answers for itself, and an outage is reported, not waited out.
    settings = replace(
        settings,
        fallback_model=None,
        retries=min(settings.retries, 1),
        max_retry_wait=min(settings.max_retry_wait, 10),
    )
    if settings.first_token_timeout == Settings().first_token_timeout:
        settings = replace(settings, first_token_timeout=_LONGEST_SILENCE)
    async with aclosing(models):
        calls = _Calls(models, settings)
        yield "Live model", "ok", _describe(endpoint)
        async for finding in _check_conversation(calls, endpoint):
            yield finding
        for setting, name in others.items():
            if name:
                yield await _check_other(calls, setting, name)
    for notice in calls.notices:
        yield "Adjusted", "note", notice
    yield _cost(calls)


def _models(home: Home, cwd: Path, settings: Settings) -> Models:
    """Load the user's extensions only if one of the models needs them."""
    models = Models(home, os.environ, lambda text: warn(text) if text else None)
    for name in (settings.model, settings.fallback_model, settings.side_model):
        try:
            models.resolve(settings, name)
        except UnknownProvider:
            from hames.lab import user

            return user.User(home, cwd, os.environ).models(settings)
        except HamesError:
            continue  # its own check reports it
    return models


class _Calls:
    def __init__(self, models: Models, settings: Settings) -> None:
        self.models, self.settings = models, settings
        self.notices: list[str] = []
        self.usage = Usage()
        self.count = 0
        self.first_token: float | None = None  # seconds into the last attempt
        self._began = 0.0
        self._written = 0

    async def ask(self, endpoint: Endpoint, request: Request) -> Reply:
        reply = await self.models.call(self.settings, endpoint, request, self)
        self.usage += reply.usage
        if reply.flaw:
            raise HamesError(f"The reply {reply.flaw}.")
        return reply

    def admit(self) -> None:
        self.count += 1
        self.first_token = None
        self._began = time.monotonic()
        self._written = 0

    def delta(self, kind: str, text: str) -> None:
        if self.first_token is None:
            self.first_token = time.monotonic() - self._began
        self._written += len(text)
        if self._written > _LONGEST_REPLY:
            raise HamesError(f"hames stopped the reply after {_LONGEST_REPLY:,} characters.")

    def retrying(self, error: ModelError, wait: float) -> None:
        self.notices.append(f"Tried again after this: {error}")

    def notice(self, text: str) -> None:
        self.notices.append(text)

    def wasted(self, model: str, usage: Usage) -> None:
        self.usage += usage


async def _check_conversation(calls: _Calls, endpoint: Endpoint) -> AsyncIterator[Finding]:
    """Check a tool call, the turn after it, and the cache. A failure ends the conversation."""
    check = "Tool call"
    try:
        facts = await calls.models.describe(calls.settings, endpoint)
        yield "Window", "ok", f"hames takes it to be {facts.context_window:,} tokens"
        # On the user's own machine a long prompt is slow, and a cache saves no money.
        is_padded = endpoint.provider not in ("local", "ollama") and facts.context_window > 16_000
        request = _first_request(calls, endpoint, facts.context_window, is_padded)
        used, reply = await _ask_for_call(calls, endpoint, request)
        if not reply.message.calls:
            yield check, "problem", f"none came. It replied: {_quote(reply, endpoint)}"
            return
        speed = f"; first token in {calls.first_token:.1f} s" if calls.first_token else ""
        if used.as_text == request.as_text:
            yield check, "ok", ("as a fenced block" if used.as_text else "native") + speed
        else:
            yield check, "note", f"only as a fenced block, so set tool_mode to text{speed}"

        check = "Second turn"
        secret = str(random.randrange(100_000, 1_000_000))
        results = [ToolResult(call.id, secret) for call in reply.message.calls]
        used, reply = await _go_on(calls, endpoint, used, reply, *results)
        if secret not in reply.message.text.replace(",", ""):
            said = _quote(reply, endpoint)
            yield check, "problem", f"the tool's result was {secret}, but it replied: {said}"
            return
        yield check, "ok", "it read the tool's result"

        check = "Cache"
        if is_padded and not (reply.usage.cache_read_tokens or reply.message.calls):
            await asyncio.sleep(_CACHE_DELAY)
            _, reply = await _go_on(calls, endpoint, used, reply, User("Reply with OK."))
        yield _cache(reply.usage, is_padded)
    except HamesError as error:
        yield check, "problem", str(error)


def _first_request(calls: _Calls, endpoint: Endpoint, window: int, is_padded: bool) -> Request:
    settings = calls.settings
    style = style_for(settings, calls.models.parameters(endpoint), endpoint.takes_tools)
    system = f"{_FILLER}\n{_ROLE}" if is_padded else _ROLE
    return Request(
        session=f"doctor-{os.urandom(4).hex()}",
        purpose="turn",
        system=system,
        messages=[User(_CALL)],
        tools=tools_for(replace(settings, tools="ipython")),
        thinking=settings.thinking,
        room=max(window - len(system) // 3 - 500, 256),
        as_text=style.as_text,
    )


async def _ask_for_call(
    calls: _Calls, endpoint: Endpoint, request: Request
) -> tuple[Request, Reply]:
    """Ask for a call. If a native one fails, try a fenced block, as a session would."""
    may_switch = calls.settings.tool_mode == "auto" and not request.as_text
    try:
        reply = await calls.ask(endpoint, request)
        if reply.message.calls or not may_switch:
            return request, reply
    except (NoTools, Garbled):
        if not may_switch:
            raise
    request = replace(request, as_text=True)
    return request, await calls.ask(endpoint, request)


async def _go_on(
    calls: _Calls, endpoint: Endpoint, last: Request, reply: Reply, *more: Message
) -> tuple[Request, Reply]:
    request = replace(last, messages=[*last.messages, reply.message, *more])
    return request, await calls.ask(endpoint, request)


async def _check_other(calls: _Calls, setting: str, name: str) -> Finding:
    request = Request(session="doctor", purpose="llm", messages=[User("Reply with OK.")])
    try:
        endpoint = calls.models.resolve(calls.settings, name)
        await calls.ask(endpoint, request)
    except HamesError as error:
        return setting, "problem", str(error)
    return setting, "ok", _describe(endpoint)


def _describe(endpoint: Endpoint) -> str:
    parts = [endpoint.name]
    if endpoint.base_url:
        source = f" (from {endpoint.address_variable})" if endpoint.address_variable else ""
        parts.append(f"{endpoint.protocol} at {shown_address(endpoint.base_url)}{source}")
    if endpoint.key or endpoint.signs_in:
        parts.append(f"key from {endpoint.key_source}")
    return ", ".join(parts)


def _quote(reply: Reply, endpoint: Endpoint) -> str:
    return repr(one_line(printable(reply.message.text, endpoint), 200))


def _cache(usage: Usage, is_padded: bool) -> Finding:
    if hits := usage.cache_read_tokens:
        return "Cache", "ok", f"{hits:,} of {usage.input_tokens:,} input tokens were hits"
    if not is_padded:
        return "Cache", "note", "not tried, as the model is local or its window is small"
    return "Cache", "note", "no hit was reported, so each turn may pay for the whole history"


def _cost(calls: _Calls) -> Finding:
    usage = calls.usage
    spent = f"requests: {calls.count}, tokens: {usage.tokens:,}"
    if usage.cost is None:
        return "Cost", "note", f"{spent}. A price is unknown; --max-cost needs it in `prices`"
    return "Cost", "ok", f"{spent}, ${usage.cost:.4f}"
