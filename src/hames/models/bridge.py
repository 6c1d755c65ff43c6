"""Providers that speak none of our three protocols, reached through pydantic-ai (an extra).

Only its model layer is used: one streamed request for each attempt. Retries, clocks and prices
stay ours. This module takes seconds to import, so `Models` imports it in a thread.
"""

import asyncio
import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, cast

import msgspec
from pydantic_ai import exceptions as x
from pydantic_ai import messages as m
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model as Library
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from hames.config import Settings
from hames.models.adapter import (
    arguments_of,
    length_of,
    new_call_id,
    non_empty,
    origin_of,
    with_text,
)
from hames.models.attempt import labels, raise_new_notices
from hames.models.endpoint import Endpoint
from hames.models.failures import ServerError, explain, printable, refusal_reason
from hames.models.sampling import sampling_for
from hames.models.types import (
    Assistant,
    Call,
    DetailedUsage,
    Failure,
    Image,
    Message,
    ModelError,
    OnDelta,
    Reply,
    Request,
    Stop,
    ToolResult,
    Usage,
    User,
)
from hames.wire.text import encodable, one_line

_STOPS: dict[str, Stop] = {"stop": "end", "tool_call": "end", "length": "length"}
_STOPS |= {"content_filter": "refusal"}
# The library knows each provider's own error codes. Ours then add the cause and the remedy.
_KINDS: dict[type[Exception], Failure] = {
    x.ModelContextWindowExceededError: "overflow",
    x.ModelQuotaExceededError: "quota",
    x.ModelRateLimitError: "rate_limit",
    x.ModelAuthenticationError: "auth",
    x.ModelNotFoundError: "unknown_model",
}
_MARKS = ("id", "provider_name", "provider_details")
# The library drops a setting in silence where these of its classes have no field for it.
_LACKING = {
    "AnthropicModel": ("seed",),
    "BedrockConverseModel": ("seed", "extra_body"),
    "OpenAIResponsesModel": ("seed",),
    **dict.fromkeys(("GoogleModel", "MistralModel", "CohereModel", "XaiModel"), ("extra_body",)),
}


@dataclass
class BridgedModel:
    library: Library
    endpoint: Endpoint
    settings: Settings
    on_waste: Callable[[Usage], None]
    shown_notices: set[str]

    async def stream(self, request: Request, on_delta: OnDelta) -> Reply:
        tools = [
            ToolDefinition(
                name=t.name, description=t.description, parameters_json_schema=t.parameters
            )
            for t in request.tools
        ]
        opening = model_request_stream(
            self.library,
            self._history(request),
            model_settings=self._options(request),
            model_request_parameters=ModelRequestParameters(function_tools=tools),
            instrument=False,
        )
        stream: StreamedResponse | None = None
        timeout_setting = "first_token_timeout"
        try:
            async with (
                asyncio.timeout(self.settings.first_token_timeout) as clock,
                opening as stream,
            ):
                async for event in stream:
                    kind, text = _delta(event)
                    if text:
                        on_delta(kind, encodable(text))
                    # Models think in silence, and Gemini holds a call back until it is whole.
                    quick = kind == "code" or (kind == "text" and not request.tools)
                    timeout_setting = "stall_timeout" if quick else "first_token_timeout"
                    now = asyncio.get_running_loop().time()
                    clock.reschedule(now + getattr(self.settings, timeout_setting))
                response = stream.get()
            return self._reply(response, request)
        except BaseException as error:
            if stream and (spent := _usage(stream.usage)).tokens:
                self.on_waste(spent)
            if isinstance(error, ModelError) or not isinstance(error, Exception):
                raise
            raise self._failure(error, timeout_setting) from None

    def _options(self, request: Request) -> ModelSettings:
        options = ModelSettings(
            extra_headers=dict(self.endpoint.headers) | labels(request),
            cache=request.purpose == "turn",
            framing_announcement="never",  # it would change the start of a conversation midway
        )
        if self.endpoint.provider != "bedrock":  # whose client has these, and warns of them here
            options["max_retries"] = 0
            options["timeout"] = self.settings.first_token_timeout + self.settings.stall_timeout
        if request.thinking:
            options["thinking"] = False if request.thinking == "off" else request.thinking
        if cap := self.settings.max_output_tokens:
            options["max_tokens"] = min(cap, request.room or cap)
        kinds = type(self.library).__mro__
        lacking = [name for kind in kinds for name in _LACKING.get(kind.__name__, ())]
        sampling = sampling_for(self.settings, self.endpoint, request.thinking, lacking)
        raise_new_notices(sampling, self.shown_notices)
        if sampling.extra_body:
            options["extra_body"] = dict(sampling.extra_body)
        return cast(ModelSettings, options | sampling.values)

    def _history(self, request: Request) -> list[m.ModelMessage]:
        history: list[m.ModelMessage] = []
        asked: list[m.ModelRequestPart] = []
        names: dict[str, str] = {}
        for message in _joined(request.messages):
            if isinstance(message, Assistant):
                history += [m.ModelRequest(asked or [m.UserPromptPart(non_empty(""))])]
                history += [self._response(message)]
                asked = []
                names = {call.id: call.name for call in message.calls}
            else:
                asked.append(_request_part(message, names))
        return [*history, m.ModelRequest(asked, instructions=request.system or None)]

    def _response(self, message: Assistant) -> m.ModelResponse:
        """Convert a past reply.

        Reasoning and signatures go back only to the endpoint that made them.
        """
        own = message.origin == origin_of(self.endpoint)
        slots: Sequence[dict[str, Any]] = message.replay if own else ()
        slots = slots or [{"part": "text", "length": 0}, *({"part": "call"} for _ in message.calls)]
        texts = iter(with_text(message, [slot for slot in slots if slot["part"] == "text"]))
        calls = iter(message.calls)
        parts = list[m.ModelResponsePart]()
        for slot in slots:
            marks = {key: slot[key] for key in _MARKS if key in slot}
            if slot["part"] == "thinking":
                parts.append(m.ThinkingPart(slot["text"], signature=slot["signature"], **marks))
            elif slot["part"] == "text" and ((text := next(texts)).strip() or marks):
                parts.append(m.TextPart(text, **marks))
            elif slot["part"] == "call" and (call := next(calls, None)):
                parts.append(m.ToolCallPart(call.name, arguments_of(call), call.id, **marks))
        if all(isinstance(part, m.ThinkingPart) for part in parts):
            parts.append(m.TextPart(non_empty("")))
        return m.ModelResponse(parts, provider_name=self.library.system if own else None)

    def _reply(self, response: m.ModelResponse, request: Request) -> Reply:
        if (stop := _STOPS.get(response.finish_reason or "")) is None:
            why = (response.provider_details or {}).get("finish_reason") or "its stream was cut"
            raise ModelError("transient", f"{self.endpoint.name} gave an incomplete reply: {why}.")
        taken = {c.id for old in request.messages if isinstance(old, Assistant) for c in old.calls}
        text = ""
        reasoning = []
        calls = list[Call]()
        slots = list[dict[str, Any]]()
        for part in response.parts:
            marks = {key: value for key in _MARKS if (value := getattr(part, key, None))}
            marks = msgspec.to_builtins(marks, enc_hook=str)
            if isinstance(part, m.ThinkingPart):
                reasoning.append(thought := encodable(part.content))
                slots.append(
                    {"part": "thinking", "text": thought, "signature": part.signature} | marks
                )
            elif isinstance(part, m.TextPart):
                text += encodable(part.content)
                slots.append({"part": "text", "length": len(part.content)} | marks)
            elif isinstance(part, m.ToolCallPart) and stop == "end":
                fresh = part.tool_call_id and part.tool_call_id not in taken
                taken.add(id := part.tool_call_id if fresh else new_call_id())
                written = part.args if isinstance(part.args, str) else part.args_as_json_str()
                calls.append(Call(id, part.tool_name, encodable(written)))
                slots.append({"part": "call"} | marks)
        thoughts = "\n\n".join(filter(None, reasoning))
        usage = _usage(response.usage)
        if not usage.tokens:  # as for any server that reports none: four bytes a token
            read = len(request.system) + sum(map(length_of, request.messages))
            wrote = length_of(Assistant(text + thoughts, calls=tuple(calls)))
            usage = Usage(read // 4, wrote // 4 + 1, cost=None)
        message = Assistant(text, thoughts, tuple(calls), origin_of(self.endpoint), tuple(slots))
        lost = response.finish_reason == "tool_call" and not calls
        details = (response.provider_details or {}) if stop == "refusal" else {}
        category = details.get("refusal_category") or details.get("finish_reason")
        reason = refusal_reason(category, details.get("refusal"), self.endpoint)
        version = response.model_name or ""
        return Reply(message, usage, "lost_call" if lost else stop, reason=reason, version=version)

    def _failure(self, error: Exception, timeout_setting: str) -> ModelError:
        name = self.endpoint.name
        if isinstance(error, TimeoutError):
            wait = getattr(self.settings, timeout_setting)
            text = f"{name} was silent for {wait:g} s. If it is only slow, raise {timeout_setting}."
            return ModelError("stalled", text)
        kind = next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), None)
        if isinstance(error, x.ModelHTTPError):
            body = error.body
            body = body.get("Error", body) if isinstance(body, dict) else body  # as boto has it
            body = {str(k).lower(): v for k, v in body.items()} if isinstance(body, dict) else body
            refusal = ServerError(body, error.status_code, error.headers or {})
            return explain(refusal, self.endpoint, kind)
        passing = isinstance(error, x.AgentRunError | OSError)
        passing &= not isinstance(error, x.ModelRequestRejectedError)
        cause = one_line(printable(str(error) or type(error).__name__, self.endpoint), 600)
        kind = kind or ("transient" if passing else "bad_request")
        return ModelError(kind, f"{name} failed: {cause.rstrip('.')}.")


def _joined(messages: Sequence[Message]) -> list[Message]:
    """Merge consecutive user messages, which many servers refuse.

    A result's images count as one.
    """
    joined: list[Message] = []
    for is_reply, group in groupby(messages, lambda message: isinstance(message, Assistant)):
        if is_reply:
            joined += group
            continue
        texts = list[str]()
        images = list[Image]()
        for message in group:
            assert not isinstance(message, Assistant)
            images += message.images
            if isinstance(message, ToolResult):
                joined.append(message)
            else:
                texts.append(message.text)
        if texts or images:
            joined.append(
                User("\n\n".join(texts) or "The images of the results above:", tuple(images))
            )
    return joined


def _request_part(message: Message, names: dict[str, str]) -> m.ModelRequestPart:
    assert not isinstance(message, Assistant)
    text = non_empty(message.text)
    if isinstance(message, ToolResult):
        return m.ToolReturnPart(names.get(message.call_id, "ipython"), text, message.call_id)
    return m.UserPromptPart([text, *map(_binary, message.images)] if message.images else text)


def _binary(image: Image) -> m.BinaryContent:
    return m.BinaryContent(base64.b64decode(image.data), media_type=image.media_type)


def _delta(event: m.ModelResponseStreamEvent) -> tuple[Any, str]:
    piece = event.part if isinstance(event, m.PartStartEvent) else getattr(event, "delta", None)
    match piece:
        case m.TextPart(content=text) | m.TextPartDelta(content_delta=text):
            return "text", text
        case m.ThinkingPart(content=thought) | m.ThinkingPartDelta(content_delta=thought):
            return "reasoning", thought or ""
        case m.ToolCallPart() | m.ToolCallPartDelta():
            return "code", ""
    return "", ""


def _usage(used: Any) -> Usage:
    counts = (used.input_tokens, used.output_tokens, used.cache_read_tokens)
    for_an_hour = getattr(used, "cache_write_1h_tokens", 0)
    return DetailedUsage(*counts, used.cache_write_tokens, None, for_an_hour)
