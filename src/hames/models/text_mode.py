"""Tool calls for models that have none: a fenced Python block is a call of the first tool."""

import os
import re
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hames.models.adapter import encode
from hames.models.types import (
    Assistant,
    Call,
    Message,
    Model,
    OnDelta,
    Reply,
    Request,
    ToolResult,
    User,
)
from hames.wire.text import code_in

_OWN_ID = "text_"  # the call's code is in the text already
_CACHED_SESSIONS = 512
_OPENING = re.compile(r"( *)(`{3,}+|~{3,}+)\s*+([^\s`]*+)[^`]*+")
_NESTED = re.compile(r"(`{3,}|~{3,}) ?[\w+-]+")
_PYTHON = ("python", "python3", "py", "ipython", "ipython3")
_INVENTED = re.compile(r"\s*+(<output|(`{3,}|~{3,})\s*output\b|\W*output\W{0,20}:\W*$)", re.I)
_WARNING = (
    "[You wrote an output yourself. It was not real, and no block after it was run. "
    "End your reply after the code.]"
)


def read_blocks(text: str) -> tuple[list[str], bool]:
    """The code of the Python blocks, and whether the model went on to invent their output.

    What follows an invented output rests on it, so it is not run.
    """
    blocks: list[str] = []
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if blocks and _INVENTED.match(line):
            return blocks, True
        if not (opening := _OPENING.fullmatch(line)):
            continue
        indent, fence, language = len(opening[1]), opening[2], opening[3].lower()
        body, nested = [], False
        for inner in lines:
            margin = len(inner) - len(inner.lstrip(" "))
            mark = inner.strip()
            if margin < indent + 4 and mark.startswith(fence):
                if not (nested or mark.strip(fence[0])):
                    break
                # A block in the block, as in a README that the cell writes, has its own end.
                nested = not nested and bool(_NESTED.fullmatch(mark))
            body.append(inner[min(margin, indent) :])
        if language in _PYTHON and (code := "\n".join(body)).strip():
            blocks.append(code)
    return blocks, False


class TextHistories:
    """Conversations with calls and results as text. Each message is converted once."""

    def __init__(self) -> None:
        self._sessions: OrderedDict[str, tuple[list[Message], list[Message]]] = OrderedDict()
        self.instruction = Path(__file__).with_suffix(".md").read_text("utf-8").strip()

    def convert(self, request: Request) -> list[Message]:
        messages, keep = list(request.messages), request.purpose == "turn"
        source, done = self._sessions.pop(request.session, ([], [])) if keep else ([], [])
        if source != messages[: len(source)]:
            done = []
        new = range(len(done), len(messages))
        done = done + [_as_text(messages[i], messages[i - 1] if i else None) for i in new]
        if keep:
            self._sessions[request.session] = messages, done
            if len(self._sessions) > _CACHED_SESSIONS:
                self._sessions.popitem(last=False)
        return done

    def plain(self, request: Request) -> Request:
        """The request that is sent in its place."""
        told = self.instruction.format(tool=request.tools[0].name) if request.tools else ""
        system = "\n\n".join(filter(None, [request.system, told]))
        return replace(request, system=system, messages=self.convert(request), tools=())

    def forget(self, session: str) -> None:
        self._sessions.pop(session, None)


def _as_text(message: Message, before: Message | None) -> Message:
    if isinstance(message, ToolResult):
        text = f"<output>\n{message.text}\n</output>"
        if isinstance(before, Assistant) and read_blocks(before.text)[1]:
            text = f"{_WARNING}\n{text}"
        return User(text, message.images)
    if isinstance(message, Assistant) and message.calls:
        native = [_fenced(call) for call in message.calls if not call.id.startswith(_OWN_ID)]
        return replace(message, text="\n\n".join(filter(None, [message.text, *native])), calls=())
    return message


def _fenced(call: Call) -> str:
    code = code_in(call.arguments)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}python\n{code}\n{fence}"


@dataclass
class TextMode:
    model: Model
    histories: TextHistories

    async def stream(self, request: Request, on_delta: OnDelta) -> Reply:
        reply = await self.model.stream(self.histories.plain(request), on_delta)
        if reply.stop not in ("end", "lost_call") or not request.tools:
            return reply
        tool = request.tools[0].name
        calls = tuple(
            Call(f"{_OWN_ID}{os.urandom(8).hex()}", tool, encode({"code": code}).decode())
            for code in read_blocks(reply.message.text)[0]
        )
        message = replace(reply.message, calls=reply.message.calls + calls)
        return replace(reply, message=message, stop="end" if calls else reply.stop)
