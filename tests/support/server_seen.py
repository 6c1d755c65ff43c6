"""One request as a scripted server saw it, readable without knowing its protocol."""

import time
from functools import cached_property

from msgspec.json import decode
from support.server_steps import CHAT, MESSAGES, RESPONSES


def parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "\n".join(part["text"] for part in parts(content) if "text" in part)


def code_of(arguments):
    """A cell's code, or the arguments of any other call."""
    try:
        value = decode(arguments) if isinstance(arguments, str) else arguments
        return str(value["code"])
    except (ValueError, KeyError, TypeError):
        return str(arguments)


def walk(value):
    """Every object inside a JSON value."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from walk(item)


class Seen:
    def __init__(self, protocol, headers, raw):
        self.protocol, self.headers, self.raw = protocol, headers, raw  # header names: lower case
        self.session = headers.get("x-hames-session", "")
        self.purpose = headers.get("x-hames-purpose", "turn")
        self.time = time.monotonic()

    def __repr__(self):
        return f"<Seen {self.purpose} of {self.session}: {self.last[-200:]!r}>"

    @cached_property
    def body(self):
        return decode(self.raw)

    @property
    def model(self):
        return self.body["model"]

    @property
    def tools(self):
        """As sent, in the protocol's own form."""
        return self.body.get("tools", [])

    @property
    def items(self):
        """The conversation in the protocol's own form."""
        return self.body["input" if self.protocol == RESPONSES else "messages"]

    @cached_property
    def system(self):
        top = self.body.get("system") or self.body.get("instructions")
        inline = [i["content"] for i in self.items if i.get("role") in ("system", "developer")]
        return "\n".join(text_of(content) for content in [top, *inline] if content)

    @cached_property
    def messages(self):
        """(role, text) pairs. An assistant's text is followed by the code of its calls."""
        found = []
        for role, text in self._pieces():
            if role == "assistant" and found and found[-1][0] == role:
                found[-1] = (role, "\n".join(filter(None, (found[-1][1], text))))
            elif role not in ("system", "developer"):
                found.append((role, text))
        return found

    def _pieces(self):
        for item in self.items:
            if item.get("type") == "function_call":
                yield "assistant", code_of(item["arguments"])
            elif item.get("type") == "function_call_output":
                yield "tool", text_of(item["output"])
            elif "role" in item:
                blocks = parts(item.get("content"))
                results = [block for block in blocks if block["type"] == "tool_result"]
                yield from (("tool", text_of(block.get("content"))) for block in results)
                if not results or len(results) < len(blocks):
                    yield item["role"], text_of(blocks)
                if self.protocol == MESSAGES:
                    uses = [block for block in blocks if block["type"] == "tool_use"]
                    yield from (("assistant", code_of(block["input"])) for block in uses)
                if self.protocol == CHAT:
                    for call in item.get("tool_calls") or ():
                        yield "assistant", code_of(call["function"]["arguments"])

    @cached_property
    def text(self):
        """The system prompt and every message."""
        return "\n".join(filter(None, [self.system, *(text for _, text in self.messages)]))

    @cached_property
    def last(self):
        """Everything after the last assistant message."""
        roles = [role for role, _ in self.messages]
        start = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
        return "\n".join(text for _, text in self.messages[start:])

    @cached_property
    def turn(self):
        """How many assistant messages there are."""
        if self.protocol != RESPONSES and (count := self.raw.count(b'"role":"assistant"')):
            return count  # without parsing a long body
        return sum(role == "assistant" for role, _ in self.messages)

    @cached_property
    def images(self):
        """The base64 data of each image."""
        found = []
        for part in walk(self.items) if b"image" in self.raw else ():
            if part.get("type") == "image":
                found.append(part["source"]["data"])
            elif part.get("type") in ("image_url", "input_image"):
                url = part["image_url"]
                found.append((url if isinstance(url, str) else url["url"]).partition(",")[2])
        return found

    @property
    def tokens(self):
        """Four bytes a token, and a thousand tokens an image."""
        return (len(self.raw) - sum(len(data) - 4000 for data in self.images)) // 4
