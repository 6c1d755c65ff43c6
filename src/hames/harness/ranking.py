"""Ranking entries by relevance to a request.

There is no index to build: a request's substring scans cost less than making one, match stems,
and work for scripts that put no spaces between words.
"""

import math
import re
import string
from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate

from hames.harness.entries import Entry

_MARKS = (string.punctuation + string.whitespace).encode()
_FOLD = bytes.maketrans(_MARKS, b" " * len(_MARKS)).lower()
_UNSPACED = r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+"
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a about all also an and any are as at be but by can do does for from has have how i if in "
        "into is it its me my no not of on or our please so than that the their them then there "
        "these this to us was we were what when where which who why will with would you your",
    )
)
_SCANNED = 9_000_000  # bytes for one request: the more entries there are, the fewer words count
_REMEMBERED = 500
_READ = 2000  # characters of an entry that count


class Ranker:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        texts = [f" {e.title} \1 {e.description} {e.content[:_READ]} " for e in self.entries]
        if not all(map(str.isascii, texts)):  # one character a byte, so that lengths are offsets
            texts = [text if text.isascii() else _bytes(text).decode("latin-1") for text in texts]
        self._starts = [0, *accumulate(map(len, texts))]
        self._text = "".join(texts).encode("latin-1").translate(_FOLD)
        self._gains: dict[str, dict[int, float]] = {}  # by term; siblings ask similar things

    def best(self, query: str) -> list[Entry]:
        """Return the matching entries, best first. Ties go to the later entry."""
        scores: dict[int, float] = {}
        most = min(max(_SCANNED // (len(self._text) + 1), 8), 150)
        for term in _terms(query, most) if self.entries else ():
            if len(self._gains) > _REMEMBERED:
                self._gains.clear()
            if term not in self._gains:
                self._gains[term] = self._gains_of(_bytes(term))
            for index, gain in self._gains[term].items():
                scores[index] = scores.get(index, 0.0) + gain
        order = sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)
        return [self.entries[index] for index in order]

    def _gains_of(self, term: bytes) -> dict[int, float]:
        """Score the entries that hold `term`.

        Rare terms count more, and so do titles (ended by byte 1).
        """
        find = self._text.find
        starts = self._starts
        at = 0
        titled: dict[int, bool] = {}
        while (at := find(term, at)) >= 0:
            index = bisect(starts, at) - 1
            titled[index] = find(1, starts[index], at) < 0
            at = starts[index + 1]
        weight = math.log(1 + (len(self.entries) - len(titled) + 0.5) / (len(titled) + 0.5))
        return {index: weight * 1.5 if title else weight for index, title in titled.items()}


def _bytes(text: str) -> bytes:
    return text.casefold().encode("utf-8", "replace")


def _terms(query: str, most: int) -> list[str]:
    """Extract at most `most` search terms, preferring long ones near the request's start or end."""
    query = query if len(query) < 4000 else f"{query[:2000]} {query[-2000:]}"
    found = []
    query = query if query.isascii() else re.sub(_UNSPACED, r" \g<0> ", query)
    words = [w for w in dict.fromkeys(re.findall(r"[^\W_]+", query.casefold())) if w not in _COMMON]
    for word in dict.fromkeys(words[:most] + words[-most:]):
        if not word.isascii() and re.match(_UNSPACED, word):
            found += [word[at : at + 2] for at in range(max(len(word) - 1, 1))]
        else:
            stem = re.sub(r"(?<=\w{4})(ing|ed|ies|es|e|y)$|(?<=\w{3})s$", "", word)
            found.append(f" {word} " if word.isdigit() or len(word) < 3 else f" {stem}")
    terms = list(dict.fromkeys(found))
    ends = dict.fromkeys(terms[:most] + terms[-most:])
    return sorted(ends, key=len, reverse=True)[:most]
