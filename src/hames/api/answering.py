"""The caller's `on_question`, which stands in for the user."""

import asyncio
from collections.abc import Callable

from hames.api.types import EditedPlan, Event, OnQuestion
from hames.base.waiting import settled
from hames.config import UsageError
from hames.host.client import Client
from hames.journal import Delta, events
from hames.journal.questions import PLAN, SCOPES


class Answering:
    """Calls `on_question` for each question, and cancels the call if the question is withdrawn."""

    def __init__(
        self, client: Client, on_question: OnQuestion, on_failure: Callable[[Exception], None]
    ) -> None:
        self._client, self._on_question, self._on_failure = client, on_question, on_failure
        self._calls: dict[str, asyncio.Task[None]] = {}

    def __call__(self, session: str, event: events.Event | Delta) -> None:
        if isinstance(event, events.Question):
            self._calls[event.id] = asyncio.create_task(self._answer(event))
        elif isinstance(event, events.QuestionClosed) and event.id in self._calls:
            self._calls.pop(event.id).cancel()

    async def _answer(self, question: events.Question) -> None:
        event = Event(question.type, question.asker, question)
        try:
            reply = await asyncio.to_thread(self._on_question, event)  # it may call input()
            reply = await settled(reply)
            del self._calls[question.id]
            await self._send(question, reply)
        except Exception as error:
            self._on_failure(error)

    async def _send(self, question: events.Question, reply: object) -> None:
        call, id = self._client.call, question.id
        if isinstance(reply, EditedPlan) and question.topic == PLAN:
            if not reply.text.strip():
                raise UsageError("The edited plan is empty, so nothing was accepted.")
            await call("plan.accept", id=id, text=reply.text)
            return
        if not isinstance(reply, str | bool | None):
            raise UsageError(f"on_question must return text, not {type(reply).__name__}.")
        if question.access and (reply is True or reply in SCOPES):
            await call("allow", id=id, scope="once" if reply is True else reply)
        elif question.access or reply is None or not str(reply).strip():
            await call("deny", id=id, reason=reply or "")
        else:
            yes_or_no = "yes" if reply else "no"
            await call("answer", id=id, text=reply if isinstance(reply, str) else yes_or_no)
