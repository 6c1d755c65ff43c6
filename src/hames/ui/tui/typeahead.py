"""Keys that were typed ahead go where they would have gone if the user had waited.

A key may start something that takes a moment: `/new`, or a list that has to be read. Textual would
give the next keys to whatever has the focus by then, and a search would be sent as a message.
"""

import asyncio
import contextlib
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

from hames.config import HamesError

T = TypeVar("T")
Typed = events.Key | events.Paste

_NOTICED, _STUCK = 0.3, 1.5  # seconds. Until the second, esc is just one more key typed ahead
_GLANCE = 0.25  # seconds in which nobody can have read what has appeared
_WAYS_OUT = ("escape", "ctrl+c")
_HARMLESS = (*_WAYS_OUT, "up", "down", "backspace")


@dataclass(eq=False)
class _Hold:
    since: float = field(default_factory=time.monotonic)
    task: asyncio.Task[Any] | None = None
    question: Screen[Any] | None = None  # while this is up, the keys are for it
    called_off: bool = False

    @property
    def blocks(self) -> bool:
        screen = self.question
        return not (screen and screen.is_mounted and screen in screen.app.screen_stack)


class Typeahead:
    """`unsent` gets the text of each void key, and whether it starts a new line."""

    def __init__(
        self,
        app: App[None],
        deliver: Callable[[Typed], Awaitable[None]],
        unsent: Callable[[str, bool], None],
    ) -> None:
        self._app, self._deliver, self._unsent = app, deliver, unsent
        self._keys = deque[tuple[Typed, bool]]()  # each with whether it is void
        self._holds: list[_Hold] = []
        self._pump: asyncio.Task[None] | None = None
        self._void_until, self._new_line = 0.0, False

    @property
    def blocked(self) -> bool:
        return any(hold.blocks for hold in self._holds)

    @property
    def notice(self) -> str:
        """Why keys have no effect, once the user could wonder."""
        if self._waited < _NOTICED:
            return ""
        return "One moment…" + " esc calls it off." * (self._waited >= _STUCK)

    @property
    def _waited(self) -> float:
        holds = (hold for hold in self._holds if hold.blocks and not hold.question)
        return max((time.monotonic() - hold.since for hold in holds), default=0)

    @property
    def voiding(self) -> bool:
        return time.monotonic() < self._void_until

    def take(self, event: Typed) -> None:
        key = event.key if isinstance(event, events.Key) else ""
        if key in _WAYS_OUT and self._waited >= _STUCK:
            self._call_off()
            return
        void = self.voiding and key not in _HARMLESS
        if key in _WAYS_OUT:
            self._void_until = 0.0
        elif void and _text_of(event):  # a held ctrl+d or pgup must get through in the end
            self._void_until = time.monotonic() + _GLANCE
        self._keys.append((event, void))
        if not self._pump or self._pump.done():
            self._pump = asyncio.create_task(self._pass_on())

    def void(self) -> None:
        """Until the user has paused to look, keys do nothing but add their text to the prompt."""
        self._keys = deque((event, True) for event, _ in self._keys)
        self._void_until, self._new_line = time.monotonic() + _GLANCE, True

    def first(self, work: Awaitable[object]) -> Coroutine[Any, Any, None]:
        """From now on, keys wait until `work` ends, asks a question or lets go."""
        self._holds.append(hold := _Hold())

        async def holding() -> None:
            hold.task = asyncio.current_task()
            try:
                await work
            except asyncio.CancelledError:
                if not hold.called_off:
                    raise
                raise HamesError("Called off. What had been done by then stays done.") from None
            except Exception:
                if hold in self._holds:  # or a key for a mistyped /login would become a message
                    self.void()
                raise
            finally:
                self.let_go()

        return holding()

    def let_go(self) -> None:
        """What the current task has left to do does not bear on later keys."""
        self._holds = [hold for hold in self._holds if hold.task is not asyncio.current_task()]

    async def ask(self, screen: Screen[T]) -> T:
        """If the current task holds the keys, it has them back as the answer is given."""
        task = asyncio.current_task()
        hold = next((hold for hold in self._holds if hold.task is task), _Hold())
        hold.question = screen
        try:
            return await self._app.push_screen_wait(screen)
        finally:
            hold.question, hold.since = None, time.monotonic()

    def _call_off(self) -> None:
        for hold in [hold for hold in self._holds if hold.blocks]:
            self._holds.remove(hold)  # the keys are free, however long its work takes to end
            if hold.task:
                hold.called_off = True
                hold.task.cancel()
        self.void()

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
            self._unsent(text, self._new_line)
            self._new_line = False

    async def _pass(self, event: Typed) -> None:
        target = self._app.focused or self._app.screen
        await self._deliver(event)
        mere_text = isinstance(event, events.Key) and event.is_printable
        if not (mere_text and isinstance(target, TextArea | Input)) or _text_of(event) == "?":
            await self._handled_by(target)

    async def _handled_by(self, target: Widget) -> None:
        """Each widget has a queue of its own, and passes up what it does not take."""
        for node in target.ancestors_with_self:
            reached = asyncio.Event()
            if isinstance(node, Widget) and node.call_later(reached.set):
                # One that the key has closed may never get to it.
                while not reached.is_set() and node.is_running:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(0.02):
                            await reached.wait()


def _text_of(event: Typed) -> str:
    if isinstance(event, events.Paste):
        return event.text
    if event.is_printable:
        return event.character or ""
    return "\n" if event.key == "enter" else ""
