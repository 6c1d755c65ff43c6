"""Show an open question as plain text, with the commands that answer it."""

from hames.journal import events as e
from hames.journal.questions import PLAN, headline


def question_text(question: e.Question, child: str = "") -> str:
    """`child` is the name of the sub-agent that asks, if one does."""
    options = [f"  {number}. {option}" for number, option in enumerate(question.options, 1)]
    asked = f"[{child}] {headline(question)}" if child else headline(question)
    return "\n".join(filter(None, [question.details, asked, *options]))


def how_to_answer(question: e.Question, root: str) -> str:
    which = f"{root} --id {question.id}"
    if question.access:
        return f"hames allow {which} [--for once|session|project], or hames deny {which} [REASON]"
    if question.topic == PLAN:
        return f"hames answer {which} accept|reject|TEXT, or --edit to accept your own version"
    return f"hames answer {which} TEXT"
