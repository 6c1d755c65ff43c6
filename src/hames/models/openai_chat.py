"""OpenAI Chat Completions, which nearly every server speaks, each with additions of its own."""

import re
from typing import Any

from hames.base.parsing import regex
from hames.models.adapter import Adapter, data_url, encode, function_of, non_empty
from hames.models.endpoint import Endpoint
from hames.models.failures import ServerError
from hames.models.quirks import SentParts
from hames.models.reader import (
    FILTERED,
    Json,
    OpenCall,
    Reader,
    count,
    hour_writes,
    join_surrogates,
    stated_cost,
    string,
)
from hames.models.thinking import always_thinking, offered_efforts, openai_efforts
from hames.models.types import (
    Assistant,
    Call,
    DetailedUsage,
    Request,
    Stop,
    ToolResult,
    Usage,
    User,
)

_STOPS: dict[str, Stop] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
    "sensitive": "refusal",
}
_THINKING_SWITCH = ("deepseek", "moonshotai", "zai")  # they take `thinking.type`
_BROKEN = ("error", "network_error", "insufficient_system_resource", "abort")
_CALLING = regex(r"tool_call|tool_use|function_call", re.I)  # MALFORMED_FUNCTION_CALL too
_GLM = regex(r"glm-(4\.[67]|[5-9](\.\d+)?)")  # those that take `tool_stream`
# Gemini's documented stand-in for the signature of a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatAdapter(Adapter):
    path = "/chat/completions"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        model = endpoint.model.lower()
        self._claude = "claude" in model
        if self._claude:
            self.valid_id = re.compile(r"[a-zA-Z0-9_-]{1,40}")
        elif re.search("mistral|devstral|codestral|magistral", model):
            self.valid_id = re.compile(r"[a-zA-Z0-9]{9}")

    def options(self, request: Request, cap: int | None, sent: SentParts) -> Json:
        options: Json = {}
        if self.quirks.use("stream_options", sent):
            options["stream_options"] = {"include_usage": True}
        if request.thinking:
            options |= self._thinking(request.thinking, sent)
        if cap := self.output_cap(request, cap, sent):
            names = ["max_tokens", "max_completion_tokens"]
            if openai_efforts(self.endpoint.model) and "gpt-oss" not in self.endpoint.model:
                names.reverse()
            name = names[0] if self.quirks.use(names[0], sent) else names[1]
            options[name] = cap
        if request.tools:
            options["tools"] = [
                {"type": "function", "function": function_of(tool)} for tool in request.tools
            ]
            if request.must_call and self.quirks.use("tool_choice", sent):
                options["tool_choice"] = "required"
            # Otherwise a long argument is held back until it is whole, which looks like a stall.
            holds_back = self.endpoint.provider == "zai" and _GLM.fullmatch(self.endpoint.model)
            if holds_back and self.quirks.use("tool_stream", sent):
                options["tool_stream"] = True
        return options

    def _thinking(self, level: str, sent: SentParts) -> Json:
        provider, model = self.endpoint.provider, self.endpoint.model
        use = self.quirks.use
        offered = offered_efforts(provider, model)
        if level == "off" and provider == "local":
            return {"chat_template_kwargs": {"enable_thinking": False}}
        if level == "off" and provider in _THINKING_SWITCH and not always_thinking(model):
            return {"thinking": {"type": "disabled"}} if use("thinking", sent) else {}
        if provider == "together" and "gpt-oss" not in model:  # it has a switch, and no levels
            return {"reasoning": {"enabled": level != "off"}} if use("thinking", sent) else {}
        if openai_efforts(model) and provider != "openrouter":  # `max` is only for Responses
            offered = tuple(effort for effort in offered if effort != "max")
        if not (effort := self.quirks.effort(level, offered, sent)):
            return {}
        if provider == "openrouter":
            return {"reasoning": {"effort": effort}}
        return {"reasoning_effort": effort}

    def opening(self, request: Request, sent: SentParts) -> list[Json]:
        if not request.system.strip():
            return []
        system = {"role": self.system_role(sent), "content": self._content(request.system, sent)}
        self.mark_end({}, [system], sent)
        answer = [{"role": "assistant", "content": "Understood."}]
        return [system, *(answer if system["role"] == "user" else [])]

    def _content(self, text: str, sent: SentParts) -> Any:
        """Wrap text in a list of parts if cache markers are in use, so that its form never
        changes.
        """
        return [{"type": "text", "text": text}] if self._marks(sent) else text

    def _marks(self, sent: SentParts) -> bool:
        return self._claude and self.quirks.use("cache_control", sent)

    def mark_end(self, options: Json, items: list[Json], sent: SentParts) -> None:
        if self._marks(sent):
            items[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}

    def user(self, results: list[ToolResult], user: User | None, sent: SentParts) -> list[Json]:
        items = [
            {"role": "tool", "tool_call_id": r.call_id, "content": self._content(r.text, sent)}
            for r in results
        ]
        # A tool message holds only text, so its images follow in a user message.
        images = [image for result in results for image in result.images]
        texts = ["The images of the results above:"] if images else []
        if user:
            images += user.images
            texts.append(user.text)
        text = "\n\n".join(texts)
        if images:
            parts = [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in images]
            items.append({"role": "user", "content": [*parts, {"type": "text", "text": text}]})
        elif text:
            items.append({"role": "user", "content": self._content(text, sent)})
        return items

    def assistant(self, message: Assistant, sent: SentParts) -> list[Json]:
        replay = message.replay[0] if message.replay else {}
        item: Json = {"role": "assistant", "content": non_empty(message.text)}
        if "reasoning_details" in replay:
            item["reasoning_details"] = replay["reasoning_details"]
        elif "field" in replay:
            item[replay["field"]] = message.reasoning
        # A thinking model of these makers refuses a reply that comes with no trace of thought.
        provider, use = self.endpoint.provider, self.quirks.use
        if "reasoning_content" not in item and (
            provider == "deepseek"
            or (provider == "moonshotai" and message.calls)
            or not use("replies without reasoning_content", sent)
        ):
            item["reasoning_content"] = ""
        if not message.calls:
            return [item]
        if not message.text.strip():
            item["content"] = None
        item["tool_calls"] = calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ]
        for call, extra in zip(calls, replay.get("extra_content", ()), strict=False):
            call.update({"extra_content": extra} if extra else {})
        if "extra_content" not in calls[0] and (
            provider == "gemini" or not use("calls without a thought signature", sent)
        ):
            calls[0]["extra_content"] = _UNSIGNED
        return [item]

    def reader(self) -> Reader:
        return ChatReader()


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._field = ""
        self._details: list[Json] = []
        self._calls: list[OpenCall] = []
        self._by_index: dict[Any, OpenCall] = {}
        self._extras: dict[OpenCall, Any] = {}
        self._refused = self._answered = False

    def done(self) -> None:
        super().done()
        if self._answered:
            self.stop = self.stop or "end"

    def whole(self, body: Json) -> None:
        if body.get("choices"):
            choice = body["choices"][0]
            self.event(body | {"choices": [choice | {"delta": choice["message"]}]})
            self.done()

    def event(self, event: Json) -> None:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self.usage = _usage(usage)
        if not event.get("choices"):
            return
        choice = event["choices"][0]
        self._answered = True
        if delta := choice.get("delta"):
            self._delta(delta)
        if choice.get("error"):
            raise ServerError(choice)
        if reason := choice.get("finish_reason"):
            if reason in _BROKEN:
                raise ServerError(f"the reply ended with the reason {reason!r}")
            self.announces_call |= bool(_CALLING.search(reason))
            self.stop = _STOPS.get(reason, "refusal" if self._refused else "end")
            if reason in ("content_filter", "sensitive"):
                self.refusal = FILTERED

    def _delta(self, delta: Json) -> None:
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if reasoning := string(delta.get(field)):
            self._field = field
            self._add_reasoning(reasoning)
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail, shown=bool(reasoning))
        content = delta.get("content")
        if isinstance(content, list):  # Mistral's parts
            for part in content:
                for thought in part.get("thinking") or ():
                    self._add_reasoning(string(thought.get("text")))
            content = "".join(string(part.get("text")) for part in content)
        self._refused |= bool(delta.get("refusal"))
        if text := string(content or delta.get("refusal")):
            self._text.append(text)
            self.emit("text", text)
        for piece in delta.get("tool_calls") or ():
            self._call(piece)

    def _add_reasoning(self, text: str) -> None:
        self._reasoning.append(text)
        self.emit("reasoning", text)

    def _detail(self, detail: Json, shown: bool) -> None:
        """Merge a piece of `reasoning_details`.

        OpenRouter streams pieces, and wants whole blocks back.
        """
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        text = string(detail.get(key)) if key else ""
        if text and not shown:
            self._add_reasoning(text)
        last = self._details[-1] if self._details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and same and not (last.get("signature") and text):
            whole = string(last.get(key)) + text
            last.update({name: value for name, value in detail.items() if value}, **{key: whole})
        else:
            self._details.append(dict(detail))

    def _call(self, piece: Json) -> None:
        # Some servers give every call the index 0, or none; some give every piece a new id.
        index = piece.get("index")
        id = string(piece.get("id"))
        function = piece.get("function") or {}
        name = string(function.get("name"))
        call = self._by_index.get(index)
        if call is None or (name and call.name and (id != call.id if id else index is None)):
            call = self._by_index[index] = OpenCall()
            self._calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        arguments = function.get("arguments")
        text = encode(arguments).decode() if isinstance(arguments, dict) else string(arguments)
        if text or name:
            self.emit("code", call.add(text))
        if extra := piece.get("extra_content"):
            self._extras[call] = extra

    def message(self) -> Assistant:
        text = join_surrogates("".join(self._text))
        reasoning = join_surrogates("".join(self._reasoning))
        replay: Json = {}
        if self._details:
            replay["reasoning_details"] = self._details
        elif self._field:
            replay["field"] = self._field
        calls: dict[OpenCall, Call] = {}
        for opened in self._calls:
            call = opened.close()
            if not (call.id and call in calls.values()):  # else the server sent it again
                calls[opened] = call
        if self._extras:
            replay["extra_content"] = [self._extras.get(opened) for opened in calls]
        return Assistant(text, reasoning, tuple(calls.values()), replay=(replay,) if replay else ())


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    read, written = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    cost = usage.get("cost")
    if usage.get("is_byok") and isinstance(cost, int | float):  # then `cost` is only the fee
        cost += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return DetailedUsage(
        read,
        max(written, count(usage.get("total_tokens")) - read),  # some leave reasoning out
        count(cached or usage.get("cached_tokens") or usage.get("cache_read_input_tokens")),
        count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")),
        stated_cost(cost),
        hour_writes(details.get("cache_creation_token_details") or usage.get("cache_creation")),
    )
