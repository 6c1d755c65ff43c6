"""The base class for reading a streamed reply in any protocol: bytes in, deltas and a Reply out."""

import json
import re
from abc import ABC, abstractmethod
from typing import Any

import msgspec

from hames.base.parsing import regex
from hames.models.failures import ServerError
from hames.models.types import Assistant, Call, Kind, ModelError, Reply, Stop, Usage

Json = dict[str, Any]

REPLY_LIMIT = 256_000_000  # bytes of one stream; a reply of 128,000 tokens takes about 40 MB
FILTERED = ("content filter", "")  # a refusal that says no more than this
_MOST_REPEATS = 16
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
_CODE_START = regex(r'"code"\s*:\s*"')
# A high surrogate waits for its other half.
_WHOLE_CHARACTERS = regex(
    r'(?:[^"\\]+|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*+', re.S
)


def join_surrogates(text: str) -> str:
    """Join surrogate pairs that a server split over two events, and replace lone halves."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(value: Any) -> int:
    return min(max(int(value or 0), 0), 1 << 40)


def stated_cost(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 1e9 else None


def hour_writes(cache_creation: Json | None) -> int:
    return count((cache_creation or {}).get("ephemeral_1h_input_tokens"))


def string(value: Any) -> str:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"expected text, got {type(value).__name__}")
    return value or ""


class OpenCall:
    """A tool call that is still arriving.

    It decodes its `code` argument on the way, for display.
    """

    def __init__(self, id: str = "", name: str = "") -> None:
        self.id, self.name = id, name
        self.pieces: list[str] = []
        self._unread, self._state = "", "before"

    def add(self, piece: str) -> str:
        self.pieces.append(piece)
        if self._state == "after":
            return ""
        self._unread += piece
        if self._state == "before":
            if not (start := _CODE_START.search(self._unread)):
                self._unread = self._unread[-40:]
                return ""
            self._unread = self._unread[start.end() :]
            self._state = "inside"
        whole = _WHOLE_CHARACTERS.match(self._unread)
        end = whole.end() if whole else 0
        ready = self._unread[:end]
        self._unread = self._unread[end:]
        if self._unread.startswith('"') or len(self._unread) > 12:
            self._state = "after"
        try:
            return str(json.loads(f'"{ready}"', strict=False)) if "\\" in ready else ready
        except ValueError:
            return ready

    def close(self) -> Call:
        return Call(
            join_surrogates(self.id),
            join_surrogates(self.name),
            join_surrogates(_without_repeats(self.pieces)) or "{}",
        )


def _without_repeats(pieces: list[str]) -> str:
    """Join a call's arguments, undoing the ways in which servers repeat them.

    Anything else stays as it came, so that the model is told that its JSON is invalid.
    """
    joined = "".join(pieces)
    if joined.count("{") < 2 or len(whole := _objects_in(joined)) == 1:
        return joined
    # The same object again, or an empty one in front of the real one.
    if whole and len(distinct := set(whole) - {"{}"} or {"{}"}) == 1:
        return distinct.pop()
    # Each piece holds all that came before it.
    *earlier, last = [piece for piece in pieces if piece] or [""]
    return last if all(map(last.startswith, earlier)) and _objects_in(last) else joined


def _objects_in(text: str) -> list[str]:
    """Split JSON objects that follow one another, and normalise each. Other text gives none."""
    found = list[str]()
    try:
        while text := text.lstrip():
            value, end = json.JSONDecoder().raw_decode(text)
            if not isinstance(value, dict) or len(found) > _MOST_REPEATS:
                return []
            found.append(json.dumps(value, ensure_ascii=False))
            text = text[end:]
    except (ValueError, RecursionError):
        return []
    return found


class Reader(ABC):
    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.stop: Stop | None = None  # set once the reply is known to be complete
        self.refusal: tuple[str, str] = ("", "")  # its category, and the explanation
        self.version = ""
        self.announces_call = False
        self.cut = False  # the rest is not wanted, so we hang up
        self.ended = False  # nothing more is expected
        self.progress = 0  # grows with each piece of the reply; keep-alives don't count
        self.thinking = False  # hidden reasoning is under way, which may be silent for long
        self._deltas: list[tuple[Kind, list[str]]] = []
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._other: list[bytes] = []
        self._size = self._events = 0

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def message(self) -> Assistant: ...

    def done(self) -> None:
        """The stream said [DONE]."""
        self.ended = True

    @abstractmethod
    def whole(self, body: Json) -> None:
        """Read a reply from a server that does not stream."""

    def emit(self, kind: Kind, text: str) -> None:
        self.progress += 1
        if self._deltas and self._deltas[-1][0] == kind:
            self._deltas[-1][1].append(text)
        elif text:
            self._deltas.append((kind, [text]))

    def feed(self, data: bytes) -> list[tuple[Kind, str]]:
        """Take the stream's next bytes. Returns what they add to the reply."""
        self._size += len(data)
        if self._size > REPLY_LIMIT:
            raise ModelError("bad_request", "The reply passed the limit of 256 MB for one stream.")
        self._line.append(data)
        if b"\n" not in data:
            return []
        *lines, rest = b"".join(self._line).split(b"\n")
        self._line = [rest]
        try:
            for line in lines:
                if (line or self._data) and not self.ended:
                    self._read(line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r"))
        except _MALFORMED as error:
            raise _malformed(error) from None
        deltas = self._deltas
        self._deltas = []
        return [(kind, join_surrogates("".join(pieces))) for kind, pieces in deltas]

    def _read(self, line: bytes) -> None:
        if line.startswith((b"data:", b"error:")):  # older llama.cpp names the field `error`
            data = line.partition(b":")[2].strip()
            if line.startswith(b"error:"):
                raise ServerError(data)
            self._events += 1
            if data == b"[DONE]" and not self._data:
                self.done()
            elif data:
                # An event may span lines, but some servers omit the blank line that ends one.
                self._data.append(data)
                if len(self._data) == 1:
                    self._dispatch(final=False)
        elif not line:
            if self._data:
                self._dispatch(final=True)
        elif not self._events and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            self._other.append(line)

    def _dispatch(self, final: bool) -> None:
        data = b"\n".join(self._data)
        try:
            event = msgspec.json.decode(data)
        except ValueError:
            try:
                event = json.loads(data.decode(errors="replace"))  # it takes half a surrogate
            except ValueError:
                if final:
                    raise
                return
        self._data.clear()
        if event.get("error") or event.get("type") == "error":
            raise ServerError(event)
        self.version = self.version or _version_in(event)
        self.event(event)

    def reply(self) -> Reply:
        """Return the reply once the stream is over, or raise if it is incomplete."""
        try:
            if self.stop is None:
                self.feed(b"\n\n")
            if self.stop is None and self._other and not self._events:
                self._unstreamed(b"\n".join(self._other))
            if self.stop is None:
                raise ModelError("transient", "The stream ended before the reply was complete.")
            message = self.message()
            msgspec.json.encode(message)  # a journal must be able to hold it
        except _MALFORMED as error:
            raise _malformed(error) from None
        if self.stop != "end":
            message = msgspec.structs.replace(message, calls=())
        lost = self.stop == "end" and self.announces_call and not message.calls
        return Reply(message, self.usage or Usage(cost=None), "lost_call" if lost else self.stop)

    def _unstreamed(self, data: bytes) -> None:
        body = json.loads(data) if data.lstrip().startswith(b"{") else {}
        if body.get("error"):
            raise ServerError(body)
        self.version = _version_in(body)
        self.whole(body)
        if self.stop is None:
            raise ModelError(
                "bad_request",
                f"The server sent no event stream, but {data[:80]!r}. Check the base URL.",
            )


def _version_in(event: Json) -> str:
    """Return the model that an event of any protocol names, with the server's fingerprint."""
    head = event.get("message") or event.get("response") or event
    if not (isinstance(head, dict) and isinstance(model := head.get("model"), str) and model):
        return ""
    fingerprint = head.get("system_fingerprint")
    return join_surrogates(f"{model} [{fingerprint}]" if fingerprint else model)[:300]


def _malformed(error: Exception) -> ModelError:
    return ModelError("transient", f"The server sent a malformed reply ({error!r:.200}).")
