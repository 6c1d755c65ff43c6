"""Dialogs at the bottom of the screen, to confirm something or to ask for text."""

from typing import TypeVar

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import Screen
from textual.widgets import Input

from hames.ui.tui.canvas import Canvas
from hames.ui.tui.editor import Field
from hames.ui.tui.lines import BAD, BOLD, DIM, StyledLine, cut, hints, length, paragraphs, styled

T = TypeVar("T")


def rule(title: str, width: int, right: StyledLine | None = None) -> StyledLine:
    ends = [styled(" "), *right, styled(" ─", DIM)] if right else []
    start = cut([styled("─ ", DIM), styled(title, BOLD), styled(" ")], width - length(ends))
    return [*start, styled("─" * (width - length(start) - length(ends)), DIM), *ends]


class Dialog(Screen[T], inherit_bindings=False):
    """A dialog below a dimmed copy of the previous screen's `backdrop` rows.

    Under a transparent screen, Textual would paint both screens whole for every key.
    """

    keeps_end = False  # where the dialog leaves too little room, show the last rows

    def compose(self) -> ComposeResult:
        rows = getattr(self.app.screen_stack[-2], "backdrop", [])
        still = [[styled(piece.text, DIM) for piece in row] for row in rows]

        def frame(width: int, height: int) -> list[StyledLine]:
            start = max(len(still) - height + 1, 0) if self.keeps_end else 0
            return still[start : start + height - 1]

        yield Canvas(frame, id="backdrop")


class Confirm(Dialog[bool]):
    def __init__(self, heading: str, about: str, yes: str) -> None:
        super().__init__()

        def frame(width: int, height: int) -> list[StyledLine]:
            keys = hints({"y": yes.lower(), "esc": "back"}, width)
            return [rule(heading, width), *paragraphs(about, width), [], keys]

        self._canvas = Canvas(frame, id="sheet", fits=True)

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self._canvas

    def on_mount(self) -> None:
        self._canvas.redraw()

    def on_key(self, event: events.Key) -> None:
        event.stop()
        if event.key.lower() in ("y", "n", "escape", "ctrl+c") and self.is_active:
            self.dismiss(event.key.lower() == "y")


class Question(Dialog[str | None]):
    """Asks for text, and returns it or None. A secret answer is never drawn."""

    def __init__(
        self, heading: str, about: str = "", text: str = "", secret: bool = False, problem: str = ""
    ) -> None:
        super().__init__()
        self._heading, self._about, self._text, self._problem = heading, about, text, problem
        self._input = Input(password=True, compact=True) if secret else Field(self._key)
        self._input.cursor_blink = False

    def compose(self) -> ComposeResult:
        keys = {"enter": "confirm", "esc": "back"}
        yield from super().compose()
        with Vertical(id="question"):
            yield Canvas(self._head, id="head", fits=True)
            yield self._input
            yield Canvas(lambda width, _: [hints(keys, width)], id="keys")

    def _head(self, width: int, height: int) -> list[StyledLine]:
        about = paragraphs(self._about, width, DIM) if self._about else []
        problem = (
            paragraphs(self._problem, width, BAD, [styled("✗ ", BAD)]) if self._problem else []
        )
        return [rule(self._heading, width), *problem, *about]

    def on_mount(self) -> None:
        self.query_one("#head", Canvas).redraw()
        self.set_focus(self._input)  # at once, for the keys that were typed ahead
        if isinstance(self._input, Field):
            self._input.put(self._text)

    def on_key(self, event: events.Key) -> None:
        if self._key(event.key):
            event.stop()

    def _key(self, key: str) -> bool:
        if key not in ("enter", "escape", "ctrl+c"):
            return False
        field = self._input
        text = field.expanded(field.text) if isinstance(field, Field) else field.value
        if self.is_active:
            self.dismiss(text.strip() if key == "enter" else None)
        return True
