"""The one widget that draws: it asks for a frame of lines, and repaints those that changed."""

from collections.abc import Callable
from itertools import zip_longest

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from hames.ui.tui.lines import StyledLine, length, styled


class Canvas(Widget):
    """Draws the lines that `frame(width, height)` returns. With `fits`, it takes their height."""

    ALLOW_SELECT = False

    def __init__(
        self, frame: Callable[[int, int], list[StyledLine]], *, id: str, fits: bool = False
    ) -> None:
        super().__init__(id=id)
        self._frame, self._fits = frame, fits
        self.rows: list[StyledLine] = []
        self.auto_links = False

    def redraw(self) -> None:
        width, height = self.size
        if self._fits:  # while it has no lines, it has no size either
            around = (node.styles.gutter.width for node in self.ancestors_with_self)
            width = self.app.size.width - sum(around)
        if width < 1:
            return
        old = self.rows
        self.rows = self._frame(width, height)
        if self._fits and len(self.rows) != len(old):
            self.styles.height = len(self.rows)
        pairs = enumerate(zip_longest(old, self.rows))
        if changed := [Region(0, y, width, 1) for y, (was, now) in pairs if was != now]:
            self.refresh(*changed)

    def on_resize(self) -> None:
        self.redraw()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Paint rows directly. Textual's default restyles each row, which triples the cost."""
        gutter, width, app = self.styles.gutter, self.outer_size.width, self.app
        margin = styled(" " * gutter.left)
        filters = self.get_line_filters()
        base = None if app.native_ansi_color else self.rich_style
        strips = []
        for y in range(crop.y - gutter.top, crop.bottom - gutter.top):
            row = [margin, *self.rows[y]] if 0 <= y < len(self.rows) else []
            size = length(row)
            strip = Strip([*row, styled(" " * (width - size))], max(width, size))
            strip = (strip.apply_style(base) if base else strip).crop(crop.x, crop.right)
            for each in filters:
                strip = strip.apply_filter(each, self.styles.background)
            strips.append(strip)
        return strips
