"""Ranking texts by relevance to a request.

There is no index to build: a few dozen substring scans cost less than making one, match stems,
and work for scripts that put no spaces between words.
"""

import math
import re
import string
from collections.abc import Iterable

_SPACES = bytes.maketrans((_marks := (string.punctuation + "\n\t\r").encode()), b" " * len(_marks))
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a about all also an and any are as at be but by can do does for from has have how i if in "
        "into is it its me my no not of on or our please so than that the their them then there "
        "these this to us was we were what when where which who why will with would you your",
    )
)
_TERMS = 24
_READ = 2000  # characters of an entry that count


class Ranker:
    def __init__(self, items: Iterable[tuple[str, str]]) -> None:
        """Each item is a title and a body."""
        items = list(items)
        self._titles = [_plain(title) for title, _ in items]
        self._texts = [
            title + _plain(body[:_READ])
            for title, (_, body) in zip(self._titles, items, strict=True)
        ]

    def scores(self, query: str) -> dict[int, float]:
        """By position, for the items that match. Rare words and words in titles count most."""
        scores: dict[int, float] = {}
        for term in _terms(query):
            hits = [index for index, text in enumerate(self._texts) if term in text]
            weight = math.log(1 + (len(self._texts) - len(hits) + 0.5) / (len(hits) + 0.5))
            for index in hits:
                gain = weight * 1.5 if term in self._titles[index] else weight
                scores[index] = scores.get(index, 0.0) + gain
        return scores

    def best(self, query: str) -> list[int]:
        """The positions of the items that match, best first; of equals, the later one."""
        scores = self.scores(query)
        return sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)


def _plain(text: str) -> str:
    return f" {text.casefold().encode(errors='replace').translate(_SPACES).decode()} "


def _terms(query: str) -> list[str]:
    """Those of a long request come from its two ends, where the task is usually stated."""
    query = query if len(query) < 4000 else f"{query[:2000]} {query[-2000:]}"
    found = []
    for word in re.findall(r"[^\W_]+", _UNSPACED.sub(r" \g<0> ", query.casefold())):
        if _UNSPACED.match(word):
            found += [word[at : at + 2] for at in range(max(len(word) - 1, 1))]
        elif word not in _COMMON:
            stem = re.sub(r"(?<=\w{4})(ing|ed|ies|es|e|y)$|(?<=\w{3})s$", "", word)
            found.append(f" {word} " if word.isdigit() or len(word) < 3 else f" {stem}")
    terms = list(dict.fromkeys(found))
    return terms if len(terms) <= _TERMS else terms[: _TERMS // 2] + terms[-_TERMS // 2 :]
