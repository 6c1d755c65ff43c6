"""The sheet for choosing from a list, with a search and perhaps a preview."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any

from textual import events
from textual.app import ComposeResult

from hames.config import HamesError
from hames.ui.tui.canvas import Canvas
from hames.ui.tui.ink import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    REVERSE,
    Line,
    cut,
    hints,
    ink,
    paragraphs,
    spread,
    wrap,
)
from hames.ui.tui.sheets import Sheet, rule

Drawing = Callable[[int, int], list[Line]]  # takes a width and a height
_SIDE_BY_SIDE = 140  # columns


@dataclass
class Row:
    value: Any
    left: Line
    right: Line = field(default_factory=list)
    search: str = ""  # what it is found by, if that is more than it shows

    @cached_property
    def text(self) -> str:
        return f"{''.join([piece.text for piece in self.left])} {self.search}".lower()


class Picker(Sheet[tuple[str, Any] | None]):
    """Ends with the key that was pressed and the value of the row.

    Typing searches; where letters are among `keys`, a search starts with `/`. With `free`, what
    is typed is a choice too. A picker with a preview fills the screen.
    """

    def __init__(
        self,
        heading: str,
        rows: Sequence[Row],
        keys: Mapping[str, str] | None = None,
        *,
        preview: Callable[[Any], Awaitable[Drawing]] | None = None,
        cursor: int = 0,
        free: bool = False,
    ) -> None:
        super().__init__()
        self.heading, self.rows, self.shown = heading, rows, rows
        self.keys = dict(keys or {"enter": "choose"})
        self.cursor, self.search = cursor, ""
        self.news: list[Line] = []  # shown above the keys until the next one is pressed
        self._lettered = any(len(key) == 1 for key in self.keys)
        self.searching = not self._lettered
        self._preview, self._free = preview, free
        self.drawing: Drawing | None = None
        self._top = self._scrolled = self._page = 0
        self.canvas = Canvas(self._frame, id="sheet")
        if not preview:
            self.canvas.add_class("partial").styles.height = min(max(len(rows), 1) + free, 11) + 3

    def compose(self) -> ComposeResult:
        yield from [] if self._preview else super().compose()
        yield self.canvas

    def on_mount(self) -> None:
        self.refilter()

    @property
    def backdrop(self) -> list[Line]:
        return self.canvas.rows

    @property
    def chosen(self) -> Any:
        return self.shown[self.cursor].value if self.shown else None

    def act(self, key: str) -> None:
        if self.shown:
            self.dismiss((key, self.chosen))

    def leave(self) -> None:
        self.dismiss(None)

    def refilter(self) -> None:
        words = self.search.lower().split()
        self.shown = self.rows
        for word in words:
            self.shown = [row for row in self.shown if word in row.text]
        if self._free and words:
            self.shown = [*self.shown, Row(self.search.strip(), [ink(f"Use {self.search}")])]
        self.move(0)

    def move(self, by: int) -> None:
        self.cursor = max(min(self.cursor + by, len(self.shown) - 1), 0)
        self._scrolled = 0
        self.look()
        self.canvas.redraw()

    def look(self) -> None:
        if self._preview:
            look: Any = self._look  # not yet a coroutine, as the next may cancel it unstarted
            self.run_worker(look, group="preview", exclusive=True)

    async def _look(self) -> None:
        assert self._preview
        try:
            self.drawing = await self._preview(self.chosen) if self.shown else None
        except (HamesError, OSError) as error:
            problem = str(error)
            self.drawing = lambda width, height: paragraphs(problem, width, BAD)
        self.canvas.redraw()

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if not self.is_active:  # typed ahead of the key that closed it
            return
        key, self.news = event.key, []
        moves = {"up": -1, "down": 1, "ctrl+p": -1, "ctrl+n": 1, "pageup": -self._page}
        moves |= {"pagedown": self._page, "home": -len(self.shown), "end": len(self.shown)}
        if self.searching and event.is_printable and event.character:
            self._find(self.search + event.character)
        elif key == "backspace" and self.search:
            self._find(self.search[:-1])
        elif key in ("ctrl+u", "ctrl+w") or (key == "escape" and self.search and self._lettered):
            self.searching = key != "escape"
            self._find("")
        elif self._lettered and self.searching and key in ("enter", "escape", "up", "down"):
            self.searching = False
            self.move(moves.get(key, 0))
        elif key in ("escape", "ctrl+c", "ctrl+d"):
            self.leave()
        elif key in self.keys:
            self.act(key)
        elif key in ("shift+up", "shift+down") or (key.startswith("page") and self._overflows):
            self._scrolled += (1 if key.endswith("down") else -1) * (10 if "page" in key else 1)
        elif key in moves or key in ("j", "k"):
            self.move(moves.get(key, 1 if key == "j" else -1))
        elif key == "slash":
            self.searching = True
        self.canvas.redraw()

    def on_paste(self, event: events.Paste) -> None:
        self._find(self.search + " ".join(event.text[:500].split()))

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def _find(self, search: str) -> None:
        self.search, self.cursor = search, 0
        self.refilter()

    # Drawing

    _overflows = False  # the preview is longer than its room
    previewing = True
    nothing = "Nothing here."

    def summary(self) -> Line:
        return [ink(f"{self.cursor + 1}/{len(self.shown)}", DIM)] * (len(self.shown) > self._page)

    def legend(self, width: int) -> Line:
        """What stands above the rows while nobody searches."""
        return []

    def draw_row(self, index: int, width: int) -> Line:
        return spread(self.shown[index].left, self.shown[index].right, width)

    def _frame(self, width: int, height: int) -> list[Line]:
        news = [row for line in self.news for row in wrap(line, width)][:4]
        news = news or [[]] * bool(self._preview)
        room, self._overflows = max(height - 2 - len(news), 2), False
        if not (self._preview and self.previewing):
            body = self._list(width, room)
        elif width >= _SIDE_BY_SIDE:
            left = width * 3 // 5 if self.legend(width) else width // 2
            pairs = zip_longest(self._list(left, room), self._previewed(width - left - 3, room))
            body = [[*spread(a or [], [], left), ink(" │ ", DIM), *(b or [])] for a, b in pairs]
        else:
            share = room * 3 // 5 if self.legend(width) else room // 2
            body = self._list(width, min(max(len(self.rows), 1) + 1, share))
            body += [[ink("─" * width, DIM)], *self._previewed(width, room - len(body) - 1)]
        keys = self.keys if not (self._lettered and self.searching) else {"enter": "done"}
        keys = dict([*keys.items()][:4]) | {"/": "search"} | keys if not self.searching else keys
        keys = keys | {"pgdn": "more"} if self._overflows else keys
        foot = hints(keys | {"esc": "back"}, width)
        body += [[]] * (room - len(body))
        return [rule(self.heading, width, self.summary()), *body, *news, cut(foot, width)]

    def _list(self, width: int, height: int) -> list[Line]:
        self._page = page = max(height - 1, 1)
        top = min(self._top, self.cursor, max(len(self.shown) - page, 0))
        self._top = top = max(top, self.cursor - page + 1)
        head = [ink("  "), *self.legend(width - 2)]
        if self.searching or self.search:
            caret = [ink(" ", REVERSE)] * self.searching
            hint = [ink(" type to search", DIM)] * (not self.search)
            head = [ink("/ ", DIM), ink(self.search), *caret, *hint]
        lines = [head]
        for index in range(top, min(top + page, len(self.shown))):
            row = self.draw_row(index, width - 2)
            if index == self.cursor:
                row = [ink(piece.text, BOLD + ACCENT) for piece in row]
            lines.append([ink("❯ " if index == self.cursor else "  ", BOLD + ACCENT), *row])
        if not self.shown:
            lines.append([ink(f"  {'Nothing matches.' if self.search else self.nothing}", DIM)])
        return lines + [[]] * (height - len(lines))

    def _previewed(self, width: int, height: int) -> list[Line]:
        lines = self.drawing(width, height) if self.drawing else []
        self._overflows = len(lines) > height
        self._scrolled = max(min(self._scrolled, len(lines) - height), 0)
        return lines[self._scrolled : self._scrolled + max(height, 0)]
