"""Styled lines of text. All that is drawn passes through `ink`, which leaves it no power.

Styles name only the terminal's own colours, so they suit its palette, light or dark. Colour never
carries a meaning alone.
"""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style

from hames.ui.terminal import inert
from hames.wire.text import encodable

Line = list[Segment]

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

ROW_WIDTH = 110  # cells, beyond which the eye loses a row between its two ends

_WORD = re.compile(r"[^ ]+ *| +")


def ink(text: str, style: Style = PLAIN) -> Segment:
    """A piece of one line."""
    if not text.isprintable():
        text = re.sub("[\n\t\u2028\u2029]", " ", inert(encodable(text)))
    return Segment(text, style)


def length(line: Iterable[Segment]) -> int:
    return sum(cell_len(piece.text) for piece in line)


def cut(line: Line, width: int) -> Line:
    if length(line) <= width:
        return line
    if width < 1:
        return []
    kept = Segment.adjust_line_length(line, width - 1, pad=False)
    return [*kept, Segment("…", kept[-1].style if kept else DIM)]


def spread(left: Line, right: Line, width: int) -> Line:
    """Exactly `width` cells, with `right` at the edge. `left` gives way."""
    right = cut(right, width)
    left = cut(left, width - length(right) - 2 * bool(right))
    return [*left, Segment(" " * (width - length(left) - length(right)), PLAIN), *right]


def column(text: str, width: int, style: Style = PLAIN) -> Segment:
    text = ink(text).text
    if cell_len(text) > width:
        text = set_cell_size(text, max(width - 1, 0)) + "…"
    return Segment(set_cell_size(text, width), style)


def joined(parts: Iterable[Line]) -> Line:
    line: Line = []
    for part in filter(None, parts):
        line += [ink(" · ", DIM), *part] if line else part
    return line


def hints(keys: dict[str, str], width: int) -> Line:
    """As many as fit, of keys with what they do. The last is always among them."""
    parts = [[ink(key), ink(f" {what}", DIM)] for key, what in keys.items()]
    while len(parts) > 1 and length(joined(parts)) > width:
        del parts[-2]
    return joined(parts)


def wrap(
    line: Line,
    width: int,
    first: Sequence[Segment] = (),
    rest: Sequence[Segment] | None = None,
    *,
    words: bool = True,
) -> list[Line]:
    """Fold a line, after the prefixes `first` and `rest` (by default, blanks as wide)."""
    text = "".join(piece.text for piece in line)
    if cell_len(text) <= width - length(first):
        return [[*first, *line]]
    rest = [ink(" " * length(first))] if rest is None else rest
    room = max(width - max(length(first), length(rest)), 2)
    rows, pieces = list[Line](), line[::-1]
    for part in _by_words(text, room) if words else chop_cells(text, room):
        row, wanted = list(rest if rows else first), len(part)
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
) -> list[Line]:
    rows: list[Line] = []
    rest = [ink(" " * length(first))] if rest is None else rest
    for line in text.replace("\r\n", "\n").expandtabs(4).split("\n"):
        rows += wrap([ink(line, style)], width, rest if rows else first, rest, words=words)
    return rows


def _by_words(text: str, room: int) -> list[str]:
    parts, used = [""], 0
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
