"""Put a tree's questions to the editor's user, one at a time, and pass on the answers."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable

from acp import Client as Editor
from acp import RequestError, schema

from hames.config import HamesError
from hames.host import Client
from hames.host.ending import interrupt_all
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.journal.questions import PLAN
from hames.ui.acp import dialogs
from hames.ui.acp.updates import Updates

_CANCELLED = "cancelled"  # stands in for a button's id
_EDITOR_FAILED = (RequestError, ValueError)  # it sent an error, or a malformed response


class Questions:
    """An event listener. `flush` sends the updates that have to precede a question."""

    def __init__(
        self,
        editor: Editor,
        client: Client,
        updates: Updates,
        flush: Callable[[], Awaitable[None]],
        *,
        forms: bool,
    ) -> None:
        self._editor, self._client, self._updates = editor, client, updates
        self._flush, self._forms = flush, forms
        self.open: dict[str, e.Question] = {}
        self.in_chat: e.Question | None = None  # the one that the next prompt answers
        self.needs_prompt = asyncio.Event()  # set while there is one
        self._is_started = False
        self._current = ""  # the id of the question that the user has before them
        self._dialog: asyncio.Task[None] | None = None  # while it waits for the editor
        self._tasks: set[asyncio.Task[None]] = set()

    def __call__(self, session: str, event: Event | Delta) -> None:
        if isinstance(event, e.Question):
            self.open[event.id] = event
            self._put_next()
        elif isinstance(event, e.QuestionClosed):
            self.open.pop(event.id, None)
            if event.id == self._current:
                self._take_back()
                self._put_next()

    def adopt(self, questions: Iterable[e.Question]) -> None:
        """Take on those that an earlier host left open."""
        self.open |= {question.id: question for question in questions}

    def start(self) -> None:
        """Begin to ask, or ask again, once the editor has the session before it."""
        self._take_back()
        self._is_started = True
        self._put_next()

    def stop(self) -> None:
        """Ask no more. The questions stay open in the journal."""
        self._take_back()
        self._is_started = False

    def remind(self, question: e.Question) -> None:
        self._updates.say(dialogs.as_message(question, self._updates.child_name(question.asker)))

    def _take_back(self) -> None:
        if self._dialog:
            self._dialog.cancel()  # the SDK tells the editor so
        self._current = ""
        self._dialog = self.in_chat = None
        self.needs_prompt.clear()

    def _put_next(self) -> None:
        if self._is_started and self.open and not self._current:
            self._current, question = next(iter(self.open.items()))
            self._dialog = asyncio.create_task(self._put(question))
            self._tasks.add(self._dialog)
            self._dialog.add_done_callback(self._tasks.discard)

    async def _put(self, question: e.Question) -> None:
        self._updates.show_question(question)
        await self._flush()
        try:
            if not await self._by_form(question):
                await self._by_buttons(question)
        except ConnectionError:
            pass  # the editor has left, and the next one is asked
        except (HamesError, OSError) as error:
            # Such as a folder that cannot be made. Left open, the question would hold the turn.
            self._updates.notice(str(error), "error")
            with contextlib.suppress(HamesError, OSError):
                await self._reply("deny", question, reason=f"hames could not do it: {error}")

    async def _by_form(self, question: e.Question) -> bool:
        """Return False if this question, or this editor, is not one for a form."""
        if not self._forms or question.access or question.topic == PLAN:
            return False
        message = dialogs.wording(question, self._updates.child_name(question.asker))
        mode = schema.ElicitationFormSessionMode(
            session_id=self._client.root,
            tool_call_id=dialogs.call_id(question.id),
            requested_schema=dialogs.form(question),
        )
        try:
            response = await self._editor.create_elicitation(message, mode)
        except _EDITOR_FAILED:
            return False
        filled = response.content if isinstance(response, schema.AcceptElicitationResponse) else {}
        if text := dialogs.answer_in(filled or {}):
            await self._reply("answer", question, text=text)
        else:
            await self._reply("deny", question)
        return True

    async def _by_buttons(self, question: e.Question) -> None:
        match await self._pressed(question):
            case None if question.access:
                reason = "Their editor could not show the request."
                await self._reply("deny", question, reason=reason)
            case None | dialogs.OWN_WORDS:
                self.remind(question)
                self.in_chat = question
                self.needs_prompt.set()
            case dialogs.DENY:
                await self._reply("deny", question)
            case pressed if pressed == _CANCELLED:  # in the protocol, of the whole turn
                self._dialog = None
                await interrupt_all(self._client)
            case scope if question.access:
                await self._reply("allow", question, scope=scope)
            case word if question.topic == PLAN:
                await self._reply("answer", question, text=word)
            case number:
                await self._reply("answer", question, text=question.options[int(number) - 1])

    async def _pressed(self, question: e.Question) -> str | None:
        """The id of the button that the user chose, or None if they cannot be asked that way."""
        if not (buttons := dialogs.buttons(question)):
            return None
        fields = dialogs.tool_call(question, self._updates.child_name(question.asker))
        try:
            response = await self._editor.request_permission(
                session_id=self._client.root,
                tool_call=schema.ToolCallUpdate(**fields),
                options=buttons,
            )
        except _EDITOR_FAILED:
            return None
        if not isinstance(response.outcome, schema.AllowedOutcome):
            return _CANCELLED
        pressed = response.outcome.option_id
        return pressed if any(button.option_id == pressed for button in buttons) else None

    async def _reply(self, operation: str, question: e.Question, **arguments: str) -> None:
        if self._dialog is asyncio.current_task():
            self._dialog = None  # or closing the question would cancel its own answer
        await self._client.call(operation, id=question.id, **arguments)
