"""Show an open question as plain text, with the commands that answer it."""

from hames.journal import events as e
from hames.journal.questions import headline


def question_text(question: e.Question) -> str:
    options = [f"  {number}. {option}" for number, option in enumerate(question.options, 1)]
    return "\n".join(filter(None, [question.details, headline(question), *options]))


def how_to_answer(question: e.Question, root: str) -> str:
    which = f"{root} --id {question.id}"
    if question.access:
        return f"hames allow {which} [--for once|session|project], or hames deny {which} [REASON]"
    return f"hames answer {which} TEXT"
