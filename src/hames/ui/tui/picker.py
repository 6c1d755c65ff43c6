"""The dialog for choosing from a list, with a search and an optional preview."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any, ClassVar

from rich.style import Style
from textual import events
from textual.app import ComposeResult

from hames.config import HamesError
from hames.ui.tui.canvas import Canvas
from hames.ui.tui.dialogs import Dialog, rule
from hames.ui.tui.lines import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    REVERSE,
    ROW_WIDTH,
    StyledLine,
    cut,
    hints,
    paragraphs,
    spread,
    styled,
    wrap,
)

Drawing = Callable[[int, int], list[StyledLine]]  # takes a width and a height
_SIDE_BY_SIDE = 140  # columns
_STEPS = {"up": -1, "ctrl+p": -1, "k": -1, "down": 1, "ctrl+n": 1, "j": 1}
_PREVIEW_STEPS = {"shift+up": -1, "shift+down": 1, "pageup": -10, "pagedown": 10}


@dataclass
class Row:
    value: Any
    left: StyledLine
    right: StyledLine = field(default_factory=list)
    search: str = ""  # extra text for the search to match

    @cached_property
    def text(self) -> str:
        return f"{''.join([piece.text for piece in self.left])} {self.search}".lower()


def matching(rows: Sequence[Row], search: str) -> Sequence[Row]:
    for word in search.lower().split():
        rows = [row for row in rows if word in row.text]
    return rows


class Picker(Dialog[tuple[str, Any] | None]):
    """A list to choose from. Returns the key that was pressed and the row's value.

    Typing searches; if `keys` include letters, a search starts with `/`. `free` turns the search
    text into one more choice. A picker with a preview fills the screen.
    """

    nothing = "Nothing here."
    list_share = 1 / 2  # of the screen, where there is a preview
    synonyms: ClassVar[Mapping[str, str]] = {}  # keys that act as others

    def __init__(
        self,
        heading: str,
        rows: Sequence[Row],
        keys: Mapping[str, str] | None = None,
        *,
        preview: Callable[[Any], Awaitable[Drawing]] | None = None,
        cursor: int = 0,
        search: str = "",
        free: Callable[[str], str] | None = None,
        tall: bool = False,
    ) -> None:
        super().__init__()
        self.heading, self.rows, self.shown = heading, rows, rows
        self.keys = dict(keys or {"enter": "choose"})
        self.cursor, self.search = cursor, search
        self.news: StyledLine = []  # shown above the keys until the next one is pressed
        self._has_letter_keys = any(len(key) == 1 for key in self.keys)
        self.searching = not self._has_letter_keys
        self._preview, self._free, self._tall = preview, free, tall
        self.previewing = preview is not None
        self._drawing: Drawing | None = None
        self._overflows = False  # the preview is longer than its room
        self._top = self._scrolled = self._page = 0
        self.canvas = Canvas(self._frame, id="sheet")

    def compose(self) -> ComposeResult:
        yield from [] if self._preview else super().compose()
        yield self.canvas

    def on_mount(self) -> None:
        if not self._preview:
            most = len(self.rows) if self._tall else max(self.app.size.height // 2 - 1, 11)
            rows = min(max(len(self.rows), 1) + bool(self._free), most)
            self.canvas.add_class("partial").styles.height = rows + 3
        self.refilter()

    @property
    def backdrop(self) -> list[StyledLine]:
        return self.canvas.rows

    @property
    def chosen(self) -> Any:
        return self.shown[self.cursor].value if self.shown else None

    def act(self, key: str) -> None:
        if self.shown:
            self.dismiss((key, self.chosen))

    def tell(self, text: str, style: Style) -> None:
        self.news = [styled(text, style)]
        self.canvas.redraw()

    def refilter(self) -> None:
        self.shown = matching(self.rows, self.search)
        if self._free and self.search.strip():
            value = self._free(self.search.strip())
            if all(row.value != value for row in self.shown):
                self.shown = [*self.shown, Row(value, [styled(f"Use {value}")])]
        self.move(0)

    def move(self, by: int) -> None:
        self.cursor = max(min(self.cursor + by, len(self.shown) - 1), 0)
        self._scrolled = 0
        self.update_preview()
        self.canvas.redraw()

    def update_preview(self) -> None:
        if self._preview:
            load: Any = self._load_preview  # not a coroutine, which could be cancelled unstarted
            self.run_worker(load, group="preview", exclusive=True)

    async def _load_preview(self) -> None:
        assert self._preview
        try:
            self._drawing = await self._preview(self.chosen) if self.shown else None
        except (HamesError, OSError) as error:
            problem = str(error)
            self._drawing = lambda width, height: paragraphs(problem, width, BAD)
        self.canvas.redraw()

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        self.news = []
        if self.searching and event.is_printable and event.character:
            self._find(self.search + event.character)
        elif not self._search_key(event.key):
            self._list_key(self.synonyms.get(event.key, event.key))
        self.canvas.redraw()

    def _search_key(self, key: str) -> bool:
        if key == "slash":
            self.searching = True
        elif key == "backspace" and self.search:
            self._find(self.search[:-1])
        elif key in ("ctrl+u", "ctrl+w"):
            self.searching = True
            self._find("")
        elif self._has_letter_keys and key == "escape" and self.search:
            self.searching = False
            self._find("")
        elif self._has_letter_keys and self.searching and key in ("enter", "escape", "up", "down"):
            self.searching = False
            self.move(_STEPS.get(key, 0))
        else:
            return False
        return True

    def _list_key(self, key: str) -> None:
        whole = len(self.shown)
        page = self._page
        moves = _STEPS | {"pageup": -page, "pagedown": page, "home": -whole, "end": whole}
        if key in ("escape", "ctrl+c", "ctrl+d"):
            self.dismiss(None)
        elif key in self.keys:
            self.act(key)
        elif key in _PREVIEW_STEPS and self._overflows:
            self._scrolled += _PREVIEW_STEPS[key]
        elif key in moves:
            self.move(moves[key])

    def on_paste(self, event: events.Paste) -> None:
        self._find(self.search + " ".join(event.text[:500].split()))

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def _find(self, search: str) -> None:
        found = self.chosen
        self.search = search
        self.cursor = 0
        self.refilter()
        if not search and found is not None:  # the cursor stays on what was found
            places = (n for n, row in enumerate(self.shown) if row.value is found)
            self.move(next(places, self.cursor) - self.cursor)

    # Drawing

    def summary(self) -> StyledLine:
        total = len(self.shown)
        return [styled(f"{self.cursor + 1}/{total}", DIM)] if total > self._page else []

    def legend(self, width: int) -> StyledLine:
        """Return the line above the rows, shown when there is no search."""
        return []

    def draw_row(self, index: int, width: int) -> StyledLine:
        return spread(self.shown[index].left, self.shown[index].right, min(width, ROW_WIDTH))

    def _frame(self, width: int, height: int) -> list[StyledLine]:
        news = wrap(self.news, width)[:4] if self.news or self._preview else []
        room = max(height - 2 - len(news), 2)
        self._overflows = False
        if not self.previewing:
            body = self._list(width, room)
        elif width >= _SIDE_BY_SIDE:
            left = int(width * self.list_share)
            pairs = zip_longest(self._list(left, room), self._draw_preview(width - left - 3, room))
            body = [[*spread(a or [], [], left), styled(" │ ", DIM), *(b or [])] for a, b in pairs]
        else:
            body = self._list(width, min(max(len(self.rows), 1) + 1, int(room * self.list_share)))
            body += [[styled("─" * width, DIM)], *self._draw_preview(width, room - len(body) - 1)]
        body += [[]] * (room - len(body))
        return [rule(self.heading, width, self.summary()), *body, *news, self._hints(width)]

    def _hints(self, width: int) -> StyledLine:
        keys = dict(self.keys)
        if self._has_letter_keys:
            keys = {"enter": "done"} if self.searching else keys | {"/": "search"}
        if self._overflows:
            keys["pgdn"] = "more"
        return cut(hints(keys | {"esc": "back"}, width), width)

    def _list(self, width: int, height: int) -> list[StyledLine]:
        self._page = page = max(height - 1, 1)
        top = min(self._top, self.cursor, max(len(self.shown) - page, 0))
        self._top = top = max(top, self.cursor - page + 1)
        head = [styled("  "), *self.legend(width - 2)]
        if self.searching or self.search:
            caret = [styled(" ", REVERSE)] if self.searching else []
            hint = [] if self.search else [styled(" type to search", DIM)]
            head = [styled("/ ", DIM), styled(self.search), *caret, *hint]
        lines = [head]
        for index in range(top, min(top + page, len(self.shown))):
            row = self.draw_row(index, width - 2)
            if index == self.cursor:
                row = [styled(piece.text, BOLD + ACCENT) for piece in row]
            lines.append([styled("❯ " if index == self.cursor else "  ", BOLD + ACCENT), *row])
        if not self.shown:
            lines.append([styled(f"  {'Nothing matches.' if self.search else self.nothing}", DIM)])
        return lines + [[]] * (height - len(lines))

    def _draw_preview(self, width: int, height: int) -> list[StyledLine]:
        lines = self._drawing(width, height) if self._drawing else []
        self._overflows = len(lines) > height
        self._scrolled = max(min(self._scrolled, len(lines) - height), 0)
        return lines[self._scrolled : self._scrolled + max(height, 0)]
