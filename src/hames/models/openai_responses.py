"""OpenAI Responses, without state on the server: reasoning travels encrypted in each request."""

import re

from hames.models.adapter import Adapter, data_url, function_of, non_empty, with_text
from hames.models.failures import ServerError
from hames.models.quirks import SentParts
from hames.models.reader import (
    FILTERED,
    Json,
    OpenCall,
    Reader,
    count,
    join_surrogates,
    stated_cost,
    string,
)
from hames.models.thinking import offered_efforts, openai_efforts
from hames.models.types import Assistant, Call, Image, Kind, Request, ToolResult, Usage, User

_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
}


class ResponsesAdapter(Adapter):
    path = "/responses"
    conversation = "input"
    valid_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")

    def options(self, request: Request, cap: int | None, sent: SentParts) -> Json:
        use, official = self.quirks.use, self.endpoint.official
        options: Json = {}
        if use("store", sent):
            options["store"] = False
        if openai_efforts(self.endpoint.model) != () and use("include", sent):
            options["include"] = ["reasoning.encrypted_content"]
        if official and use("prompt_cache_key", sent):
            options["prompt_cache_key"] = request.session[:64]
        reasoning = {}
        offered = offered_efforts(self.endpoint.provider, self.endpoint.model)
        if request.thinking and (effort := self.quirks.effort(request.thinking, offered, sent)):
            reasoning["effort"] = effort
        if official and offered and sent.effort != "none" and use("reasoning summaries", sent):
            reasoning["summary"] = "auto"
        if reasoning:
            options["reasoning"] = reasoning
        if cap := self.output_cap(request, cap, sent, least=16):  # OpenAI takes no less
            options["max_output_tokens"] = cap
        if request.tools:
            # Left unsaid, OpenAI makes the schema strict.
            strict = {"strict": False} if use("strict", sent) else {}
            options["tools"] = [
                {"type": "function", **function_of(tool), **strict} for tool in request.tools
            ]
        return options

    def opening(self, request: Request, sent: SentParts) -> list[Json]:
        # Not `instructions`: from GPT-6.2 on they stand after the input, outside the cached prefix.
        if not request.system.strip():
            return []
        return [{"role": self.system_role(sent), "content": request.system}]

    def mark_end(self, options: Json, items: list[Json], sent: SentParts) -> None:
        """Caching needs no marker here."""

    def user(self, results: list[ToolResult], user: User | None, sent: SentParts) -> list[Json]:
        items: list[Json] = []
        moved: tuple[Image, ...] = ()
        for result in results:
            inline = bool(result.images) and self.quirks.use("images in tool results", sent)
            if not inline:
                moved += result.images
            output = _content(result.text, result.images if inline else ())
            items.append(
                {"type": "function_call_output", "call_id": result.call_id, "output": output}
            )
        if moved:
            content = _content("The images of the results above.", moved)
            items.append({"role": "user", "content": content})
        if user:
            items.append({"role": "user", "content": _content(user.text, user.images)})
        return items

    def assistant(self, message: Assistant, sent: SentParts) -> list[Json]:
        slots = [slot for slot in message.replay if slot["type"] == "message"]
        texts = with_text(message, slots)
        calls = list(message.calls)
        items: list[Json] = []
        if not slots and (message.text.strip() or not calls):
            items.append(_message(non_empty(message.text), {}))
        # Reasoning is valid only together with the item that followed it, named by its id.
        waiting: list[Json] = []
        for slot in message.replay:
            if slot["type"] == "reasoning":
                waiting.append(slot)
                continue
            if slot["type"] == "message":
                items += [*waiting, _message(non_empty(texts.pop(0)), slot)]
            elif calls:
                items += [*waiting, _call(calls.pop(0), slot)]
            waiting = []
        return items + [_call(call, {}) for call in calls]

    def reader(self) -> Reader:
        return ResponsesReader()


def _content(text: str, images: tuple[Image, ...]) -> str | list[Json]:
    parts = [{"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in images]
    return [{"type": "input_text", "text": text}, *parts] if images else text


def _message(text: str, slot: Json) -> Json:
    item = {"type": "message", "role": "assistant", "content": text}
    if "id" in slot:
        part = {"type": "output_text", "text": text, "annotations": []}
        return item | {"content": [part], "status": "completed"} | _pick(slot, "id", "phase")
    return item | _pick(slot, "phase")


def _call(call: Call, slot: Json) -> Json:
    item = {"type": "function_call", "call_id": call.id, "name": call.name}
    return item | {"arguments": call.arguments} | _pick(slot, "id")


def _pick(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key)}


class ResponsesReader(Reader):
    """Builds the reply from the finished items. Deltas are only displayed."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._text: list[str] = []
        self._call = OpenCall()

    def whole(self, body: Json) -> None:
        if "output" in body:
            self.event({"type": f"response.{body['status']}", "response": body})

    def event(self, event: Json) -> None:
        match kind := event.get("type"):
            case _ if kind in _DELTAS:
                if text := string(event.get("delta")):
                    self.emit(_DELTAS[kind], text)
                    if _DELTAS[kind] == "text":
                        self._text.append(text)
            case "response.function_call_arguments.delta":
                self.announces_call = True
                if text := string(event.get("delta")):
                    self.emit("code", self._call.add(text))
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self.emit("reasoning", "\n\n")
            case "response.output_item.added":
                self.thinking = event["item"]["type"] == "reasoning"
                if event["item"]["type"] == "function_call":
                    self.progress += 1
                    self.announces_call = True
                self._call = OpenCall()
            case "response.output_item.done":
                self._items.append(event["item"])
                self.progress += 1
            case "response.completed" | "response.incomplete" | "response.failed":
                self._finish(kind, event["response"])
            case "response.cancelled":
                raise ServerError("the response was cancelled")

    def _finish(self, kind: str, response: Json) -> None:
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            self.usage = Usage(
                count(usage.get("input_tokens")),
                count(usage.get("output_tokens")),
                count(details.get("cached_tokens")),
                count(details.get("cache_write_tokens")),
                stated_cost(usage.get("cost")),
            )
        if kind == "response.failed":
            raise ServerError(response.get("error") or "the response failed")
        if len(response.get("output") or ()) >= len(self._items):
            self._items = response.get("output") or []
        parts = [part for item in self._items for part in item.get("content") or ()]
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(part.get("type") == "refusal" for part in parts):
            self.stop = "refusal"
            if reason == "content_filter":
                self.refusal = FILTERED
        else:
            self.stop = "length" if reason or kind == "response.incomplete" else "end"
        self.ended = True

    def message(self) -> Assistant:
        text = ""
        thoughts = list[str]()
        calls = list[Call]()
        replay = []
        for item in self._items:
            content = item.get("content") or []
            if item["type"] == "reasoning":
                summary = item.get("summary") or []
                thoughts += [string(part.get("text")) for part in summary or content]
                # With nothing stored on the server, an id alone refers to nothing.
                if kept := _pick(item, "encrypted_content", "content"):
                    replay.append(_pick(item, "type", "id") | {"summary": summary} | kept)
            elif item["type"] == "message":
                if said := "".join(string(p.get("text") or p.get("refusal")) for p in content):
                    said = join_surrogates(f"\n\n{said}" if text else said)
                    text += said
                    replay.append(_pick(item, "type", "id", "phase") | {"length": len(said)})
            elif item["type"] == "function_call":
                call = OpenCall(string(item.get("call_id")), string(item["name"]))
                call.pieces.append(string(item.get("arguments")))
                if not (call.id and call.close() in calls):  # else the server sent it again
                    calls.append(call.close())
                    replay.append(_pick(item, "type", "id"))
        if not any(slot["type"] == "reasoning" for slot in replay):
            # An id would call for the reasoning that came before it.
            replay = [_pick(slot, "type", "phase", "length") for slot in replay]
            replay = replay if any("phase" in slot for slot in replay) else []
        text = text or join_surrogates("".join(self._text))
        return Assistant(
            text, join_surrogates("\n\n".join(thoughts)), tuple(calls), replay=tuple(replay)
        )
