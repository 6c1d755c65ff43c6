"""Questions from any agent to the user.

They are in the root's journal, so they outlast a crash. The cell that asked does not: then the
agent goes on waiting, and gets the answer as a message.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from hames.agent import Hames, Session, Tree, recover
from hames.agent.operations import Trait
from hames.config import HamesError, UsageError
from hames.features.contracts import Questions
from hames.journal import Event, new_id
from hames.journal import events as e
from hames.journal.questions import outcome, pick
from hames.wire.text import encodable

ANSWERING = Trait.REPEATABLE | Trait.STARTS_HOST | Trait.DURABLE
_LONGEST_QUESTION = 20_000
_MOST_OPTIONS = 20
_MOST_OPEN = 40
_NOBODY = (
    "Nobody can answer a question in this run. Decide for yourself, and say what you assumed. If "
    "you cannot go on without a person, call `await goal.block(reason)` and end your turn."
)
_NOBODY_FOR_CHILD = "Nobody can answer a question in this run. Decide, or tell your parent."


class NoAnswer(HamesError):
    pass


def setup(hames: Hames) -> None:
    hames.parts[Questions] = Asking
    hames.requests.add("ask")(_ask)
    hames.operations.add("answer", ANSWERING)(_answer)
    hames.operations.add("deny", ANSWERING)(_deny)
    hames.before_step(_tell_unheard)
    hames.on_event.of(e.Received, e.Ended, e.Removed, e.Branched)(_withdraw_outdated)
    hames.on_recover(_withdraw_hopeless)


class Asking(Questions):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        # By question: what a kernel's request waits for, and the cell that made the request.
        self._waiting: dict[str, tuple[asyncio.Future[e.QuestionClosed], int]] = {}

    def open(
        self,
        session: Session,
        text: str,
        options: Sequence[str] = (),
        *,
        access: e.Access | None = None,
        details: str = "",
        topic: str = "",
    ) -> e.Question:
        root = self.tree.root
        if not session.state.active:
            raise UsageError("You can ask only during your turn.")
        if len(root.state.questions) >= _MOST_OPEN:
            raise UsageError(f"{_MOST_OPEN} questions are open already. Wait for their answers.")
        question = e.Question(new_id(), session.id, text, tuple(options), access, details, topic)
        root.record(question)
        return root.state.questions[question.id]

    async def wait(self, session: Session, question: e.Question) -> e.QuestionClosed:
        closed: asyncio.Future[e.QuestionClosed] = asyncio.get_running_loop().create_future()
        self._waiting[question.id] = closed, _running_cell(session)
        kernel = session.kernel.current
        session.runner.give_slot()
        try:
            async with self.tree.hooks.working(session, "ask"):
                return await closed
        except asyncio.CancelledError:
            # If the cell or its kernel was cut off, the question stays.
            if kernel and kernel.alive and not (self.tree.closing or self.tree.broken):
                self.close(question, "withdrawn")
            raise
        finally:
            del self._waiting[question.id]

    def find(self, session: Session, id: str) -> e.Question:
        return pick(self.tree.root.state, session.id, id)

    def close(self, question: e.Question, outcome: Any, text: str = "") -> None:
        tree = self.tree
        if question.id not in tree.root.state.questions:
            return
        asker = tree.sessions.get(question.asker)
        turn = asker.state.turns if asker else 0
        closed = e.QuestionClosed(question.id, outcome, text, turn, self.waiting_cell(question))
        tree.root.record(closed)
        if (waiter := self._waiting.get(question.id)) and not waiter[0].done():
            waiter[0].set_result(closed)
        if asker and outcome != "withdrawn":
            if not closed.cell:
                _tell(asker, question, closed)
            recover(tree)
        if asker and asker.runner.task:
            tree.wake(asker)

    def waiting_cell(self, question: e.Question) -> int:
        """The number of the cell that asked, if it still runs and waits; else 0."""
        asker = self.tree.sessions.get(question.asker)
        _, cell = self._waiting.get(question.id, (None, 0))
        return cell if asker and cell == _running_cell(asker) else 0


def _running_cell(session: Session) -> int:
    return session.state.running.cell if session.state.running else 0


async def _ask(session: Session, text: str, options: list[str]) -> str:
    if not text.strip() or len(text) > _LONGEST_QUESTION:
        raise UsageError(f"A question has 1 to {_LONGEST_QUESTION:,} characters.")
    if len(options) > _MOST_OPTIONS or not all(option.strip() for option in options):
        raise UsageError(f"Give at most {_MOST_OPTIONS} options, and no empty one.")
    if not session.tree.can_ask:
        raise NoAnswer(_NOBODY_FOR_CHILD if session.parent else _NOBODY)
    questions = session.tree.part(Questions)
    question = questions.open(session, text.strip(), list(dict.fromkeys(options)))
    closed = await questions.wait(session, question)
    if closed.outcome != "answered":
        raise NoAnswer(outcome(question, closed))
    return closed.text


async def _answer(session: Session, text: str, id: str = "") -> None:
    """Answer with an option, its number, or any other text."""
    if not (text := encodable(text).strip()):
        raise UsageError("The answer is empty.")
    for earlier, closed in session.tree.root.state.answers:
        if (closed.id, closed.outcome, closed.text) == (id, "answered", _meant(earlier, text)):
            return  # a retry
    questions = session.tree.part(Questions)
    question = questions.find(session, id)
    if question.access:
        root = session.tree.root.id
        raise UsageError(
            f"That is a request for access. Use `hames allow {root}` or `hames deny {root}`."
        )
    questions.close(question, "answered", _meant(question, text))


def _meant(question: e.Question, text: str) -> str:
    options = question.options
    named = {str(number): option for number, option in enumerate(options, 1)}
    if any(option.strip().isdecimal() for option in options):
        named = {}  # "2" would be ambiguous
    named |= {option.strip().casefold(): option for option in options}
    return text if text in options else named.get(text.casefold(), text)


async def _deny(session: Session, reason: str = "", id: str = "") -> None:
    """Refuse a request for access, or decline to answer a question."""
    if all(
        (each.id, each.outcome) != (id, "denied") for _, each in session.tree.root.state.answers
    ):
        questions = session.tree.part(Questions)
        questions.close(questions.find(session, id), "denied", encodable(reason).strip())


def _tell(asker: Session, question: e.Question, closed: e.QuestionClosed) -> None:
    if not question.topic:
        again = " Try it again." if closed.outcome == "allowed" else ""
        asker.tell(outcome(question, closed) + again, id=f"question-{question.id}")


def _tell_unheard(session: Session) -> None:
    """Send the answers that no cell lived to return. Their ids keep them from coming twice."""
    state = session.state
    for question, closed in session.tree.root.state.answers:
        if (question.asker, closed.turn) == (session.id, state.turns) and state.active:
            returned = closed.cell and state.finished_cell >= closed.cell
            if closed.outcome != "withdrawn" and not returned:
                _tell(session, question, closed)


def _withdraw_outdated(session: Session, event: Event) -> None:
    """A question ends with its asker's run, or when the user writes and no cell waits for it."""
    if not session.tree.root.state.questions:
        return
    asking = session.tree.part(Asking)
    user_wrote = isinstance(event, e.Received) and event.source == "user"
    for question in session.questions:
        ended = isinstance(event, e.Ended | e.Removed | e.Branched)
        if ended or (user_wrote and not asking.waiting_cell(question)):
            asking.close(question, "withdrawn")


def _withdraw_hopeless(tree: Tree) -> None:
    for question in list(tree.root.state.questions.values()):
        asker = tree.sessions.get(question.asker)
        if not (asker and asker.state.active and tree.can_ask):
            tree.part(Questions).close(question, "withdrawn")
