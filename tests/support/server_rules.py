"""The histories that real providers refuse."""

import base64
import hashlib
import re
import struct

from msgspec.json import decode, encode
from support.server_seen import parts, text_of, walk
from support.server_steps import CHAT, MESSAGES, RESPONSES, fail


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def sign(server, seen, text, before=None):
    """With `server.bind`, a signature holds only after the messages that led to it."""
    prefix = ""
    if server.bind and seen.protocol == MESSAGES:
        items = re.sub(rb',"cache_control":\{.*?\}', b"", encode(seen.items[:before]))
        prefix = "." + hashlib.sha256(seen.system.encode() + items).hexdigest()[:12]
    return f"{server.signature}.{hashlib.sha256(text.encode()).hexdigest()[:12]}{prefix}"


def overflow(protocol, tokens, window):
    if protocol == MESSAGES:
        return fail(400, f"prompt is too long: {tokens} tokens > {window} maximum")
    message = {
        CHAT: f"This model's maximum context length is {window} tokens. However, your messages "
        f"resulted in {tokens} tokens. Please reduce the length of the messages.",
        RESPONSES: "Your input exceeds the context window of this model. "
        "Please adjust your input and try again.",
    }[protocol]
    return fail(400, message, code="context_length_exceeded")


def refusal(server, seen):
    """Why a provider would answer 400, or None."""
    try:
        need(seen.model and seen.items, "model and at least one message are required")
        {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages}[seen.protocol](server, seen)
        if b"cache_control" in seen.raw:
            markers = sum("cache_control" in part for part in walk(seen.body))
            need(markers <= 4, f"A maximum of 4 cache markers may be provided. Found {markers}.")
        for data in seen.images:
            _image(data, server.max_image)
    except Refused as error:
        return str(error)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        return f"malformed request: {error!r}"
    return None


def _image(data, limit):
    need(len(data) <= limit, f"image exceeds the maximum: {len(data)} bytes > {limit} bytes")
    head = base64.b64decode(data[:32])
    need(head.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")), "Could not process image")
    if head.startswith(b"\x89PNG"):
        side = max(struct.unpack(">II", head[16:24]))
        need(side <= 8000, "At least one of the image dimensions exceed max allowed size: 8000")


class _Calls:
    """Every call has exactly one result, before anything else is said."""

    def __init__(self, pattern):
        self.pattern, self.known, self.open = pattern, set(), set()

    def made(self, id):
        need(re.fullmatch(self.pattern, id), f"call id {id!r} should match {self.pattern}")
        need(id not in self.known, f"call ids must be unique: {id}")
        self.known.add(id)
        self.open.add(id)

    def answered(self, id):
        need(id in self.open, f"result {id} does not follow a call with that id")
        self.open.remove(id)

    def settled(self):
        need(not self.open, f"calls without a result immediately after: {sorted(self.open)}")


def _chat(server, seen):
    calls, previous = _Calls(r".{1,40}"), None
    for index, message in enumerate(seen.items):
        role, content = message["role"], message.get("content")
        if role == "tool":
            calls.answered(message["tool_call_id"])
            only_text = all(part["type"] == "text" for part in parts(content))
            need(only_text, "Image URLs are only allowed for messages with role 'user'")
        else:
            calls.settled()
            need(role != previous, f"messages[{index}]: conversation roles must alternate")
            need(role != "system" or index == 0, "the system message must come first")
        previous = role
        need(content or message.get("tool_calls"), f"messages[{index}] must not be empty")
        need(message.get("tool_calls") != [], f"messages[{index}].tool_calls: empty array")
        for call in message.get("tool_calls") or ():
            calls.made(call["id"])
            need(isinstance(decode(call["function"]["arguments"]), dict), "arguments: no object")
        for detail in message.get("reasoning_details") or ():
            valid = detail.get("signature") == sign(server, seen, detail.get("text", ""))
            need(valid, f"messages[{index}]: Invalid `signature` in `thinking` block")
    calls.settled()


def _responses(server, seen):
    calls = _Calls(r".{1,64}")
    for item, following in zip(seen.items, [*seen.items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "function_call":
            calls.made(item["call_id"])
        elif kind == "function_call_output":
            calls.answered(item["call_id"])
        elif kind == "reasoning":
            need(
                following.get("id", "").startswith(("msg_", "fc_", "rs_")),
                f"Item '{item['id']}' of type 'reasoning' was provided without its required "
                "following item.",
            )
            valid = item.get("encrypted_content") == sign(server, seen, text_of(item["summary"]))
            need(valid, f"The encrypted content for item {item['id']} could not be verified.")
        else:
            need(item["content"], "a message must not be empty")
            if item["role"] != "assistant":
                calls.settled()
    calls.settled()


def _messages(server, seen):
    calls, body = _Calls(r"[a-zA-Z0-9_-]+"), seen.body
    need(body["max_tokens"] >= 1, "max_tokens: must be at least 1")
    budget = body.get("thinking", {}).get("budget_tokens")
    need(budget is None or 1024 <= budget < body["max_tokens"], "budget_tokens is out of range")
    for part in walk([body.get("system"), seen.items]):
        if part.get("type") == "text":
            need(part["text"].strip(), "text content blocks must contain non-whitespace text")
    for index, message in enumerate(seen.items):
        need(message["role"] == ("user", "assistant")[index % 2], "roles must alternate")
        need(blocks := parts(message["content"]), f"messages.{index}: content must be non-empty")
        for block in blocks:
            if block["type"] == "tool_result":
                calls.answered(block["tool_use_id"])
                need(block.get("content") or not block.get("is_error"), "an error needs content")
            elif message["role"] == "user":
                calls.settled()
            elif block["type"] == "tool_use":
                calls.made(block["id"])
                need(isinstance(block["input"], dict), "tool_use.input: should be a dictionary")
            elif block["type"] == "thinking":
                right = sign(server, seen, block["thinking"], index)
                invalid = f"messages.{index}: Invalid `signature` in `thinking` block"
                need(block["signature"].split(".")[:2] == right.split(".")[:2], invalid)
                bound = f"{invalid}. The block is bound to a different conversation."
                need(block["signature"] == right, bound)
        need(blocks[-1]["type"] != "thinking", "The final block in a message cannot be `thinking`")
        if message["role"] == "user":
            calls.settled()
    need(seen.items[-1]["role"] == "user", "The conversation must end with a user message.")
