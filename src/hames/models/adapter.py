"""The base class for writing requests in any protocol, with a cache of encoded messages."""

import hashlib
import json
import os
import re
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from hames.models.endpoint import Endpoint
from hames.models.failures import ServerError, explain
from hames.models.output_cap import default_cap
from hames.models.quirks import Quirks, SentParts, digest
from hames.models.reader import Json, Reader
from hames.models.sampling import Sampling, patched
from hames.models.types import (
    Assistant,
    Call,
    Image,
    Message,
    ModelError,
    Request,
    Tool,
    ToolResult,
    User,
)

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_CACHED_SESSIONS = 512
_CACHED_BYTES = 64_000_000
NO_TEXT = "(empty)"


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # half a surrogate pair, as in a file name that is not UTF-8
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def non_empty(text: str) -> str:
    """Replace empty or blank text, which most providers refuse, with a placeholder."""
    return text if text and not text.isspace() else NO_TEXT


def arguments_of(call: Call) -> str:
    """Return a call's arguments as a valid JSON object, since servers parse them again on
    replay.
    """
    try:
        if isinstance(msgspec.json.decode(call.arguments), dict):
            return call.arguments
    except (ValueError, RecursionError):
        pass
    return encode({"invalid_json": call.arguments}).decode()


def origin_of(endpoint: Endpoint) -> str:
    server = hashlib.sha256(endpoint.base_url.encode(errors="replace")).hexdigest()[:8]
    return endpoint.name + ("" if endpoint.provider == "local" else f"@{server}")


def new_call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


def length_of(message: Message) -> int:
    """Count the characters of its text and calls, for servers that report no usage."""
    calls = message.calls if isinstance(message, Assistant) else ()
    return len(message.text) + sum(len(call.arguments) for call in calls)


def function_of(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


class Transcript(msgspec.Struct):
    """A conversation up to its last assistant message, already encoded."""

    generation: int
    messages: list[Message] = []
    encoded: bytearray = bytearray()  # each item is followed by a comma
    ids: dict[str, str] = {}  # a call's id -> the one last sent for it
    taken: set[str] = set()
    sent: SentParts = msgspec.field(default_factory=SentParts)


class Body(msgspec.Struct):
    data: bytes
    sent: SentParts
    transcript: Transcript

    @property
    def tokens(self) -> int:
        """An estimate of the request's tokens, for servers that report no usage."""
        return (len(self.data) - sum(len(image.data) - 6000 for image in self.sent.images)) // 4


class Adapter(ABC):
    """Writes requests for one endpoint. The conversation is the last field of every body."""

    path: ClassVar[str]
    conversation: ClassVar[str] = "messages"
    valid_id = re.compile(r"[!-~]{1,40}")

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.quirks = Quirks()
        self.origin = origin_of(endpoint)
        self._transcripts: OrderedDict[str, Transcript] = OrderedDict()
        self._cached = 0

    @abstractmethod
    def options(self, request: Request, cap: int | None, sent: SentParts) -> Json:
        """Return every field but the conversation. `cap` is the user's limit on output tokens."""

    @abstractmethod
    def assistant(self, message: Assistant, sent: SentParts) -> list[Json]:
        """Encode a reply, whose ids are valid and whose `replay` suits this endpoint."""

    @abstractmethod
    def user(self, results: list[ToolResult], user: User | None, sent: SentParts) -> list[Json]:
        """Encode everything between two assistant messages."""

    @abstractmethod
    def reader(self) -> Reader: ...

    def opening(self, request: Request, sent: SentParts) -> list[Json]:
        return []

    @abstractmethod
    def mark_end(self, options: Json, items: list[Json], sent: SentParts) -> None:
        """Ask for the conversation to be cached up to the last of `items`, if one must ask."""

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}

    def explain(self, error: ServerError) -> ModelError:
        return explain(error, self.endpoint)

    def output_cap(
        self, request: Request, cap: int | None, sent: SentParts, least: int = 1
    ) -> int | None:
        """Return the user's cap or else our own, for a protocol in which it is optional."""
        if cap:
            return self.quirks.cap(max(least, min(cap, request.room or cap)), sent)
        own = default_cap(self.endpoint, request.room)
        return self.quirks.own_cap(own, request.room, sent) if own else None

    def system_role(self, sent: SentParts) -> str:
        return "system" if self.quirks.use("the system role", sent) else "user"

    def body(self, request: Request, cap: int | None, sampling: Sampling | None = None) -> Body:
        sampling = sampling or Sampling()
        session = request.session if request.purpose == "turn" else None
        transcript, rest = self._transcript(session, list(request.messages))
        sent = transcript.sent.copy()
        options = {"model": self.endpoint.model, "stream": True}
        options |= self.options(request, cap, sent)
        options |= {k: v for k, v in sampling.values.items() if self.quirks.use(k, sent)}
        opening = b"".join(encode(item) + b"," for item in self.opening(request, sent))
        last = self._between(rest, transcript, sent)
        # Writing to a cache costs extra, and nothing follows a one-off question.
        if last and (request.purpose == "turn" or transcript.messages):
            self.mark_end(options, last, sent)
        options = patched(options, sampling.extra_body)
        head = b'%b,"%b":[%b' % (encode(options)[:-1], self.conversation.encode(), opening)
        if last:
            data = b"".join((head, transcript.encoded, encode(last)[1:], b"}"))
        else:
            data = (head + transcript.encoded).removesuffix(b",") + b"]}"
        return Body(data, sent, transcript)

    def adopt(self, message: Assistant, body: Body) -> Assistant:
        """Prepare a reply for storage: set its origin, and make its call ids unique."""
        calls: dict[str, Call] = {}
        for call in message.calls:
            if not call.id or call.id in body.transcript.ids or call.id in calls:
                call = replace(call, id=new_call_id())
            calls[call.id] = call
        origin = self.origin if message.replay else ""
        return replace(message, calls=tuple(calls.values()), origin=origin)

    def encode_ahead(self, session: str, messages: list[Message]) -> None:
        if session in self._transcripts:
            self._transcript(session, messages)

    def forget(self, session: str) -> None:
        if transcript := self._transcripts.pop(session, None):
            self._cached -= len(transcript.encoded)

    def _transcript(
        self, session: str | None, messages: list[Message]
    ) -> tuple[Transcript, list[Message]]:
        """Encode up to the last assistant message, and keep that for the session, if there is one.

        Return it, and the later messages.
        """
        transcript = None
        if session is not None:
            transcript = self._transcripts.get(session)
            self.forget(session)
        # Lists compare by identity first, so this check costs nanoseconds a message.
        if (
            transcript is None
            or transcript.generation != self.quirks.generation
            or transcript.messages != messages[: len(transcript.messages)]
        ):
            transcript = Transcript(self.quirks.generation)
        rest: list[Message] = []
        for message in messages[len(transcript.messages) :]:
            if not isinstance(message, Assistant):
                rest.append(message)
                continue
            # Roles must alternate, from the user's on.
            items = self._between(rest or [User("")], transcript, transcript.sent)
            items += self.assistant(self._replayable(message, transcript), transcript.sent)
            transcript.encoded += encode(items)[1:-1] + b","
            transcript.messages += [*rest, message]
            rest = []
        if session is not None:
            self._transcripts[session] = transcript
            self._cached += len(transcript.encoded)
            while len(self._transcripts) > (
                1 if self._cached > _CACHED_BYTES else _CACHED_SESSIONS
            ):
                self.forget(next(iter(self._transcripts)))
        return transcript, rest

    def _replayable(self, message: Assistant, transcript: Transcript) -> Assistant:
        calls = []
        for call in message.calls:
            id = call.id
            while id in transcript.taken or not self.valid_id.fullmatch(id):
                id = hashlib.sha256(encode([id, len(transcript.taken)])).hexdigest()[:9]
            transcript.taken.add(id)
            transcript.ids[call.id] = id
            name = _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"
            calls.append(Call(id, name, arguments_of(call)))
        replay = message.replay if message.origin == self.origin else ()
        if replay and not self.quirks.replays(digest(encode(replay)), transcript.sent):
            replay = ()
        return replace(message, calls=tuple(calls), replay=replay)

    def _between(
        self, group: Sequence[Message], transcript: Transcript, sent: SentParts
    ) -> list[Json]:
        if not group:
            return []
        results = []
        texts = []
        images = list[Image]()
        for message in group:
            assert not isinstance(message, Assistant)
            shown = tuple(image for image in message.images if self.quirks.shows(image, sent))
            text = message.text
            if len(shown) < len(message.images):
                text += "\n[An image is left out: you cannot see it. Print the values instead.]"
            if isinstance(message, ToolResult):
                id = transcript.ids.get(message.call_id, message.call_id)
                results.append(ToolResult(id, non_empty(text), shown, message.is_error))
            else:
                texts.append(text)
                images += shown
        text = non_empty("\n\n".join(filter(None, texts)))
        return self.user(results, User(text, tuple(images)) if texts else None, sent)


def with_text(message: Assistant, slots: Sequence[Json]) -> list[str]:
    """Split the message's text across the slots of its replay. The last slot takes the rest.

    A replay holds only the places of text and calls, so the message stays their one source.
    """
    texts = []
    start = 0
    for slot in slots:
        end = None if slot is slots[-1] else start + slot["length"]
        texts.append(message.text[start:end])
        start += slot["length"]
    return texts
