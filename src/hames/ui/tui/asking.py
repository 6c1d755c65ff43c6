"""The open questions of the chat's tree: ring for each, and show it once the user is not typing."""

import asyncio

from hames.config import UsageError
from hames.journal import events as e
from hames.ui.tui.answering import Answering
from hames.ui.tui.chat_screen import ChatScreen


class Asking:
    def __init__(self, chat: ChatScreen) -> None:
        self._chat = chat
        self._answering = Answering(chat.typeahead, chat.link.env)
        self._known: list[e.Question] = []
        self.rung: set[str] = set()  # the questions that the bell has announced
        self._is_waiting = False

    def update(self) -> None:
        chat = self._chat
        if chat.link.questions is self._known:
            return
        self._known = chat.link.questions
        ids = {question.id for question in self._known}
        self._answering.close_unless_among(ids)
        if ids - self.rung:
            self.rung |= ids
            chat.app.bell()
        if self._unshown and not self._is_waiting:
            self._is_waiting = True
            chat.start(self._show_at_a_pause())

    async def answer(self, question: e.Question | None = None, *, unasked: bool = False) -> None:
        """Show a question: by default the one that has gone longest without being shown."""
        link = self._chat.link
        if not link.questions:
            raise UsageError("No question is open in this session.")
        question = question or self._answering.next_of(link.questions)
        asker = link.name_of(question.asker)
        if await self._answering.run(self._chat.app, question, asker, link.call, unasked=unasked):
            await link.refresh()

    @property
    def _unshown(self) -> list[e.Question]:
        return [each for each in self._chat.link.questions if each.id not in self._answering.shown]

    async def _show_at_a_pause(self) -> None:
        try:
            while unshown := self._unshown:
                if self._chat.is_unused:
                    self._chat.start_holding_keys(self.answer(unshown[0], unasked=True))
                await asyncio.sleep(0.2)
        finally:
            self._is_waiting = False
