"""OOLONG-real: questions that aggregate over transcripts of a role-playing game."""

import re
from collections.abc import Iterator

from hames.lab.benchmarks.source import Source, rows_in
from hames.lab.tasks import Task, digest
from hames.lab.tasks.table import Row

_FORM = r"End with your answer in \boxed{}. Separate the items of a list with commas."
_BOXES = (r"\\boxed\{\\text\{([^}]*)\}\}", r"\\boxed\{+([^}]*)\}")


def read(source: Source) -> Iterator[Task]:
    return source.tasks(rows_in(source.path), _task)


def score(task: Task, reply: str) -> float:
    """Score the first box. A reply without one can only equal an answer that is a text."""
    box = next(filter(None, (re.search(pattern, reply) for pattern in _BOXES)), None)
    match _value(task.answer), _value(box[1]) if box else reply:
        case int(gold), int(given):
            return 0.75 ** min(abs(gold - given), 10_000)
        case str(wanted), str(said):
            return float(wanted.strip().lower() == said.strip().lower())
        case list(items), list(named) if items:
            return len({*items} & {*named}) / len(items)
    return 0.0


def _task(row: Row) -> Task:
    context = row.text("context_window_text", needed=True)
    return Task(
        id=f"oolong-real/{row.word('id', needed=True)}",
        prompt=f"{row.text('question', needed=True).strip()}\n\n{_FORM}",
        answer=row.text("answer", needed=True),
        grader="oolong_real",
        group=row.word("question_type"),
        cluster=digest(context),
        context=context,
        public="OOLONG-real",
    )


def _value(text: str) -> int | str | list[str]:
    try:
        return int(text)
    except ValueError:
        return [*filter(None, map(str.strip, text.split(",")))] if "," in text else text
