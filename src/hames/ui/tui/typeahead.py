"""Keys that were typed ahead go where they would have gone if the user had waited.

A key may start something that takes a moment: `/new`, or a list that has to be read. Textual would
give the next keys to whatever has the focus by then, and a search would be sent as a message.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from textual import events
from textual.app import App
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Input, TextArea

from hames.base.waiting import wait_until_set
from hames.config import HamesError

T = TypeVar("T")
Typed = events.Key | events.Paste

_NOTICED, _STUCK = 0.3, 1.5  # seconds until a hold is shown, and until esc cancels it
_PAUSE = 1.0  # seconds without a key, after which the user is taken not to be typing
_CANCEL_KEYS = ("escape", "ctrl+c")
_HARMLESS = (*_CANCEL_KEYS, "up", "down", "backspace")


@dataclass(eq=False)
class _KeyHold:
    since: float = field(default_factory=time.monotonic)
    task: asyncio.Task[Any] | None = None
    question: Screen[Any] | None = None  # while this is up, the keys are for it
    cancelled: bool = False

    @property
    def blocks(self) -> bool:
        screen = self.question
        return not (screen and screen.is_mounted and screen in screen.app.screen_stack)


class Typeahead:
    """Queues keys while work holds them.

    `unsent` gets the text of each diverted key, and whether it starts a new line.
    """

    REACTION_TIME = 0.25  # seconds that a user needs to notice a new screen

    def __init__(
        self,
        app: App[None],
        deliver: Callable[[Typed], Awaitable[None]],
        unsent: Callable[[str, bool], None],
    ) -> None:
        self._app, self._deliver, self._unsent = app, deliver, unsent
        self._keys = deque[tuple[Typed, bool]]()  # each with whether it is diverted
        self._holds: list[_KeyHold] = []
        self._pump: asyncio.Task[None] | None = None
        self._divert_until = 0.0
        self._new_line = False
        self._last_key = 0.0
        self.diverted: Callable[[], None] | None = None  # called when text has been diverted

    @property
    def time_to_pause(self) -> float:
        """Seconds until the user has stopped typing, if no other key comes."""
        return max(self._last_key + _PAUSE - time.monotonic(), 0)

    @property
    def is_at_rest(self) -> bool:
        return not (self._keys or self._holds or self.time_to_pause)

    @property
    def blocked(self) -> bool:
        return any(hold.blocks for hold in self._holds)

    @property
    def notice(self) -> str:
        """A status message that explains a noticeable wait."""
        if self._waited < _NOTICED:
            return ""
        return "One moment…" + " esc cancels." * (self._waited >= _STUCK)

    @property
    def _waited(self) -> float:
        holds = (hold for hold in self._holds if hold.blocks and not hold.question)
        return max((time.monotonic() - hold.since for hold in holds), default=0)

    @property
    def diverting(self) -> bool:
        return time.monotonic() < self._divert_until

    def take(self, event: Typed) -> None:
        key = event.key if isinstance(event, events.Key) else ""
        self._last_key = now = time.monotonic()
        if key in _CANCEL_KEYS and self._waited >= _STUCK:
            self._cancel()
            return
        diverted = self.diverting and key not in _HARMLESS
        if key in _CANCEL_KEYS:
            self._divert_until = 0.0
        elif diverted and _text_of(event):  # a held ctrl+d or pgup must get through in the end
            self._divert_until = max(self._divert_until, now + self.REACTION_TIME)
        self._keys.append((event, diverted))
        if not self._pump or self._pump.done():
            self._pump = asyncio.create_task(self._pass_on())

    def divert(self, seconds: float = REACTION_TIME) -> None:
        """Divert keys until the user pauses: they only add their text to the prompt."""
        self._keys = deque((event, True) for event, _ in self._keys)
        self._divert_until = time.monotonic() + seconds
        self._new_line = True

    def keep(self, text: str) -> None:
        """Add text to the prompt, as if its keys had been diverted."""
        if text:
            self._unsent(text, self._new_line)
            self._new_line = False

    def hold_during(self, work: Awaitable[object]) -> Coroutine[Any, Any, None]:
        """Hold keys from now until `work` ends, asks a question or calls `release`."""
        self._holds.append(hold := _KeyHold())

        async def holding() -> None:
            hold.task = asyncio.current_task()
            try:
                await work
            except asyncio.CancelledError:
                if not hold.cancelled:
                    raise
                raise HamesError("Cancelled. Anything already done is not undone.") from None
            except Exception:
                if hold in self._holds:  # or a key for a mistyped /login would become a message
                    self.divert()
                raise
            finally:
                self.release()

        return holding()

    def release(self) -> None:
        """Stop holding keys for the current task."""
        self._holds = [hold for hold in self._holds if hold.task is not asyncio.current_task()]

    async def ask(self, screen: Screen[T]) -> T:
        """Show a dialog and give it the keys.

        A hold by the current task resumes after the answer.
        """
        task = asyncio.current_task()
        hold = next((hold for hold in self._holds if hold.task is task), _KeyHold())
        hold.question = screen
        try:
            return await self._app.push_screen_wait(screen)
        finally:
            hold.question = None
            hold.since = time.monotonic()

    def _cancel(self) -> None:
        for hold in [hold for hold in self._holds if hold.blocks]:
            self._holds.remove(hold)  # the keys are free, however long its work takes to end
            if hold.task:
                hold.cancelled = True
                hold.task.cancel()
        self.divert()

    async def _pass_on(self) -> None:
        while self._keys and self._app.is_running:
            if self._keys[0][1]:
                self._give_back(self._keys.popleft()[0])
            elif self.blocked:
                await asyncio.sleep(0.005)
            else:
                await self._pass(self._keys.popleft()[0])

    def _give_back(self, event: Typed) -> None:
        if (text := _text_of(event)) == "\n":
            self._new_line = True
        elif text:
            self.keep(text)
            if self.diverted:
                self.diverted()

    async def _pass(self, event: Typed) -> None:
        target = self._app.focused or self._app.screen
        await self._deliver(event)
        mere_text = isinstance(event, events.Key) and event.is_printable
        if not (mere_text and isinstance(target, TextArea | Input)) or _text_of(event) == "?":
            await self._handled_by(target)

    async def _handled_by(self, target: Widget) -> None:
        """Wait until `target` and its ancestors, which each have a queue, have handled the key."""
        for node in target.ancestors_with_self:
            reached = asyncio.Event()
            if isinstance(node, Widget) and node.call_later(reached.set):
                # A widget that the key has closed may never answer.
                while not reached.is_set() and node.is_running:
                    await wait_until_set(reached, 0.02)


def _text_of(event: Typed) -> str:
    if isinstance(event, events.Paste):
        return event.text
    if event.is_printable:
        return event.character or ""
    return "\n" if event.key == "enter" else ""
