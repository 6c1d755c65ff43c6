"""Public sets that come as rows, each known by its columns. The prompts are our own wording."""

from collections.abc import Callable, Collection

from hames.lab.tasks.programs import HUMANEVAL
from hames.lab.tasks.scoring import PAIR, oolong_gold
from hames.lab.tasks.table import Row
from hames.lab.tasks.task import Task, digest, text_files


def reader_for(columns: Collection[str]) -> Callable[[Row], Task] | None:
    return next((read for marks, read in _READERS if all(m in columns for m in marks)), None)


def _oolong(row: Row) -> Task:
    answer = row.text("answer", needed=True).strip()
    try:
        oolong_gold(answer)
    except ValueError:
        raise row.error(f"`answer` {answer[:60]!r} is not a list such as [12].") from None
    # Never `context_window_text_with_labels`, which gives the answer away.
    context = row.text("context_window_text", needed=True)
    question = row.text("question", needed=True)
    return Task(
        id=row.word("id") or digest((context, question)),
        prompt=question,
        answer=answer,
        grader="oolong",
        options={"type": row.word("answer_type")},
        group=row.word("task_group"),
        cluster=digest(context),
        context=context,
        public=row.word("public") if "public" in row.values else "OOLONG",
    )


def _pairs(row: Row) -> Task:
    context = row.text("context_window_text") or row.text("context", needed=True)
    question = row.text("question", needed=True)
    answer = row.values["answer"]
    if isinstance(answer, list):
        answer = " ".join(
            f"({a[0]}, {a[1]})" if isinstance(a, list) and a[1:] else str(a) for a in answer
        )
    if not isinstance(answer, str) or (answer.strip(" []") and not PAIR.search(answer)):
        raise row.error(
            'OOLONG-Pairs has answers such as ["(1, 2)"]. For your own tasks, name the column '
            "`prompt`, not `question`. For OOLONG-real, name the file as oolong-real:PATH."
        )
    return Task(
        id=row.word("id") or digest((context, question)),
        prompt=question,
        answer=answer,
        grader="pairs",
        cluster=digest(context),
        context=context,
        public="OOLONG-Pairs",
    )


def _longbench(row: Row) -> Task:
    if (answer := row.word("answer").upper()) not in tuple("ABCD"):
        raise row.error(f"`answer` is A, B, C or D, not {answer[:20]!r}.")
    choices = (f"({c}) {row.text(f'choice_{c.lower()}', needed=True).strip()}" for c in "ABCD")
    context, question = row.text("context", needed=True), row.text("question", needed=True)
    return Task(
        id=row.word("_id") or digest((context, question)),
        prompt="\n".join(
            [
                f"Answer this from the attached text: {question.strip()}",
                *choices,
                'End with "The correct answer is (X)", where X is the letter.',
            ]
        ),
        answer=answer,
        grader="longbench",
        group=row.word("domain"),
        cluster=digest(context),
        context=context,
        public="LongBench v2",
    )


def _humaneval(row: Row) -> Task:
    stub = row.text("prompt", needed=True)
    name = row.word("entry_point", needed=True)
    test = f"{row.text('test', needed=True)}\ncheck({name})\n"
    return Task(
        id=row.word("task_id", needed=True),
        prompt=f"Complete `{name}` in solution.py, which holds this:\n\n```python\n{stub}```",
        grader="command",
        command='"$HAMES_PYTHON" -I "$HAMES_CHECKS/run.py"',
        timeout=30,
        rewarded=True,
        files=text_files({"solution.py": stub}),
        checks=text_files({"run.py": HUMANEVAL, "stub.py": stub, "test.py": test}),
        public="HumanEval",
    )


_READERS = (
    (("context_window_text", "answer_type"), _oolong),
    (("question", "choice_a", "choice_d"), _longbench),
    (("task_id", "entry_point", "test"), _humaneval),
    (("question", "answer", "context_window_text"), _pairs),
    (("question", "answer", "context"), _pairs),
)
