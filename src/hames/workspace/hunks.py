"""Compare two texts line by line, in bounded time."""

import re
from collections.abc import Iterable, Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate, takewhile
from operator import eq

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_EFFORT = 5_000_000  # pairs of lines for one file; what is left then counts as replaced
_WINDOW, _ANCHOR = 200, 4  # lines


def hunks(old: str, new: str) -> list[str]:
    """Return the lines of a unified diff, without its header."""
    lines = _hunks(_LINE.findall(old), _LINE.findall(new))
    return [
        line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines
    ]


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            sign = " " if tag == "equal" else "-"
            yield from (sign + line for line in old[old_start:old_end])
            if tag != "equal":
                yield from (f"+{line}" for line in new[new_start:new_end])


def _range(start: int, end: int) -> str:
    return f"{end}" if end - start == 1 else f"{start + (end > start)},{end - start}"


class _Matcher(SequenceMatcher[str]):
    """difflib's own search takes minutes on a long file with many changes."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new
        places: dict[str, list[int]] = vars(self)["b2j"]
        self._cost_up_to = [0, *accumulate(1 + len(places.get(line, ())) for line in old)]
        self._effort_left = _EFFORT

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        """Take a common start or end, or else a match near the middle, which halves the work."""
        assert ahi is not None and bhi is not None
        in_old, in_new = range(alo, ahi), range(blo, bhi)
        if size := self._common(in_old, in_new):
            return Match(alo, blo, size)
        if size := self._common(reversed(in_old), reversed(in_new)):
            return Match(ahi - size, bhi - size, size)
        if len(in_old) > 2 * _WINDOW:
            start = (alo + ahi - _WINDOW) // 2
            if (match := self._search(start, start + _WINDOW, blo, bhi)).size >= _ANCHOR:
                return match
        return self._search(alo, ahi, blo, bhi)

    def _common(self, in_old: Iterable[int], in_new: Iterable[int]) -> int:
        same = map(eq, map(self._old.__getitem__, in_old), map(self._new.__getitem__, in_new))
        return sum(takewhile(bool, same))

    def _search(self, alo: int, ahi: int, blo: int, bhi: int) -> Match:
        if (cost := self._cost_up_to[ahi] - self._cost_up_to[alo]) > self._effort_left:
            return Match(alo, blo, 0)
        self._effort_left -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)
