"""LongBench Pro. Each type of task has its metric, over the lines after the last `[Answer]`."""

import json
from collections.abc import Callable, Iterator
from itertools import combinations
from math import comb

from hames.lab.benchmarks.ranking import ndcg
from hames.lab.benchmarks.source import Source, rows_in
from hames.lab.tasks import Task, digest
from hames.lab.tasks.readers import Item, Note
from hames.lab.tasks.table import Row
from hames.wire.text import counted

_SUMMARIES = ("T4.1", "T4.2")


def read(source: Source) -> Iterator[Item]:
    column = "question_" + source.option("questions", "nonthinking", ("nonthinking", "thinking"))

    def task(row: Row) -> Task:
        kind = row.word("secondary_task", needed=True).split()[0]
        if kind not in (*_METRICS, *_SUMMARIES):
            raise row.error(f"LongBench Pro has no `secondary_task` {kind!r}.")
        answer = row.nested("answer")
        if not (isinstance(answer, list) and answer and all(isinstance(a, str) for a in answer)):
            raise row.error('`answer` is a list of texts, as in ["B"].')
        context = row.text("context", needed=True)
        return Task(
            id=f"longbench-pro/{row.word('id', needed=True)}",
            prompt=row.text(column, needed=True),
            answer=json.dumps(answer, ensure_ascii=False),
            grader="longbench_pro",
            options={"type": kind},
            group=row.word("primary_task"),
            cluster=digest(context),
            context=context,
            public="LongBench Pro",
        )

    summaries = 0
    for each in source.tasks(rows_in(source.path), task):
        if each.options["type"] in _SUMMARIES:
            summaries += 1
        else:
            yield each
    if summaries:
        yield Note(
            f"Left out: {counted(summaries, 'task')} of LongBench Pro's type T4, summaries, whose "
            "score needs an embedding model."
        )


def score(task: Task, reply: str) -> float:
    mark = "[Answer]" if "[Answer]" in reply else "[答案]"
    given = [_plain(line) for line in reply.rpartition(mark)[2].strip().split("\n")]
    gold = [_plain(line) for line in json.loads(task.answer)]
    value = _METRICS[task.options["type"]](gold, given) if reply else 0.0
    return value if value <= 1 else 0.0  # as officially; a repeated answer can cause it


def _plain(line: str) -> str:
    return " ".join(line.lower().split())


def _first_line(gold: list[str], given: list[str]) -> float:
    return float(gold[0] == given[0])


def _f1(gold: list[str], given: list[str]) -> float:
    return 2 * len({*gold} & {*given}) / (len({*gold}) + len({*given}))


def _found(gold: list[str], given: list[str]) -> float:
    return sum(line in given for line in gold) / len(gold)


def _ranking(gold: list[str], given: list[str]) -> float:
    """A line that is repeated stands at its last place."""
    gains = {line: len(gold) - place for place, line in enumerate(gold)}
    return ndcg([*dict.fromkeys(reversed(given))][::-1], gains, len(gold))


def _pairs_in_order(gold: list[str], given: list[str]) -> float:
    """The share is of the reply's pairs, so a short reply in the right order scores 1."""
    places = {line: place for place, line in enumerate(given)}
    present = [places[line] for line in gold if line in places]
    return sum(a < b for a, b in combinations(present, 2)) / max(comb(len(given), 2), 1)


_METRICS: dict[str, Callable[[list[str], list[str]], float]] = {
    **dict.fromkeys(("T1.1", "T1.2"), _ranking),
    **dict.fromkeys(("T2.1", "T2.2", "T6.3"), _pairs_in_order),
    **dict.fromkeys(("T3.1", "T3.2", "T11.1", "T11.2"), _first_line),
    **dict.fromkeys(("T5.1", "T5.2", "T6.2", "T7.1", "T7.2", "T7.3", "T9.1", "T9.2"), _f1),
    **dict.fromkeys(("T6.1", "T8.1", "T8.2", "T8.3", "T10.1", "T10.2"), _found),
}
