"""Results in a plain table: a row for each trial, or the variants side by side."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from hames.config import UsageError
from hames.lab.imports.result import Result
from hames.lab.imports.totals import mark_totals, name_last_mean, names_total
from hames.lab.plan import OWN
from hames.lab.tasks.table import TRUTHS, Row, column_name, read_rows
from hames.models import Usage

# Each meaning's columns, the preferred first. In older verifiers, `task` names the environment.
_COLUMNS = {
    "task": "example_id task_id instance_id question_id problem_id "
    "task task_name id problem question item",
    "score": "score reward correct passed pass solved resolved success accuracy result",
    "variant": "variant arm condition system method",
    "harness": "harness agent scaffold",
    "model": "model",
    "repeat": "repeat trial attempt epoch seed run",
    "group": "group category",
    "cluster": "cluster",
    "set": "set",
    "tokens": "tokens total_tokens",
    "input": "input_tokens prompt_tokens",
    "output": "output_tokens completion_tokens",
    "cost": "cost cost_usd",
    "failure": "failure",
    "note": "detail note notes comment comments remark remarks prompt answer",
}
_KNOWN = {name for names in _COLUMNS.values() for name in names.split()}
_SCORES = {word: float(truth) for word, truth in TRUTHS.items()}
_SCORES |= dict.fromkeys(("pass", "passed", "correct", "right", "solved", "✓", "✔"), 1.0)
_SCORES |= dict.fromkeys(("fail", "failed", "incorrect", "wrong", "unsolved", "✗", "✘"), 0.0)
_WORDS = {word for word in _SCORES if not word.isdigit()}
_NOTHING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "error"}


def results_in(path: Path, score: str) -> list[Result]:
    """`score` names the column of scores, if its name is not a usual one."""
    found: list[Result] = []
    rows = [*map(_plain, read_rows(path, _is_header, "the columns task, variant and score"))]
    for row in _without_row_numbers(rows):
        task = _text(row, "task")
        named = _named_like_total(row, task)
        try:
            results = list(_results(row, score))
        except UsageError:
            if not named:
                raise
            results = [Result(where=row.where, job="", task=task, score=None, is_total=True)]
        for result in results:
            result.named_like_total = named
        found += results
    if found and not score and len(usual := _columns(rows[0], "score")) > 1:
        taken, other = usual[:2]
        found[0].note = f"The scores are from the column `{taken}`. --score {other} takes that one."
    if rows and _is_spreadsheet(rows[-1]):
        name_last_mean(found)
    mark_totals(found)
    return found


def _without_row_numbers(rows: list[Row]) -> list[Row]:
    """Drop `id` if it numbers the tries of what a column such as `problem` names."""
    bare = [replace(row, values={k: v for k, v in row.values.items() if k != "id"}) for row in rows]
    ids, names = ({_text(row, "task") for row in each} - {""} for each in (rows, bare))
    return bare if 1 < len(names) < len(ids) and _column(bare[0], "repeat") else rows


def _results(row: Row, score: str) -> Iterator[Result]:
    if not _text(row, "task"):
        raise row.error("it names no task. Give each row a `task`.")
    column = _bare(column_name(score)) if score else _column(row, "score")
    if score and column not in row.values:
        raise row.error(f"there is no column {score!r}. It has: {', '.join(row.values)}.")
    if column:
        cost = _dollars(row, _column(row, "cost"))
        yield _result(row, _text(row, "variant", needed=True), column, _usage(row, cost), cost)
    else:
        yield from _side_by_side(row)


def _is_spreadsheet(row: Row) -> bool:
    """Spreadsheets have totals. JSON has none, nor has a table with hames's own `failure`."""
    return bool(row.delimiter) and "failure" not in row.values


def _named_like_total(row: Row, task: str) -> bool:
    if not _is_spreadsheet(row):
        return False
    return names_total(task) if task else any(names_total(row.word(name)) for name in row.values)


def _is_header(names: Collection[str]) -> bool:
    named = {_bare(name) for name in names} - {""}
    return len(named) > 1 and not named.isdisjoint(_COLUMNS["task"].split())


def _bare(name: str) -> str:
    """Drop a unit in brackets, and marks such as a star for a required column."""
    return re.sub(r"_?[(\[].*[)\]]|[*:#%]", "", name).strip("_")


def _plain(row: Row) -> Row:
    """Name the columns without their units. One in percent has that added to its values."""
    values = {}
    for name, value in row.values.items():
        in_percent = "%" in name and re.fullmatch(r"[\d.,]+", row.word(name))
        values[_bare(name)] = f"{row.word(name)}%" if in_percent else value
    return replace(row, values=values)


def _side_by_side(row: Row) -> Iterator[Result]:
    names = [name for name in row.values if name and name not in _KNOWN]
    columns = [name for name in names if not name.endswith(("_tokens", "_cost"))]
    if not columns:
        raise row.error("it has no score. Name the column `score`, or give its name with --score.")
    if all(row.word(column).casefold() in _NOTHING for column in columns):
        return  # a heading, a footnote, or a task that nobody ran
    for column in columns:
        variant = column.removesuffix("_score")
        tokens, cost = _count(row, f"{variant}_tokens"), _dollars(row, f"{variant}_cost")
        usage = None if tokens is None else Usage(tokens, cost=cost)
        yield _result(row, variant, column, usage, cost)


def _result(row: Row, variant: str, column: str, usage: Usage | None, cost: float | None) -> Result:
    score = _score(row, column)
    of_provider = _text(row, "failure") == "provider"
    return Result(
        where=row.where,
        job=row.path.name.partition(".")[0] if row.path.stem != "results" else row.path.parent.name,
        variant=variant,
        harness=_text(row, "harness", needed=not variant),
        model=_text(row, "model", needed=not variant),
        task=re.sub(r"^(\d+)\.0$", r"\1", _text(row, "task")),  # as pandas may write an id
        group=_text(row, "group"),
        cluster=_text(row, "cluster"),
        set="" if _text(row, "set") == OWN else _text(row, "set"),
        repeat=_text(row, "repeat"),
        score=score,
        is_share=row.word(column).endswith("%") or row.word(column).casefold() in _WORDS,
        failure="" if score is not None else "provider" if of_provider else "machine",
        status="done" if score is not None else "error",
        detail="" if score is not None else f"{row.where} has no score.",
        usage=usage,
        cost=cost,
    )


def _column(row: Row, meaning: str) -> str:
    return next(iter(_columns(row, meaning)), "")


def _columns(row: Row, meaning: str) -> list[str]:
    return [name for name in _COLUMNS[meaning].split() if name in row.values]


def _text(row: Row, meaning: str, *, needed: bool = False) -> str:
    """Return a label. `needed` refuses an empty cell, such as one under a merged cell."""
    column = _column(row, meaning)
    return row.word(column, needed=needed).removeprefix("'") if column else ""


def _score(row: Row, column: str) -> float | None:
    word = row.word(column).casefold()
    if word in _NOTHING or word in _SCORES:
        return _SCORES.get(word)
    if word.isalpha():
        raise row.error(
            f"`{column}` {row.word(column)!r} is not a number, or a word such as pass or fail. "
            "For a trial that has no score, leave the cell empty."
        )
    number = word.removesuffix("%").strip()
    return replace(row, values={column: number}).number(column) / (1 if number == word else 100)


def _usage(row: Row, cost: float | None) -> Usage | None:
    total, read, written = (
        _count(row, _column(row, each)) for each in ("tokens", "input", "output")
    )
    if read is not None and (written is not None or not _column(row, "output")):
        return Usage(read, written or 0, cost=cost)
    return None if total is None else Usage(total, cost=cost)


def _count(row: Row, column: str) -> int | None:
    if not column or (word := row.word(column)).casefold() in _NOTHING:
        return None
    if re.fullmatch(r"[1-9]\d{0,2}([.,' ’]\d{3})+", word):  # a count has no decimals to mistake
        return int(re.sub(r"\D", "", word))
    if (number := row.number(column)) < 0:
        raise row.error(f"`{column}` cannot be below 0.")
    return round(number)


def _dollars(row: Row, column: str) -> float | None:
    if not column or (word := row.word(column).strip("$ ")).casefold() in _NOTHING:
        return None
    return replace(row, values={column: word}).number(column)
