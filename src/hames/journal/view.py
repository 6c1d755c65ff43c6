"""The model's context: a pure view of the journal's current branch.

Whatever the events, even with lines missing, `messages` is a history that providers accept: it
starts with the user, and every call has exactly one result, next to it.
"""

import zlib

from msgspec import Struct

from hames.journal.events import (
    CellEnded,
    Compacted,
    Ended,
    Event,
    Prefaced,
    Received,
    Replied,
)
from hames.models import Assistant, Call, Message, ToolResult, User
from hames.wire.text import clip

BYTES_PER_TOKEN = 3  # errs high for prose; about right for code and for Korean or Japanese
_IMAGE_TOKENS = 1600
_KEPT_REQUESTS = 40


class Exchange(Struct):
    """One of the user's (or the parent's) own requests, and its answer if it has one."""

    seq: int
    text: str
    answer: str | None = None


class View(Struct):
    messages: list[Message] = []
    open: list[Call] = []  # calls without a result yet
    mid_turn: bool = False  # the model has something to reply to
    last_text: str = ""  # of its latest reply
    preface: str = ""
    summary: str = ""
    requests: list[Exchange] = []
    estimate: int = 0  # tokens of `messages`, by their size
    measured: int = 0  # the provider's last count, plus the estimate of what came since
    unanswered: int = 0  # tokens delivered since the last reply
    fresh: int = 0  # messages since the last compaction
    work: int = 0  # a digest of the cells since the last delivery; 0 if none ran

    def apply(self, event: Event) -> None:
        match event:
            case Prefaced():
                self.preface = event.text
                self._add(User(event.text))
            case Replied():
                if not self.open and not (self.messages and _prompts(self.messages[-1])):
                    self._add(User("[The message here was lost from the journal.]"))
                self._add(event.message)
                self.open = list(event.message.calls)
                self.unanswered = 0
                self.mid_turn = bool(self.open)
                self.last_text = event.message.text
                self.measured = event.usage.tokens
                for call in event.message.calls:
                    self.work = zlib.crc32(call.arguments.encode(), self.work)
            case CellEnded() if call_of := [c for c in self.open if c.id == event.call]:
                self.open.remove(call_of[0])
                self._add(ToolResult(event.call, event.text, event.images, event.status != "ok"))
                self.work = zlib.crc32(event.text.encode(), self.work)
            case Compacted():
                self.messages = []
                self.open = []
                self.estimate = 0
                self.measured = 0
                self.preface, self.summary = event.preface, event.summary
                self._add(User(event.preface))
                self._add(User(event.text))
                self.fresh = 0
            case Ended():
                self.unanswered = 0
                if event.status == "done":
                    self._mark_answered(event.text)

    def deliver(self, messages: list[Received], limit: int, tagged: bool) -> None:
        if any(map(_is_request, messages)) and not self.mid_turn:
            self._mark_answered(self.last_text)
        for message in filter(_is_request, messages):
            text = clip(f"{message.text}\n{message.attached[:600]}".strip(), 6000, _where(message))
            self.requests.append(Exchange(message.seq, text))
        del self.requests[1:-_KEPT_REQUESTS]  # the first one sets the scene
        texts = [render(message, limit, tagged) for message in messages]
        for index, message in enumerate(messages):
            closed = tagged and messages[index - 1].label == "hames"
            if index and messages[index - 1].label and not (message.label or closed):
                texts[index] = f"[The user]\n{texts[index]}"  # or it would read as part of the last
        text = "\n\n".join(texts)
        before = self.estimate
        self._add(User(text, tuple(image for message in messages for image in message.images)))
        self.unanswered += self.estimate - before
        self.mid_turn = True
        self.work = 0

    def _mark_answered(self, text: str) -> None:
        for request in self.requests:
            if request.answer is None and text:
                request.answer = clip(text, 600)

    def _add(self, message: Message) -> None:
        if self.open and not isinstance(message, ToolResult):
            lost = self.open
            self.open = []
            for call in lost:
                self._add(ToolResult(call.id, "[This result is not in the journal.]", (), True))
        self.messages.append(message)
        self.estimate += (count := tokens(message))
        self.measured += count
        self.fresh += 1


def host_note(text: str) -> str:
    """Wrap a note from the host in tags.

    Small models take a [label] for a transcript to continue.
    """
    return f"<hames>\n{text}\n</hames>"


def render(message: Received, limit: int, tagged: bool = False) -> str:
    """Render a message as the model reads it. Only the user's has no label."""
    text = clip(message.text, limit, whole=f"history[{message.seq}].text")
    if tagged and message.label == "hames":
        return host_note(text)
    label = f"[{message.label}]" if message.label else ""
    return "\n".join(part for part in (label, text, message.attached) if part)


def text_tokens(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // BYTES_PER_TOKEN + 4


def tokens(message: Message) -> int:
    if isinstance(message, Assistant):
        calls = sum(text_tokens(call.arguments) + 16 for call in message.calls)
        return text_tokens(message.text) + text_tokens(message.reasoning) + calls
    return text_tokens(message.text) + _IMAGE_TOKENS * len(message.images) + 8


def _prompts(message: Message) -> bool:
    return not isinstance(message, Assistant)


def _is_request(message: Received) -> bool:
    return message.wakes_stopped and message.source != "schedule"


def _where(message: Received) -> str:
    return f"history[{message.seq}].text has it whole"
