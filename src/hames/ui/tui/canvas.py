"""The one widget that draws: it asks for a frame of lines, and repaints those that changed."""

from collections.abc import Callable
from itertools import zip_longest

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from hames.ui.tui.ink import Line


class Canvas(Widget):
    """`frame` takes a width and a height. With `fits`, the height follows what it returns."""

    ALLOW_SELECT = False

    def __init__(
        self, frame: Callable[[int, int], list[Line]], *, id: str, fits: bool = False
    ) -> None:
        super().__init__(id=id)
        self._frame, self._fits = frame, fits
        self.rows: list[Line] = []
        self.auto_links = False

    def redraw(self) -> None:
        width, height = self.size
        if self._fits:  # while it has no lines, it has no size either
            width = self.app.size.width - self.styles.gutter.width
        if width < 1:
            return
        old, self.rows = self.rows, self._frame(width, height)
        if self._fits and len(self.rows) != len(old):
            self.styles.height = len(self.rows)
        pairs = enumerate(zip_longest(old, self.rows))
        if changed := [Region(0, y, width, 1) for y, (was, now) in pairs if was != now]:
            self.refresh(*changed)

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        row = Strip(self.rows[y] if y < len(self.rows) else [])
        return row.adjust_cell_length(self.size.width).apply_style(self.rich_style)
