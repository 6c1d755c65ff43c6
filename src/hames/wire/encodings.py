"""Decode bytes to text. charset-normalizer finds the candidate encodings, and we rank them."""

import math
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# The encodings that people use. Of several that give the same text, the first names it.
_ENCODINGS = [
    *("utf_8", "ascii", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"),
    *("cp1252", "cp1251", "gb18030", "cp932", "cp949", "cp950", "euc_jp", "iso2022_jp", "koi8_r"),
    *("cp866", "cp1250", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
]
_CLOSE = 0.03  # a difference in the library's mess ratio that is too small to matter
# An input up to this size is judged whole. The host judges a larger one by its start.
SAMPLE = 4_000_000


class Reading(NamedTuple):
    """Decoded text, without a byte-order mark, and its encoding."""

    text: str
    encoding: str

    @property
    def is_guess(self) -> bool:
        return not self.encoding.startswith("utf")

    @property
    def is_binary(self) -> bool:
        return "\0" in self.text[:8192]

    @property
    def with_plain_line_ends(self) -> str:
        text = self.text
        if "\r" not in text:
            return text
        return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")

    def note(self, source: object) -> str:
        return f"{source} is not Unicode, and was read as {self.encoding}, which is a guess."


def read(data: bytes) -> Reading:
    if not data:  # most settings files do not exist, and then a run needs no import
        return Reading("", "utf_8")
    match = _matches(data)[0]
    return Reading(str(match), _name(match))


def possible_encodings(data: bytes) -> list[str]:
    """List the encodings that can decode `data`, most likely first."""
    return [_name(match) for match in _matches(data)]


def decode(data: bytes, source: str | os.PathLike[str] | None = None) -> str:
    """The text, with "\\n" for line ends. Given a `source`, a guess raises a UnicodeWarning."""
    reading = read(data)
    if source and reading.is_guess:
        advice = "If that is wrong, save it as UTF-8."
        warnings.warn(f"{reading.note(source)} {advice}", UnicodeWarning, stacklevel=1)
    return reading.with_plain_line_ends


def hear_of_guesses(listener: Callable[[str], object]) -> None:
    """Send this process's warnings about encodings to `listener`, each once."""
    show = warnings.showwarning

    def route(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if category is UnicodeWarning:
            listener(str(message))
        else:
            show(message, category, *where, **more)

    warnings.showwarning = route
    warnings.simplefilter("default", UnicodeWarning)


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8192] and read(data).is_binary


def _matches(data: bytes) -> list["CharsetMatch"]:
    from charset_normalizer import from_bytes

    # No threshold, so that there is always a match: koi8_r can read any bytes. A `charset=` in the
    # text is ignored, as it is often about another file.
    matches = from_bytes(
        data, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    least = matches[0].chaos
    return sorted(matches, key=lambda match: _rank(match, least, b"\0" in data[:8192]))


def _rank(match: "CharsetMatch", least_mess: float, has_nul: bool) -> int:
    """Return a sort key.

    The library's own order would read UTF-8 "├── a" as Cyrillic, and "niño" as Polish.
    """
    name = _name(match)
    if match.bom or (name == "iso2022_jp" and not str(match).isascii()):
        return 0
    if name.startswith(("utf_16", "utf_32")):
        return 0 if has_nul and "\0" not in str(match) and "\n" in str(match) else 4
    if name == "utf_8":
        return 1
    return 2 if name == "cp1252" and match.chaos <= least_mess + _CLOSE else 3


def _name(match: "CharsetMatch") -> str:
    name = min(match.could_be_from_charset, key=_ENCODINGS.index)
    return "utf_8" if name == "ascii" else name
