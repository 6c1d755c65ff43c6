"""Show an open question as plain text, with the commands that answer it."""

from hames.journal import events as e
from hames.journal.questions import PLAN, headline


def question_text(question: e.Question) -> str:
    options = [f"  {number}. {option}" for number, option in enumerate(question.options, 1)]
    return "\n".join(filter(None, [question.details, headline(question), *options]))


def how_to_answer(question: e.Question, root: str) -> str:
    which = f"{root} --id {question.id}"
    if question.access:
        return f"hames allow {which} [--for once|session|project], or hames deny {which} [REASON]"
    if question.topic == PLAN:
        return f"hames answer {which} accept|reject|TEXT, or --edit to accept your own version"
    return f"hames answer {which} TEXT"
