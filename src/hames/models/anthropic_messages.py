"""Anthropic Messages."""

import re

import msgspec

from hames.models.adapter import NO_TEXT, Adapter, encode, with_text
from hames.models.failures import ServerError
from hames.models.quirks import SentParts
from hames.models.reader import Json, OpenCall, Reader, count, hour_writes, join_surrogates, string
from hames.models.thinking import BUDGETS, Claude, claude
from hames.models.types import (
    Assistant,
    Call,
    DetailedUsage,
    Image,
    Request,
    Stop,
    ToolResult,
    User,
)
from hames.models.variables import BEARER_TOKEN

_MARKER = {"type": "ephemeral"}
_THOUGHTS = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",  # unfinished, and to be continued
    "refusal": "refusal",
}


class MessagesAdapter(Adapter):
    path = "/messages"
    valid_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")

    def headers(self) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if self.endpoint.key_source == BEARER_TOKEN:
            return headers | super().headers()
        if self.endpoint.key:
            headers["x-api-key"] = self.endpoint.key
        # Other servers of this protocol differ in which header they read.
        return headers if self.endpoint.official else headers | super().headers()

    def options(self, request: Request, cap: int | None, sent: SentParts) -> Json:
        model = claude(self.endpoint.model)
        use = self.quirks.use
        cap = min(cap or model.max_output, model.max_output if not model.shares_window else 1 << 30)
        if model.shares_window and request.room:
            cap = min(cap, request.room)
        options: Json = {"max_tokens": self.quirks.cap(cap, sent)}
        options |= self._thinking(model, request.thinking, options["max_tokens"], sent)
        if request.tools:
            # Otherwise a long argument is held back until it is whole, which looks like a stall.
            known = self.endpoint.official or "claude" in self.endpoint.model
            eager = known and use("eager_input_streaming", sent)
            options["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters}
                | ({"eager_input_streaming": True} if eager else {})
                for t in request.tools
            ]
        if request.system.strip():
            marker = {"cache_control": _MARKER} if use("cache_control", sent) else {}
            options["system"] = [{"type": "text", "text": request.system, **marker}]
        return options

    def _thinking(self, model: Claude, level: str | None, cap: int, sent: SentParts) -> Json:
        options: Json = {}
        thinking: Json = {}
        if level == "off" and model.off:
            thinking = {"type": model.off}
        elif model.adaptive and (level or model.by_default):
            thinking = {"type": "adaptive"}
            if self.quirks.use("reasoning summaries", sent):
                thinking["display"] = "summarized"
        elif level and cap > 1024:
            budget = max(1024, min(BUDGETS[level], cap * 3 // 4))
            thinking = {"type": "enabled", "budget_tokens": budget}
        if thinking and self.quirks.use("thinking", sent):
            options["thinking"] = thinking
        # A model that cannot stop thinking gets its lowest effort in place of `off`.
        wanted = None if level == "off" and model.off else level
        if wanted and (effort := self.quirks.effort(wanted, model.efforts, sent)):
            options["output_config"] = {"effort": effort}
        return options

    def mark_end(self, options: Json, items: list[Json], sent: SentParts) -> None:
        # The top-level marker moves by itself, so that no earlier byte of a request changes.
        if self.quirks.use("top-level cache_control", sent):
            options["cache_control"] = _MARKER
        elif self.quirks.use("cache_control", sent):
            items[-1]["content"][-1]["cache_control"] = _MARKER

    def user(self, results: list[ToolResult], user: User | None, sent: SentParts) -> list[Json]:
        content: list[Json] = [
            {
                "type": "tool_result",
                "tool_use_id": result.call_id,
                "content": _blocks(result.text, result.images) if result.images else result.text,
                **({"is_error": True} if result.is_error else {}),
            }
            for result in results
        ]
        if user:
            content += _blocks(user.text, user.images)
        return [{"role": "user", "content": content}]

    def assistant(self, message: Assistant, sent: SentParts) -> list[Json]:
        slots = list(message.replay)
        if not any(slot["type"] == "text" for slot in slots):
            first_call = next((i for i, s in enumerate(slots) if s["type"] == "tool_use"), None)
            at = len(slots) if first_call is None else first_call
            slots.insert(at, {"type": "text", "length": 0})
        texts = with_text(message, [slot for slot in slots if slot["type"] == "text"])
        calls = list(message.calls)
        content = []
        for slot in slots:
            if slot["type"] in _THOUGHTS:
                content.append(slot)
            elif slot["type"] == "tool_use":
                if calls:
                    content.append(_use(calls.pop(0)))
            elif (text := texts.pop(0)).strip():
                content.append({"type": "text", "text": text})
        content += map(_use, calls)
        if not content or content[-1]["type"] in _THOUGHTS:
            content.append({"type": "text", "text": NO_TEXT})
        return [{"role": "assistant", "content": content}]

    def reader(self) -> Reader:
        return MessagesReader()


def _blocks(text: str, images: tuple[Image, ...]) -> list[Json]:
    blocks: list[Json] = [
        {"type": "image", "source": {"type": "base64", "media_type": i.media_type, "data": i.data}}
        for i in images
    ]
    return [*blocks, {"type": "text", "text": text}]


def _use(call: Call) -> Json:
    arguments = msgspec.json.decode(call.arguments)
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


class _Block:
    def __init__(self, start: Json) -> None:
        self.start = start
        self.kind = string(start["type"])
        self.call = OpenCall(string(start.get("id")), string(start.get("name")))
        self.text: list[str] = []
        self.signature = string(start.get("signature"))


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, _Block] = {}
        self._counts: Json = {}

    def whole(self, body: Json) -> None:
        if body.get("type") == "message":
            for index, block in enumerate(body["content"]):
                self.event({"type": "content_block_start", "index": index, "content_block": block})
            self.event({"type": "message_delta", "delta": body, "usage": body.get("usage")})

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._delta(self._blocks[event["index"]], event["delta"])
            case "content_block_start":
                block = self._blocks[event["index"]] = _Block(event["content_block"])
                self.thinking = block.kind in _THOUGHTS
                self.progress += block.kind == "tool_use"
                self._delta(block, block.start | {"signature": ""})
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                reason = event["delta"].get("stop_reason")
                if reason == "schema_enforcement_failed":
                    raise ServerError("the model's output did not fit the tool's schema")
                if reason:
                    self.announces_call = reason == "tool_use"
                    self.stop = _STOPS.get(reason, "end")
                if details := event["delta"].get("stop_details"):
                    self.refusal = (
                        string(details.get("category")),
                        string(details.get("explanation")),
                    )
            case "message_stop":
                self.stop = self.stop or "end"
                self.ended = True

    def _delta(self, block: _Block, delta: Json) -> None:
        if piece := string(delta.get("partial_json")):
            self.emit("code", block.call.add(piece))
        elif piece := string(delta.get("text") or delta.get("thinking")):
            block.text.append(piece)
            self.emit("text" if block.kind == "text" else "reasoning", piece)
        block.signature += string(delta.get("signature"))

    def _count(self, usage: Json | None) -> None:
        if not usage:
            return
        self._counts |= {key: value for key, value in usage.items() if value}
        read = count(self._counts.get("cache_read_input_tokens"))
        written = count(self._counts.get("cache_creation_input_tokens"))
        fresh = count(self._counts.get("input_tokens"))
        output = count(self._counts.get("output_tokens"))
        for_an_hour = hour_writes(self._counts.get("cache_creation"))
        self.usage = DetailedUsage(fresh + read + written, output, read, written, None, for_an_hour)

    def message(self) -> Assistant:
        texts, thoughts, calls = [], [], []
        replay: list[Json] = []
        for block in self._blocks.values():
            text = join_surrogates("".join(block.text))
            if block.kind == "text":
                texts.append(text)
                replay.append({"type": "text", "length": len(text)})
            elif block.kind == "thinking":
                thoughts.append(text)
                # A block that the output cap cut off has no signature, and cannot go back.
                if block.signature or self.stop == "end":
                    replay.append(
                        {"type": "thinking", "thinking": text, "signature": block.signature}
                    )
            elif block.kind == "redacted_thinking":
                replay.append({"type": block.kind, "data": string(block.start["data"])})
            elif block.kind == "tool_use":
                if not block.call.pieces:
                    block.call.pieces.append(encode(block.start.get("input") or {}).decode())
                calls.append(block.call.close())
                replay.append({"type": "tool_use"})
        if not any(slot["type"] in _THOUGHTS for slot in replay):
            replay = []
        reasoning = "\n\n".join(filter(None, thoughts))
        return Assistant("".join(texts), reasoning, tuple(calls), replay=tuple(replay))
