"""`hames answer`, `allow` and `deny`: reply to what a session asks."""

import argparse
import asyncio
import os
from typing import Any

from hames.agent import Opening
from hames.config import HamesError, Home, UsageError
from hames.host import connect
from hames.journal import Folder, catalog, load
from hames.journal.events import Question
from hames.journal.questions import PLAN, SCOPES, described, pick
from hames.ui.editing import edited
from hames.ui.progress import Progress
from hames.ui.questions import how_to_answer, question_text
from hames.ui.terminal import (
    Parser,
    confirmed,
    interactive,
    print_json,
    print_text,
)
from hames.wire.text import encodable


def answer(argv: list[str]) -> int:
    parser = _parser("answer", "Answer a session's open question. Without TEXT, show it.")
    parser.add_argument(
        "words", nargs="*", default=[], metavar="TEXT", help="an option, its number, or any text"
    )
    parser.add_argument("--edit", action="store_true", help="accept its plan as you edit it")
    asker = _Asker(parser.parse_intermixed_args(argv))
    if asker.args.edit:
        return _edit_plan(asker)
    text = encodable(" ".join(asker.args.words))
    if asker.unasked_plan and (text or not asker.args.json):
        return _decide_plan(asker, text)
    if text:
        return asker.reply(asker.question().id, "answer", "Answered.", text=text)
    if asker.args.json:
        print_json(asker.open)
        return 0
    for each in asker.open:
        print_text(f"{asker.text_of(each)}\n{how_to_answer(each, asker.found.root)}\n")
    if not asker.open:
        print(f"Session {asker.found.id} has no open question.")
    return 0


def _decide_plan(asker: "_Asker", text: str) -> int:
    """Show or decide a plan that its run has ended with."""
    root, word = asker.found.root, text.strip().lower()
    if word in ("accept", "reject"):
        return asker.reply(None, f"plan.{word}", f"The plan is {word}ed.")
    how = (
        f"hames answer {root} accept|reject, or --edit to accept your own version. To have it "
        f"revised: hames send {root} TEXT"
    )
    if text:
        raise UsageError(f"Session {root} has a plan that waits for you: {how}")
    print_text(f"{asker.unasked_plan}\n{how}")
    return 0


def _edit_plan(asker: "_Asker") -> int:
    state = asker.state
    if asker.args.words:
        raise UsageError("--edit takes no text. It opens the plan in $EDITOR.")
    if not (state.is_planning and state.plan and state.plan.text):
        raise UsageError(f"Session {asker.found.root} has no plan to edit.")
    id = next((each.id for each in state.questions.values() if each.topic == PLAN), "")
    if not (text := edited(asker.home, os.environ, f"{state.plan.text}\n", "plan.md").strip()):
        raise HamesError("The edited plan is empty, so nothing was accepted.")
    return asker.reply(id, "plan.accept", "The plan is accepted.", text=text)


def allow(argv: list[str]) -> int:
    parser = _parser("allow", "Allow what a session asks for. `hames answer SESSION` shows it.")
    parser.add_argument("--for", dest="scope", choices=list(SCOPES), default="once")
    asker = _Asker(parser.parse_args(argv))
    question, scope = asker.question(), asker.args.scope
    if not question.access:
        how = how_to_answer(question, asker.found.root)
        raise UsageError(f"That is a question, not a request for access: {how}")
    if question.details and not asker.args.json:
        print_text(asker.text_of(question))
        if interactive() and not confirmed("Allow it?"):
            return 1
    done = f"The agent may {described(question.access)} ({SCOPES[scope]})."
    return asker.reply(question.id, "allow", done, scope=scope)


def deny(argv: list[str]) -> int:
    parser = _parser("deny", "Refuse what a session asks for, or decline to answer its question.")
    parser.add_argument(
        "words", nargs="*", default=[], metavar="REASON", help="the agent is told this"
    )
    asker = _Asker(parser.parse_intermixed_args(argv))
    reason = encodable(" ".join(asker.args.words))
    return asker.reply(asker.question().id, "deny", "Denied.", reason=reason)


def _parser(name: str, description: str) -> Parser:
    parser = Parser(prog=f"hames {name}", description=description)
    parser.add_argument("session")
    parser.add_argument("--id", default="", help="which one, if several are open")
    parser.add_argument("--json", action="store_true")
    return parser


class _Asker:
    """The session that the arguments name. Its questions are read without a host."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.home = Home.find(os.environ)
        self.found = found = catalog.find(self.home, args.session)
        self.state = load(Folder.of(self.home, found.root).journal(found.root)).state
        questions = self.state.questions.values()
        self.open = [each for each in questions if found.id in (found.root, each.asker)]

    @property
    def unasked_plan(self) -> str:
        """A plan with no open question: from a headless run, or after a stop or a rejection."""
        state = self.state
        if state.questions or state.active or self.args.id or self.found.id != self.found.root:
            return ""
        return state.plan.text if state.plan and state.is_planning else ""

    def text_of(self, question: Question) -> str:
        if question.asker == self.found.root:
            return question_text(question)
        child = load(Folder.of(self.home, self.found.root).journal(question.asker)).state
        return question_text(question, child.name or question.asker)

    def question(self) -> Question:
        return pick(self.state, self.found.id, self.args.id)

    def reply(self, id: str | None, op: str, done: str, **args: Any) -> int:
        async def call() -> None:
            opening = Opening(resume=self.found.root, warm=False)
            async with await connect(
                self.home, os.environ, opening, Progress(quiet=True)
            ) as client:
                await client.call(op, **args if id is None else args | {"id": id})

        asyncio.run(call())
        if self.args.json:
            print_json({"type": op, "session": self.found.id, "id": id or ""})
        else:
            print_text(done)
        return 0
