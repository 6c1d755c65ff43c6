"""Styled lines of text. All drawn text goes through `styled`, which escapes control characters.

Styles name only the terminal's own colours, so they suit its palette, light or dark. Colour never
carries a meaning alone.
"""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style

from hames.ui.terminal import escape_controls
from hames.wire.text import encodable

StyledLine = list[Segment]

PLAIN = Style()
DIM = Style(dim=True)
BOLD = Style(bold=True)
ITALIC = Style(italic=True)
ACCENT = Style(color="blue")
CODE = Style(color="cyan")
GOOD = Style(color="green")
WARNING = Style(color="yellow")
BAD = Style(color="red")
REVERSE = Style(reverse=True)

ROW_WIDTH = 110  # cells; a wider row is hard to follow from end to end

_WORD = re.compile(r"[^ ]+ *| +")


def styled(text: str, style: Style = PLAIN) -> Segment:
    """Make a styled piece of one line, with control characters escaped."""
    if not text.isprintable():
        text = re.sub("[\n\t\u2028\u2029]", " ", escape_controls(encodable(text)))
    return Segment(text, style)


def length(line: Iterable[Segment]) -> int:
    return sum(cell_len(piece.text) for piece in line)


def cut(line: StyledLine, width: int) -> StyledLine:
    if length(line) <= width:
        return line
    if width < 1:
        return []
    kept = Segment.adjust_line_length(line, width - 1, pad=False)
    return [*kept, Segment("…", kept[-1].style if kept else DIM)]


def spread(left: StyledLine, right: StyledLine, width: int) -> StyledLine:
    """Fill exactly `width` cells, with `right` right-aligned. `left` is cut first."""
    right = cut(right, width)
    left = cut(left, width - length(right) - 2 * bool(right))
    return [*left, Segment(" " * (width - length(left) - length(right)), PLAIN), *right]


def column(text: str, width: int, style: Style = PLAIN) -> Segment:
    text = styled(text).text
    if cell_len(text) > width:
        text = set_cell_size(text, max(width - 1, 0)) + "…"
    return Segment(set_cell_size(text, width), style)


def joined(parts: Iterable[StyledLine]) -> StyledLine:
    line: StyledLine = []
    for part in filter(None, parts):
        line += [styled(" · ", DIM), *part] if line else part
    return line


def hints(keys: dict[str, str], width: int) -> StyledLine:
    """Show as many key hints as fit, always including the last."""
    parts = [[styled(key), styled(f" {what}", DIM)] for key, what in keys.items()]
    while len(parts) > 1 and length(joined(parts)) > width:
        del parts[-2]
    return joined(parts)


def wrap(
    line: StyledLine,
    width: int,
    first: Sequence[Segment] = (),
    rest: Sequence[Segment] | None = None,
    *,
    words: bool = True,
) -> list[StyledLine]:
    """Wrap a line, with the prefixes `first` and `rest` (by default, blanks as wide as `first`)."""
    text = "".join(piece.text for piece in line)
    if cell_len(text) <= width - length(first):
        return [[*first, *line]]
    rest = [styled(" " * length(first))] if rest is None else rest
    room = max(width - max(length(first), length(rest)), 2)
    rows = list[StyledLine]()
    pieces = line[::-1]
    for part in _by_words(text, room) if words else chop_cells(text, room):
        row = list(rest if rows else first)
        wanted = len(part)
        while wanted and pieces:
            piece = pieces.pop()
            row.append(Segment(piece.text[:wanted], piece.style))
            if len(piece.text) > wanted:
                pieces.append(Segment(piece.text[wanted:], piece.style))
            wanted -= len(row[-1].text)
        rows.append(Segment.adjust_line_length(row, width, pad=False))
    return rows


def paragraphs(
    text: str,
    width: int,
    style: Style = PLAIN,
    first: Sequence[Segment] = (),
    rest: Sequence[Segment] | None = None,
    *,
    words: bool = True,
) -> list[StyledLine]:
    rows: list[StyledLine] = []
    rest = [styled(" " * length(first))] if rest is None else rest
    for line in text.replace("\r\n", "\n").expandtabs(4).split("\n"):
        rows += wrap([styled(line, style)], width, rest if rows else first, rest, words=words)
    return rows


def _by_words(text: str, room: int) -> list[str]:
    parts = [""]
    used = 0
    for word in _WORD.findall(text):
        size = cell_len(bare := word.rstrip(" "))
        if size > room:
            *whole, last = chop_cells(parts.pop() + bare, room)
            parts += [*whole, last + word[len(bare) :]]
            used = cell_len(parts[-1])
            continue
        if used + size > room:
            parts.append("")
            used = 0
        parts[-1] += word
        used += size + len(word) - len(bare)
    return parts
