"""A long text on the whole screen. Only the visible lines are laid out, so its length is free."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from rich.style import Style
from textual import events
from textual.app import ComposeResult

from hames.config import HamesError
from hames.ui.tui.canvas import Canvas
from hames.ui.tui.dialogs import Dialog, rule
from hames.ui.tui.lines import BAD, DIM, PLAIN, StyledLine, hints, paragraphs, styled

_PIECE = 2000  # characters; a longer line is laid out in pieces


class Line(NamedTuple):
    text: str
    style: Style = PLAIN
    gutter: str = ""

    def rows(self, width: int) -> list[StyledLine]:
        return paragraphs(self.text, width, self.style, [styled(self.gutter, DIM)], words=False)


class Page(NamedTuple):
    heading: str
    lines: Sequence[Line]
    is_live: bool = False  # it is loaded again every second


class Pager(Dialog[None]):
    """`actions` has, by key, a label and a function after which the page is loaded anew."""

    def __init__(
        self,
        load: Callable[[], Awaitable[Page]],
        actions: Mapping[str, tuple[str, Callable[[], None]]] | None = None,
        *,
        at_end: bool = False,
    ) -> None:
        super().__init__()
        self._load_page, self._actions, self._at_end = load, actions or {}, at_end
        self._heading = "One moment…"
        self._text: list[Line] = []
        self._top: tuple[int, int] | None = None  # a line and one of its rows; None: the end
        self._canvas = Canvas(self._frame, id="sheet")

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self._start_loading()

    def _start_loading(self) -> None:
        self.run_worker(self._follow, exclusive=True)  # type: ignore[arg-type]

    async def _follow(self) -> None:
        page = await self._take_page()
        self._top = None if self._at_end else (0, 0)
        self._canvas.redraw()
        while page.is_live:
            await asyncio.sleep(1)
            if self._top is None:  # or the text would move under the reader
                page = await self._take_page()
                self._canvas.redraw()

    async def _take_page(self) -> Page:
        try:
            page = await self._load_page()
        except HamesError as error:
            page = Page("Cannot show it", [Line(str(error), BAD)])
        self._heading = page.heading
        self._text = [piece for line in page.lines for piece in _pieces(line)]
        return page

    def on_key(self, event: events.Key) -> None:
        event.stop()
        key, page = event.key, self._room - 1
        steps = {"up": -1, "k": -1, "down": 1, "j": 1, "enter": 1}
        steps |= {"pageup": -page, "b": -page, "pagedown": page, "space": page}
        if key in ("escape", "q", "ctrl+c", "ctrl+d") and self.is_active:
            self.dismiss()
        elif key in self._actions:
            self._actions[key][1]()
            self._start_loading()
        elif key in steps:
            self._scroll_rows(steps[key])
        elif key in ("home", "g", "end", "G"):
            self._top = (0, 0) if key in ("home", "g") else None
            self._canvas.redraw()

    def on_mouse_scroll_up(self) -> None:
        self._scroll_rows(-3)

    def on_mouse_scroll_down(self) -> None:
        self._scroll_rows(3)

    @property
    def _room(self) -> int:
        return max(self._canvas.size.height - 2, 2)

    def _rows(self, index: int) -> list[StyledLine]:
        return self._text[index].rows(self._canvas.size.width)

    def _end(self) -> tuple[int, int]:
        wanted = self._room
        for index in reversed(range(len(self._text))):
            if (wanted := wanted - len(self._rows(index))) <= 0:
                return index, -wanted
        return 0, 0

    def _scroll_rows(self, count: int) -> None:
        end = self._end()
        index, row = min(self._top or end, end)
        row += count
        while row < 0 < index:
            index -= 1
            row += len(self._rows(index))
        while index < end[0] and row >= (taken := len(self._rows(index))):
            index, row = index + 1, row - taken
        place = (index, max(row, 0))
        self._top = place if place < end else None
        self._canvas.redraw()

    def _frame(self, width: int, height: int) -> list[StyledLine]:
        index, skipped = self._top or self._end()
        rows: list[StyledLine] = []
        while index < len(self._text) and len(rows) < self._room:
            rows += self._rows(index)[skipped:]
            index, skipped = index + 1, 0
        rows = (rows + [[]] * self._room)[: self._room]
        place = [styled(f"{index:,}/{len(self._text):,}", DIM)] if self._text else None
        keys = {key: label for key, (label, _) in self._actions.items()}
        keys |= {"↑ ↓ pgup pgdn": "scroll", "esc": "back"}
        return [rule(self._heading, width, place), *rows, hints(keys, width)]


def _pieces(line: Line) -> list[Line]:
    if len(line.text) <= _PIECE:
        return [line]
    return [
        Line(line.text[at : at + _PIECE], line.style, " " * len(line.gutter) if at else line.gutter)
        for at in range(0, len(line.text), _PIECE)
    ]
