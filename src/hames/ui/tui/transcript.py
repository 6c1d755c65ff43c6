"""The scrolling transcript. Only visible blocks are laid out, so its length costs nothing.

The view either follows the end, or is pinned by its top row to a line of one block. Nothing that
arrives below a pinned view can move it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.segment import Segment
from textual import events
from textual.geometry import Offset
from textual.strip import Strip

from hames.ui.story import Block, Story
from hames.ui.tui import blocks
from hames.ui.tui.canvas import Canvas
from hames.ui.tui.lines import REVERSE, StyledLine
from hames.ui.tui.markdown import Markdown

Place = tuple[int, int]  # a block's index, and one of its lines

_KEPT = 400  # laid-out blocks
_NEAR_TOP = 60  # blocks


@dataclass
class _Drawn:
    markdown: Markdown
    key: tuple[object, ...] = ()
    lines: tuple[StyledLine, ...] = ()


class Transcript(Canvas):
    """The transcript widget.

    `moved` is called on scrolling; `empty` draws it when it has no blocks.
    """

    def __init__(
        self, moved: Callable[[], None], empty: Callable[[int, int], list[StyledLine]]
    ) -> None:
        super().__init__(self._visible, id="transcript")
        self._moved, self._empty = moved, empty
        self.verbose = False
        self._followed = False  # whether the view followed the end before the click
        self.show(Story())

    def show(self, story: Story) -> None:
        self.story = story
        self.pin: Place | None = None
        self.toggled: set[Block] = set()
        self._drawn: dict[Block, _Drawn] = {}
        self._places: list[Place] = []  # of the rows on screen
        self._drag: tuple[Offset, Offset] | None = None

    @property
    def near_top(self) -> bool:
        return not self._places or self._places[0][0] < _NEAR_TOP

    def prepended(self, count: int) -> None:
        self.pin = self.pin and (self.pin[0] + count, self.pin[1])
        self.redraw()

    def scroll_lines(self, count: int) -> None:
        if not self._places:
            return
        index, line = self._within(self.pin or self._places[0])
        line += count
        while line < 0 and index > 0:
            index -= 1
            line += len(self._lines(index))
        while index < len(self.story.blocks) - 1 and line >= len(self._lines(index)):
            line -= len(self._lines(index))
            index += 1
        place = (index, max(line, 0))
        self.go(None if place >= self._end() else place)

    def go(self, place: Place | None) -> None:
        self.pin = place
        self.redraw()
        self._moved()

    def toggle_verbose(self) -> None:
        self.verbose = not self.verbose
        self.toggled = set()
        self.redraw()

    def _lines(self, index: int) -> tuple[StyledLine, ...]:
        block = self.story.blocks[index]
        width = self.size.width
        drawn = self._drawn.pop(block, None)
        if not drawn or drawn.markdown.width != width - blocks.MARGIN:
            drawn = _Drawn(Markdown(width - blocks.MARGIN))
        self._drawn[block] = drawn  # now the most recent
        if len(self._drawn) > _KEPT:
            del self._drawn[next(iter(self._drawn))]
        opened = self.verbose != (block in self.toggled)
        gap = index > 0 and blocks.apart(self.story.blocks[index - 1], block)
        clock = block.status == "running" and int(time.time() - block.time)
        if drawn.key != (key := (block.text, block.detail, block.status, opened, gap, clock)):
            lines = blocks.draw(block, width, opened, drawn.markdown)
            drawn.key = key
            drawn.lines = ([], *lines) if gap else tuple(lines)
        return drawn.lines

    def _within(self, place: Place) -> Place:
        """Clamp a position. Blocks shrink when folded, and a failed reply is removed."""
        index = min(place[0], len(self.story.blocks) - 1)
        return index, max(min(place[1], len(self._lines(index)) - 1), 0)

    def _end(self) -> Place:
        """Return the top row of a view that follows the end."""
        wanted = self.size.height
        for index in reversed(range(len(self.story.blocks))):
            if (wanted := wanted - len(self._lines(index))) <= 0:
                return index, -wanted
        return 0, 0

    def _visible(self, width: int, height: int) -> list[StyledLine]:
        self._places = []
        if not self.story.blocks:
            return self._empty(width, height)
        start, skipped = self._within(self.pin) if self.pin else self._end()
        rows: list[StyledLine] = []
        for index in range(start, len(self.story.blocks)):
            if len(rows) >= height:
                break
            taken = self._lines(index)[skipped : skipped + height - len(rows)]
            self._places += [(index, skipped + line) for line in range(len(taken))]
            rows += taken
            skipped = 0
        for y, before, chosen, after in self._selection(rows):
            rows[y] = [*before, *Segment.apply_style(chosen, post_style=REVERSE), *after]
        return rows

    # The mouse: the wheel scrolls, a click folds, a drag copies.

    def _selection(self, rows: list[StyledLine]) -> list[tuple[int, Strip, Strip, Strip]]:
        if not self._drag or self._drag[0] == self._drag[1]:
            return []
        first, last = sorted(self._drag, key=lambda point: point.transpose)
        found = []
        for y in range(max(first.y, 0), min(last.y + 1, len(rows))):
            row = Strip(rows[y])
            left = min(max(first.x, 0), row.cell_length) if y == first.y else 0
            right = max(last.x + 1, left) if y == last.y else row.cell_length
            found.append((y, row.crop(0, left), row.crop(left, right), row.crop(right)))
        return found

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(3)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1 and self._places:
            self._drag = (event.get_content_offset_capture(self),) * 2
            self.pin = self._places[0]  # the text holds still under the pointer
            self._followed = self.pin >= self._end()
            self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._drag:
            self._drag = (self._drag[0], event.get_content_offset_capture(self))
            self.redraw()

    def on_mouse_up(self) -> None:
        self.release_mouse()
        if not self._drag:
            return
        if selected := self._selection(self.rows):
            texts = (chosen.text.rstrip() for _, _, chosen, _ in selected)
            self.app.copy_to_clipboard(blocks.without_gutters(texts))
        elif 0 <= (y := self._drag[0].y) < len(self._places):
            self.toggled ^= {self.story.blocks[self._within(self._places[y])[0]]}
            self._followed = self._followed and self.pin is not None and self.pin >= self._end()
        self._drag = None
        self.go(None if self._followed else self.pin)
