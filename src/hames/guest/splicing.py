"""Replacing text in a file's bytes. No byte outside a match is decoded and written again."""

import codecs
import re
from collections.abc import Iterable

from hames.wire.encodings import possible_encodings
from hames.wire.text import one_line

# ISO 2022 changes its character set with these. The last one applies.
_SHIFT = re.compile(rb"\x1b[$(]\(?[@-Z]")
_TO_ASCII = b"\x1b(B"


class Source:
    """A file's bytes, read in one encoding. A byte-order mark is the text's first character."""

    def __init__(self, data: bytes, encoding: str) -> None:
        self.data = data
        self.encoding = _without_mark(encoding, data)
        wide = self.encoding.startswith(("utf-16", "utf-32"))
        self._errors = "surrogatepass" if wide else "surrogateescape"
        self.text = data.decode(self.encoding, self._errors)

    @property
    def is_unicode(self) -> bool:
        return self.encoding.startswith("utf")

    def spliced(self, changes: list[tuple[int, int, str]]) -> bytes:
        """Return the bytes with each (start, end) of the text replaced. `changes` is sorted."""
        offsets = self._offsets(at for start, end, _ in changes for at in (start, end))
        pieces = []
        expected = []
        byte = 0
        char = 0
        for index, (start, end, new) in enumerate(changes):
            first, last = offsets[2 * index : 2 * index + 2]
            pieces += [self.data[byte:first], self._encoded(new, first, last)]
            expected += [self.text[char:start], new]
            byte, char = last, end
        result = b"".join([*pieces, self.data[byte:]])
        if result.decode(self.encoding, self._errors) != "".join([*expected, self.text[char:]]):
            raise ValueError(f"is in {self.encoding}, where new_str would not read back as it is")
        return result

    def _encoded(self, new: str, first: int, last: int) -> bytes:
        try:
            encoded = new.encode(self.encoding)
        except UnicodeEncodeError as error:
            odd = new[error.start : error.end]
            raise ValueError(f"is in {self.encoding}, which cannot hold {odd!r}") from None
        if self.encoding.startswith("iso2022"):
            return (_TO_ASCII if self._shift(first) else b"") + encoded + self._shift(last)
        return encoded

    def _shift(self, at: int) -> bytes:
        """Return the shift sequence that applies at this byte, or nothing for ASCII."""
        found = _SHIFT.match(self.data, max(self.data.rfind(b"\x1b", 0, at), 0), at)
        return found[0] if found and found[0] != _TO_ASCII else b""

    def _offsets(self, places: Iterable[int]) -> list[int]:
        """Convert character offsets in the text to byte offsets."""
        decoder = codecs.getincrementaldecoder(self.encoding)(self._errors)
        offsets = []
        byte = 0
        char = 0
        for place in places:
            while char < place:  # a character has at least one byte, so few reads go too far
                chunk = self.data[byte : byte + place - char]
                byte += len(chunk)
                char += len(decoder.decode(chunk, byte == len(self.data)))
            # What went too far is held back by the decoder, or is a byte that it could not read.
            extra = self.text[place:char].encode(self.encoding, self._errors)
            offsets.append(byte - len(decoder.getstate()[0]) - len(extra))
        return offsets


def sources(data: bytes) -> list[Source]:
    """Decode `data` in each possible encoding, likeliest first. Unicode excludes the others."""
    first, *others = possible_encodings(data)
    if first.startswith("utf"):
        return [Source(data, first)]
    narrow = [name for name in others if not name.startswith("utf")]
    return [Source(data, name) for name in (first, *narrow, "utf-8")]  # UTF-8 with a bad byte


def confirmed_by(candidates: list[Source], new: str) -> Source | None:
    """Return the candidate that the non-ASCII letters of `new` confirm, if any."""
    letters = {char for char in new if char.isalpha() and not char.isascii()}
    shared = [sum(char in source.text for char in letters) for source in candidates]
    # The last is UTF-8, which a legacy file hardly ever matches by chance.
    best = next((i for i in (-1, 0) if shared[i] and shared[i] == max(shared)), None)
    return None if best is None else candidates[best]


def sample_lines(candidates: list[Source]) -> str:
    """Show a non-ASCII line in each likely encoding, so that the model can choose."""
    lines = []
    for source in [*candidates[:-1][:6], candidates[-1]]:
        line = next((each for each in source.text.split("\n") if not each.isascii()), "")
        start = next((at for at, char in enumerate(line) if not char.isascii()), 0)
        lines.append(f"{source.encoding}: {one_line(line[max(start - 20, 0) :], 60)!r}")
    return "\n".join(lines)


def _without_mark(encoding: str, data: bytes) -> str:
    """Return the codec that neither expects a byte-order mark nor adds one."""
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        return name + (
            "-be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
        )
    return name
