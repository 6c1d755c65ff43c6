"""Quote what the agent said in a stopped run, for the person who has to restart it."""

from itertools import islice

from hames.agent.session import Session
from hames.journal import events as e
from hames.journal import read_branch_back
from hames.wire.text import clip

_LONG_ANSWERS = 2
_EVENTS = 5000  # how far back to look
_LONGEST = 4000


def explanation(session: Session, shown: str) -> str:
    """The agent's distinct answers, oldest first, or else its last remark while working.

    An agent that is sent on explains itself once, and after that only says "as I said".
    What is in `shown` already is left out.
    """
    answers, remark = _said(session)
    if answers and shown.startswith(answers[-1]):
        return "\n".join(_earlier(answers[:-1]))
    if not answers:
        return f"The agent last said: {clip(remark, _LONGEST)}" if remark else ""
    lines = [*_earlier(answers[:-1]), f"The agent's last answer: {answers[-1]}"]
    if remark:
        lines.append(f"Since then it said: {clip(remark, _LONGEST)}")
    return "\n".join(lines)


def _earlier(answers: list[str]) -> list[str]:
    """Quote the first answer and the longest ones."""
    chosen = answers[:1] + sorted(answers[1:], key=len)[-_LONG_ANSWERS:]
    return [f"The agent said earlier: {clip(text, _LONGEST)}" for text in answers if text in chosen]


def _said(session: Session) -> tuple[list[str], str]:
    """The answers of this run, and the newest remark that came after them."""
    state, path = session.state, session.journal.path
    answers = list[str]()
    remark = ""
    for event in islice(read_branch_back(path, path.stat().st_size, state), _EVENTS):
        if event.seq < state.begun:
            break
        if isinstance(event, e.Replied) and (text := event.message.text.strip()):
            if event.message.calls:
                remark = remark or ("" if answers else text)
            elif not any(text in each for each in answers):
                answers.append(text)
    return answers[::-1], remark
