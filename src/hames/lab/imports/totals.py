"""Tell a spreadsheet's rows of totals and means from tasks that are named like them."""

from collections.abc import Sequence
from decimal import Decimal
from statistics import fmean

from hames.lab.imports.result import Result

_SUMS = ("total", "totals", "grand total", "subtotal", "sum")
_MEANS = ("mean", "average", "avg", "overall")


def names_total(text: str) -> bool:
    return _word(text) in (*_SUMS, *_MEANS)


def mark_totals(results: Sequence[Result]) -> None:
    """Set `is_total` on the rows of one table that sum others up. A name's rows go together."""
    if all(each.named_like_total for each in results):
        return
    for name in dict.fromkeys(each.task for each in results if each.named_like_total):
        variants: dict[tuple[str, str, str], list[Result]] = {}
        for each in results:
            if not each.is_total:
                variants.setdefault((each.variant, each.harness, each.model), []).append(each)
        if _sums_up(name, list(variants.values())):
            for each in results:
                each.is_total |= each.task == name


def _sums_up(name: str, variants: Sequence[Sequence[Result]]) -> bool:
    """Whether every row of this name has the sum or mean of its variant's other rows.

    A task can have that by chance, as when all score 1. So the rows must also come last, or have
    a score that no task has.
    """
    last, stands_out = True, False
    for rows in variants:
        tasks = _scores([row for row in rows if not row.named_like_total])
        start = 0
        for at, row in enumerate(rows):
            if row.task != name:
                continue
            above = _scores([each for each in rows[:at] if each.task != name])
            parts, start = (tasks, above, _scores(rows[start:at])), at + 1
            last = last and all(each.named_like_total for each in rows[at:])
            if row.score is None or not tasks:
                continue
            unique = row.score not in tasks
            stands_out |= unique
            if not any(_matches(name, row.score, part, unique) for part in parts if part):
                return False
    return last or stands_out


def _matches(name: str, score: float, scores: Sequence[float], unique: bool) -> bool:
    """A score that no task has may be rounded, and may be a mean that is called a total."""
    total, mean = sum(scores), fmean(scores)
    if not unique:
        return abs(score - (total if _word(name) in _SUMS else mean)) <= 0.005
    decimals = max(0, -int(Decimal(f"{score:.10g}").as_tuple().exponent))
    return min(abs(score - total), abs(score - mean)) <= 0.501 / 10.0**decimals


def _scores(rows: Sequence[Result]) -> list[float]:
    return [row.score for row in rows if row.score is not None]


def _word(text: str) -> str:
    return text.casefold().rstrip(":")
