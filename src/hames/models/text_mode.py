"""Tool calls for models that have none: a fenced block is a call of the first tool."""

import os
import re
from collections import OrderedDict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from hames.base.parsing import parse_python, regex
from hames.models.adapter import encode
from hames.models.inline_reasoning import is_still_reasoning
from hames.models.types import (
    Assistant,
    Call,
    Kind,
    Message,
    Model,
    OnDelta,
    Reply,
    Request,
    ToolResult,
    User,
)
from hames.wire.text import code_in, fenced

_OWN_ID = "text_"  # the call's code is in the text already
_CACHED_SESSIONS = 512
_OPENING = regex(r"( *)(`{3,}+|~{3,}+)\s*+([^\s`]*+)[^`]*+")
_PROSE = regex(r"[.,:]? \w+ \w")  # a sentence that goes on after the closing fence
_NESTED = regex(r"(`{3,}|~{3,}) ?[\w+-]+")
# By tool: the languages of its blocks, and its argument.
_BLOCKS = {
    "ipython": (("python", "python3", "py", "ipython", "ipython3"), "code"),
    "bash": (("bash", "sh", "shell"), "command"),
}
_EXAMPLES = {"ipython": ("Python", "print(2 + 2)"), "bash": ("Bash", "echo $((2 + 2))")}
_LINE = regex(r"[^\n]*\n|[^\n]+")
_JOINING = regex(r"\s*(?:(?:and|then|next|now|finally)[,:]?\s*)?", re.I)
_LONGEST_JOINING = 12
_INVENTED = regex(
    r"\s*(<output|(`{3,}|~{3,})\s*output\b|\W*(output|result|observation)\W*[:\]])", re.I
)
_INTENT = regex(
    r"\b(?:let me|let['’]s|I(?:['’]ll| will| am going to))(?: \w+){0,2} "
    r"(?:run|execute|use|call|check|compute|calculate|read|look|inspect|load|open)\b",
    re.I,
)
# Only journals of format 1 hold such a reply. Later ones are cut before it.
_WARNING = (
    "[You wrote an output yourself. It was not real, and no block after it was run. "
    "End your reply after the code.]"
)


class Block(NamedTuple):
    code: str
    start: int
    end: int
    is_closed: bool


def blocks_in(text: str, tool: str) -> Iterator[Block]:
    """Yield the fenced blocks in that tool's language."""
    lines = _LINE.finditer(text)
    for line in lines:
        if not (opening := _OPENING.fullmatch(line[0].rstrip("\r\n"))):
            continue
        indent = len(opening[1])
        fence = opening[2]
        language = opening[3].lower()
        body = []
        nested = False
        end = None
        for match in lines:
            inner = match[0].rstrip("\r\n")
            margin = len(inner) - len(inner.lstrip(" "))
            mark = inner.strip()
            if margin < indent + 4 and mark.startswith(fence):
                rest = mark.lstrip(fence[0])
                if not nested and (not rest or _PROSE.match(rest)):
                    end = match.start() + len(inner.rstrip()) - len(rest)
                    break
                # A block in the block, as in a README that the cell writes, has its own end.
                nested = not nested and bool(_NESTED.fullmatch(mark))
            body.append(inner[min(margin, indent) :])
        if language in _BLOCKS[tool][0] and (code := "\n".join(body)).strip():
            yield Block(code, line.start(), end or len(text), end is not None)


def first_cells(text: str, tool: str) -> list[Block]:
    """Return the first block and those right after it. Later ones rely on a guessed result."""
    cells: list[Block] = []
    for block in blocks_in(text, tool):
        if cells and not _JOINING.fullmatch(text, cells[-1].end, block.start):
            break
        cells.append(block)
    return cells


def meant_to_run(text: str, tool: str) -> int:
    """In a reply that should have used a native call, return where its code ends, or 0.

    A block that an answer only quotes does not count.
    """
    if not (cells := first_cells(text, tool)):
        return 0
    before, after = text[: cells[0].start], text[cells[-1].end :]
    announced = bool(_INTENT.search(before[-300:]))
    in_kernel = any(re.search(r"\bawait (bash|edit|read|write)\(", cell.code) for cell in cells)
    is_bare = not (before.strip() or after.strip())
    is_call = is_bare and not all(_is_a_listing(cell.code) for cell in cells)
    is_all = is_call or (in_kernel and not after.strip())
    guessed = _INVENTED.match(after) and (in_kernel or not before.strip())
    return cells[-1].end if announced or is_all or guessed else 0


def _is_a_listing(code: str) -> bool:
    """Whether it only defines something, or is a function's body, so that running shows nothing."""
    import ast
    import textwrap

    if not (module := parse_python(textwrap.dedent(code))):
        return False
    body = module.body
    defining = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    rest = [node for node in body if not isinstance(node, defining | ast.Import | ast.ImportFrom)]
    if not rest:
        return any(isinstance(node, defining) for node in body)
    inner = [node for statement in rest for node in ast.walk(statement)]
    return any(isinstance(node, ast.Return) for node in inner)


def _goes_on_after_cells(text: str, tool: str) -> bool:
    if not ((cells := first_cells(text, tool)) and cells[-1].is_closed):
        return False
    rest = text[cells[-1].end :]
    fence = re.search(r"[`~]", rest)
    if fence and _JOINING.fullmatch(rest, 0, fence.start()):  # it may open one more cell
        opened, newline, _ = rest[fence.start() :].partition("\n")
        return bool(newline) and opened.strip("`~ \r").lower() not in _BLOCKS[tool][0]
    return len(rest.strip()) > _LONGEST_JOINING


class TextHistories:
    """Conversations with calls and results as text. Each message is converted once."""

    def __init__(self) -> None:
        self._sessions: OrderedDict[str, tuple[list[Message], list[Message]]] = OrderedDict()

    @cached_property
    def instruction(self) -> str:
        return Path(__file__).with_suffix(".md").read_text("utf-8").strip()

    def convert(self, request: Request) -> list[Message]:
        messages = list(request.messages)
        keep = request.purpose == "turn"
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
        told = ""
        # A prompt that shows a block teaches the rest itself.
        if request.tools and not any(blocks_in(request.system, tool := request.tools[0].name)):
            language, example = _EXAMPLES[tool]
            told = self.instruction.format(
                tool=tool, language=language, fence=language.lower(), example=example
            )
        system = "\n\n".join(filter(None, [request.system, told]))
        return replace(request, system=system, messages=self.convert(request), tools=())

    def forget(self, session: str) -> None:
        self._sessions.pop(session, None)


def _as_text(message: Message, before: Message | None) -> Message:
    if isinstance(message, ToolResult):
        text = f"<output>\n{message.text}\n</output>"
        if isinstance(before, Assistant) and _invents_output(before.text):
            text = f"{_WARNING}\n{text}"
        return User(text, message.images)
    if isinstance(message, Assistant) and message.calls:
        native = [_fenced(call) for call in message.calls if not call.id.startswith(_OWN_ID)]
        return replace(message, text="\n\n".join(filter(None, [message.text, *native])), calls=())
    return message


def _invents_output(text: str) -> bool:
    first = next(blocks_in(text, "ipython"), None)
    return bool(first and any(map(_INVENTED.match, text[first.end :].splitlines())))


def _fenced(call: Call) -> str:
    return fenced(code_in(call.arguments), "bash" if call.name == "bash" else "python")


class TextMode(msgspec.Struct):
    model: Model
    histories: TextHistories
    always: bool = False  # the model takes no tools

    async def stream(self, request: Request, on_delta: OnDelta) -> Reply:
        if not (request.as_text or self.always):
            return await self.model.stream(request, on_delta)
        if not request.tools:
            return await self.model.stream(self.histories.plain(request), on_delta)
        tool = request.tools[0].name
        written = ""
        fences = 0
        enough = False

        def watch(kind: Kind, text: str) -> bool:
            nonlocal written, fences, enough
            if not enough:
                on_delta(kind, text)
            if kind == "text" and not enough:
                written += text
                fences = len(written) if "`" in text or "~" in text else fences
                # Reading the whole reply again is needed only just after a fence.
                if fences and len(written) - len(text) - fences < 4 * _LONGEST_JOINING:
                    enough = not is_still_reasoning(written) and _goes_on_after_cells(written, tool)
            return enough

        reply = await self.model.stream(self.histories.plain(request), watch)
        text = reply.message.text
        cells = first_cells(text, tool)
        if reply.stop == "length" and not _goes_on_after_cells(text, tool):
            cells = []
        if reply.stop == "refusal" or not cells:
            return reply
        calls = tuple(
            Call(f"{_OWN_ID}{os.urandom(8).hex()}", tool, encode({_BLOCKS[tool][1]: code}).decode())
            for code in (cell.code for cell in cells)
        )
        message = replace(reply.message, calls=reply.message.calls + calls)
        if text[cells[-1].end :].strip():
            message = replace(message, text=text[: cells[-1].end], replay=())
        return replace(reply, message=message, stop="end")
