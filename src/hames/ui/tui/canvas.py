"""The one widget that draws: it asks for a frame of lines, and repaints those that changed."""

from collections.abc import Callable
from itertools import zip_longest

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from hames.ui.tui.ink import Line, ink, length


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
            around = (node.styles.gutter.width for node in self.ancestors_with_self)
            width = self.app.size.width - sum(around)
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

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual's own way restyles each row for borders and tints, which triples the cost."""
        gutter, width, app = self.styles.gutter, self.outer_size.width, self.app
        margin, filters = ink(" " * gutter.left), self.get_line_filters()
        base = None if app.native_ansi_color else self.rich_style
        strips = []
        for y in range(crop.y - gutter.top, crop.bottom - gutter.top):
            row = [margin, *self.rows[y]] if 0 <= y < len(self.rows) else []
            size = length(row)
            strip = Strip([*row, ink(" " * (width - size))], max(width, size))
            strip = (strip.apply_style(base) if base else strip).crop(crop.x, crop.right)
            for each in filters:
                strip = strip.apply_filter(each, self.styles.background)
            strips.append(strip)
        return strips
