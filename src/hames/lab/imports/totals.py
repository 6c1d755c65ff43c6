"""Tell a spreadsheet's rows of totals and means from tasks that are named like them."""

import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from statistics import fmean

from hames.lab.imports.result import Result

_SUMS = ("total", "totals", "grand total", "subtotal", "sum")
_MEANS = ("mean", "average", "avg", "overall", "accuracy", "pass rate", "success rate")
_OTHER_FIGURES = ("median", "std", "std dev", "stdev", "sd", "standard deviation")
_PASS_OR_FAIL: set[float | None] = {None, 0, 1}
_ADDITIONS = re.compile(r" *[(\[].*[)\]]| (?:scores?|accuracy|of all(?: tasks)?)\b|[ .:%]+$")


def names_total(text: str) -> bool:
    return _word(text) in (*_SUMS, *_MEANS, *_OTHER_FIGURES)


def name_last_mean(results: Sequence[Result]) -> None:
    """Whatever its name, a last row is suspect if all others pass or fail and it is in between."""
    last = [each for each in results if each.task == results[-1].task]
    others = {each.score for each in results[: -len(last)] if not each.named_like_total}
    stands_out = others <= _PASS_OR_FAIL and {each.score for each in last} - _PASS_OR_FAIL
    if stands_out and len(results) > 5 * len(last):
        for each in last:
            each.named_like_total = True


def mark_totals(results: Sequence[Result]) -> None:
    """Set `is_total` on the rows of one table that sum others up. A name's rows go together.

    A task can have the others' sum or mean by chance, as when all score 1. So a total must have a
    score that no task has, or else come last in a table where no task has such a name.
    """
    named = [each for each in results if each.named_like_total]
    if len(named) in (0, len(results)):
        return
    usual = _PASS_OR_FAIL | {each.score for each in results if not each.named_like_total}
    for name in dict.fromkeys(each.task for each in named if each.score not in usual):
        if all(_sums_up(name, rows, usual, either=True) for rows in _by_variant(results)):
            for each in named:
                each.is_total |= each.task == name
    for rows in _by_variant(results):
        names = [row.task for row in rows if row.named_like_total]
        last = all(row.named_like_total for row in rows[len(rows) - len(names) :])
        if not (last and all(_sums_up(name, rows, usual, either=False) for name in set(names))):
            return
    for each in named:
        each.is_total = True


def _by_variant(results: Sequence[Result]) -> Iterable[list[Result]]:
    variants: dict[tuple[str, str, str], list[Result]] = {}
    for each in results:
        if not each.is_total:
            variants.setdefault((each.variant, each.harness, each.model), []).append(each)
    return variants.values()


def _sums_up(name: str, rows: Sequence[Result], usual: Collection[object], *, either: bool) -> bool:
    """Whether each row of this name sums up all tasks, those above it, or those since the last.

    With `either`, a total may hold a mean, and a mean a total.
    """
    tasks = _scores([row for row in rows if not row.named_like_total])
    figures = (sum, fmean) if either else (sum,) if _word(name) in _SUMS else (fmean,)
    start = 0
    for at, row in enumerate(rows):
        if row.task != name or row.score is None or not tasks:
            continue
        above = _scores([each for each in rows[:at] if each.task != name])
        parts = filter(None, (tasks, above, _scores(rows[start:at])))
        slack = 0.005 if row.score in usual else _rounding(row.score)
        if all(abs(row.score - figure(part)) > slack for part in parts for figure in figures):
            return False
        start = at + 1
    return True


def _rounding(score: float) -> float:
    """How far a figure may be from this score, if that was rounded to its last digit."""
    return 0.501 * 10.0 ** min(0, int(Decimal(f"{score:.10g}").as_tuple().exponent))


def _scores(rows: Sequence[Result]) -> list[float]:
    return [row.score for row in rows if row.score is not None]


def _word(text: str) -> str:
    """As `mean` for "Mean score (n=6):"."""
    return _ADDITIONS.sub("", text[:100].casefold())
