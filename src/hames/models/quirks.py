"""Learn from a refusal which optional part of a request an endpoint cannot take.

A part is dropped only if the refused request held it. So every retry that follows a lesson holds
less than the last, and there can be only so many. If dropping did not help, the part comes back.
"""

import hashlib
import math
import re

import msgspec

from hames.base.parsing import regex
from hames.models.failures import BLOCKED, ServerError, kind_of
from hames.models.output_cap import blames_cap
from hames.models.thinking import EFFORTS, nearest
from hames.models.types import Image

# Each optional part, and the words by which a server names it. The first match wins.
_NAMED = {
    "top_p": r"\btop[_-]?p\b",
    "temperature": r"\btemperature\b",
    "seed": r"\bseed\b",
    "stream_options": r"stream_options|include_usage",
    "store": r"\bstore\b",
    "include": r"\binclude\b(?! (a|an|the)\b)|encrypted content is not supported",
    "prompt_cache_key": r"prompt_cache_key",
    "strict": r"\bstrict\b",
    "eager_input_streaming": r"eager_input_streaming",
    "tool_choice": r"tool.choice",
    "tool_stream": r"tool_stream",
    "top-level cache_control": r"cache_control",
    "cache_control": r"cache_control|content.{0,40}(be a|valid|expected|type) string",
    "reasoning summaries": r"reasoning\.summar|reasoning summar|\bdisplay\b",
    "max_tokens": r"max_completion_tokens",
    "max_completion_tokens": r"max_completion_tokens",
    "the system role": r"\brole\b.*\bsystem\b|\bsystem\b.{0,3}(role|message|prompt)"
    r"|developer instruction",
    "replies without reasoning_content": r"reasoning_content.*(missing|passed back|required)"
    r"|missing.*reasoning_content",
    "calls without a thought signature": r"missing a thought.signature",
    "past reasoning": r"reasoning_(content|details)|extra_content|\bphase\b"
    r"|messages.{0,60}\breasoning\b",
    "images in tool results": r"\boutput\b.{0,60}(string|image|text)|image.{0,60}tool",
}
_STALE = regex(
    r"signature|bound to a different|encrypted.content|thinking.{0,40}cannot be modified"
    r"|redacted_thinking.{0,10}block|without its required|item with id .{0,80} not found"
)
_IMAGE = regex(r"image|vision|multi-?modal")
_BLIND = regex(
    r"(not|n't|only|no endpoints found that) support|unsupported(?! image)|unknown variant"
    r"|not a multi|mmproj|content.{0,40}(be a|valid|expected|type) string"
)
_TOO_BIG = regex(r"exceed|too (large|big)|larger|maximum")
_EFFORT = regex(r"effort|reasoning|think|output_config")
_OFFER = regex(r"\bsupported (?:levels|values)|one of|should be|expected|please use")
_CAP = regex(r"max[_ ]?((output|completion|new)[_ ]?)?tokens")
_OWN_CAP = "an output cap"  # one that the user did not ask for


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=12).digest()


class SentParts(msgspec.Struct):
    """The optional parts that one request holds."""

    parts: set[str] = set()
    images: list[Image] = []
    replays: list[bytes] = []
    effort: str | None = None
    cap: int | None = None
    room: float = 0  # the tokens that we took to be left in the window

    def copy(self) -> "SentParts":
        return SentParts(set(self.parts), list(self.images), list(self.replays))


class Quirks:
    def __init__(self) -> None:
        self.generation = 0  # what was encoded before a lesson is out of date
        self._refused: set[object] = set()  # names of parts, hashes of images, digests of replays
        self._suspects: dict[str, set[object]] = {}  # what was dropped for each error
        self._largest_cap: int | None = None
        self._too_little_room = 0.0  # with this much, our own cap made a request too large

    def use(self, part: str, sent: SentParts) -> bool:
        """Whether `part` may be sent. If so, record in `sent` that it is."""
        if part in self._refused:
            return False
        sent.parts.add(part)
        return True

    def shows(self, image: Image, sent: SentParts) -> bool:
        if hash(image.data) in self._refused or not self.use("images", sent):
            return False
        sent.images.append(image)
        return True

    def replays(self, replay: bytes, sent: SentParts) -> bool:
        if replay in self._refused or not self.use("past reasoning", sent):
            return False
        sent.replays.append(replay)
        return True

    def effort(self, wanted: str, offered: tuple[str, ...], sent: SentParts) -> str | None:
        left = [effort for effort in offered if f"effort {effort}" not in self._refused]
        if left and self.use("a reasoning effort", sent):
            sent.effort = nearest(wanted, left)
        return sent.effort

    def cap(self, wanted: int, sent: SentParts) -> int:
        sent.cap = max(1, min(wanted, self._largest_cap or wanted))
        return sent.cap

    def own_cap(self, wanted: int, room: int | None, sent: SentParts) -> int | None:
        sent.room = room or math.inf
        fits = sent.room > self._too_little_room
        return self.cap(wanted, sent) if fits and self.use(_OWN_CAP, sent) else None

    def learn(self, error: ServerError, sent: SentParts, size: int) -> str | None:
        """Adjust to a refusal.

        Return a notice ("" if already given), or None if no part is to blame.
        """
        before = set(self._refused)
        lesson = self._diagnose(error, sent, size)
        if (
            lesson is None
            and error.status != 413
            and (innocent := self._suspects.pop(error.text, None))
        ):
            self._refused -= innocent  # the same error recurred without them
            self.generation += 1
        elif lesson:
            self._suspects.setdefault(error.text, set()).update(self._refused - before)
        return lesson

    def _diagnose(self, error: ServerError, sent: SentParts, size: int) -> str | None:
        kind = kind_of(error)
        text = error.text
        if error.status == 413 and 2 * sum(len(image.data) for image in sent.images) > size:
            return self._drop_images(sent, by_size=True)
        own_cap_blamed = _OWN_CAP in sent.parts and blames_cap(text, sent.cap or 0)
        if kind == "overflow" and own_cap_blamed:  # the conversation itself may well fit
            self._too_little_room = max(self._too_little_room, sent.room)
            return ""
        # llama.cpp answers 500 to an image that its model cannot see.
        if kind != "bad_request" and not (error.status == 500 and "mmproj" in text):
            return None
        if BLOCKED.search(text):  # its words are about the conversation, not about an option
            return None
        if sent.replays and _STALE.search(text) and not re.search("missing a|not support", text):
            self._refuse(*sent.replays)
            return "no longer accepts the reasoning of earlier turns; continuing without it"
        names_cap = own_cap_blamed or (_CAP.search(text) and "budget" not in text)
        if sent.cap and names_cap:
            numbers = [int(number) for number in re.findall(r"(?<![\w.-])\d{3,7}\b", text)]
            if smaller := [number for number in numbers if 256 <= number < sent.cap]:
                known = self._largest_cap
                self._largest_cap = max(smaller)
                return f"writes at most {max(smaller):,} tokens" if known != max(smaller) else ""
        for part, words in _NAMED.items():
            if part in sent.parts and re.search(words, text):
                return self._drop(part)
        if _OWN_CAP in sent.parts and names_cap:
            return self._drop(_OWN_CAP)
        if sent.images and _BLIND.search(text) and (_IMAGE.search(text) or "content" in text):
            return self._drop("images")
        if sent.images and _IMAGE.search(text):
            return self._drop_images(sent, by_size=bool(_TOO_BIG.search(text)))
        return self._lower_effort(text, sent) if _EFFORT.search(text) else None

    def _lower_effort(self, text: str, sent: SentParts) -> str | None:
        if "thinking" in sent.parts and not (sent.effort and re.search("effort|output_c", text)):
            return self._drop("thinking")
        if not sent.effort:
            return None
        listed = _OFFER.split(text)[1:]
        offered = {e for e in EFFORTS if listed and re.search(rf"\b{e}\b", listed[-1])}
        if offered and sent.effort not in offered:
            refused = set(EFFORTS) - offered
        elif sent.effort not in ("low", "medium", "high") and re.search(
            rf"\b{sent.effort}\b", text
        ):
            refused = {sent.effort}
        elif sent.effort == "none" and "cannot be disabled" in text:
            refused = {"none"}
        else:
            return self._drop("a reasoning effort")
        new = self._refuse(*(f"effort {effort}" for effort in refused))
        notice = f"does not take the effort {sent.effort!r}; using the nearest that it does"
        return notice if new else ""

    def _drop(self, part: str) -> str:
        return f"does not take {part}; adjusting the request" if self._refuse(part) else ""

    def _drop_images(self, sent: SentParts, by_size: bool) -> str:
        """Drop the likely culprits: the largest images, or else the newest.

        Errors rarely name one.
        """
        images = sorted(sent.images, key=lambda image: len(image.data)) if by_size else sent.images
        suspects = images[-(1 + len(images) // 8) :]
        new = self._refuse(*(hash(image.data) for image in suspects))
        return "refused an image; leaving it out" if new else ""

    def _refuse(self, *parts: object) -> bool:
        new = not self._refused.issuperset(parts)
        self._refused.update(parts)
        self.generation += new
        return new
