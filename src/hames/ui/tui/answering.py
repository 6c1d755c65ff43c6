"""Put one open question to the user, and send their reply. The chat and the Agents View use it."""

import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from textual.app import App

from hames.journal import events as e
from hames.journal.questions import PLAN, SCOPES
from hames.ui.tui import forms
from hames.ui.tui.choice import Choice, Form
from hames.ui.tui.editor import edit_outside
from hames.ui.tui.typeahead import Typeahead

Reply = tuple[str, dict[str, str]]  # an operation, and its arguments but for the question's id


class Answering:
    def __init__(self, typeahead: Typeahead, env: Mapping[str, str]) -> None:
        self._typeahead, self._env = typeahead, env
        self.shown: dict[str, float] = {}  # by question: when the user last had it before them
        self._words: dict[str, str] = {}  # by question: written, and not sent
        self._plans: dict[str, str] = {}  # by question: the user's own version
        self._open: tuple[str, Choice] | None = None

    def next_of(self, questions: list[e.Question]) -> e.Question:
        """One that the user has put off comes last."""
        return min(questions, key=lambda each: self.shown.get(each.id, 0))

    async def run(
        self,
        app: App[Any],
        question: e.Question,
        asker: str,
        call: Callable[..., Awaitable[object]],
        *,
        unasked: bool = False,
    ) -> bool:
        """Return whether the user replied."""
        if question.topic == PLAN:
            reply = await self._decide_on_plan(app, question, unasked)
        elif access := question.access:
            form = forms.for_request(question, access, asker)
            reply = _to_request(await self._ask(question, form, unasked))
        else:
            picked = await self._ask(question, forms.for_question(question, asker), unasked)
            text = question.options[picked] if isinstance(picked, int) else picked
            reply = ("answer", {"text": text}) if text else None
        if reply:
            await call(reply[0], id=question.id, **reply[1])
        return bool(reply)

    def close_unless_among(self, ids: Collection[str]) -> None:
        """Close the dialog of a question that was withdrawn, or answered elsewhere."""
        if self._open and self._open[0] not in ids:
            dialog = self._open[1]
            self._open = None
            self._typeahead.divert()  # or the rest of an answer would be sent as a message
            self._typeahead.keep(dialog.words)
            dialog.close()

    async def _ask(self, question: e.Question, form: Form, unasked: bool) -> int | str | None:
        dialog = Choice(form, self._typeahead, self._words.get(question.id, ""))
        self._open = question.id, dialog
        try:
            return await dialog.show(unasked=unasked)
        finally:
            self._open = None
            self._words[question.id] = "" if dialog.words.isdecimal() else dialog.words
            if not dialog.gave_way:
                self.shown[question.id] = time.monotonic()

    async def _decide_on_plan(
        self, app: App[Any], question: e.Question, unasked: bool
    ) -> Reply | None:
        while True:
            plan = self._plans.get(question.id) or question.details
            is_edited = plan != question.details
            picked = await self._ask(question, forms.for_plan(plan, is_edited=is_edited), unasked)
            if picked != forms.EDIT:
                break
            self._plans[question.id] = edit_outside(app, f"{plan}\n", self._env, "plan.md").strip()
            unasked = False
        if picked == forms.ACCEPT:
            return "plan.accept", {"text": plan if is_edited else ""}
        if picked == forms.REJECT:
            return "deny", {}
        own = f"\n\nStart from my version of the plan:\n\n{plan}" if is_edited else ""
        return ("answer", {"text": f"{picked}{own}"}) if picked else None


def _to_request(picked: int | str | None) -> Reply | None:
    if picked is None:
        return None
    if isinstance(picked, str):
        return "deny", {"reason": picked}
    return ("allow", {"scope": [*SCOPES][picked]}) if picked < len(SCOPES) else ("deny", {})
