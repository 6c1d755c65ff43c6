"""Markdown for a terminal, drawn as it streams.

Text is taken a line at a time (a table or a run of code, some lines at a time), and what has
been drawn is kept. So a frame costs the same however long the reply is, and no line that a
reader is on ever moves. The price: emphasis does not span lines, and headings need their `#`.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import zip_longest
from typing import NamedTuple

from pygments.token import Token
from rich.segment import Segment
from rich.style import Style

from hames.ui.markup import reply_parser
from hames.ui.tui.lines import (
    ACCENT,
    BAD,
    BOLD,
    CODE,
    DIM,
    GOOD,
    ITALIC,
    PLAIN,
    StyledLine,
    length,
    styled,
    wrap,
)

_CHUNK = 80  # lines of code, or rows of a table, that are drawn together
_LONG = 4000  # characters of one line, beyond which it is plain text
_HIGHLIGHT_LIMIT = 30_000  # characters
_FENCE = re.compile(r"( *)(`{3,}(?!.*`)|~{3,}) *([\w+#.-]*)")
_ITEM = re.compile(r"( *)(?:([-*+]|\d{1,9}[.)]) +(?:\[([ xX])\] )?)?")
_MARKED = re.compile(r"[*_`\[<~\\&]")
_INLINE = {"strong": BOLD, "em": ITALIC, "s": Style(strike=True), "link": Style(underline=True)}
_SYNTAX = {
    Token.Keyword: Style(color="magenta"),
    Token.Operator.Word: Style(color="magenta"),
    Token.String: GOOD,
    Token.Comment: DIM,
    Token.Number: CODE,
    Token.Name.Builtin: CODE,
    Token.Name.Function: ACCENT,
    Token.Name.Class: ACCENT,
    Token.Name.Tag: ACCENT,
    Token.Generic.Inserted: GOOD,
    Token.Generic.Deleted: BAD,
}

_parser = cache(reply_parser)


class _Fence(NamedTuple):
    indent: int
    mark: str
    language: str


class Markdown:
    def __init__(self, width: int) -> None:
        self.width = width
        self._source = ""  # the text that can no longer change
        self._lines: list[StyledLine] = []
        self._fence: _Fence | None = None  # the one that is open there

    def lines(self, text: str) -> list[StyledLine]:
        if not text.startswith(self._source):
            self._source = ""
            self._lines = []
            self._fence = None
        pieces = list(_pieces(text[len(self._source) :].split("\n"), self._fence, self.width))
        done = len(self._source)
        for source, fence, lines in pieces[:-2]:  # the last may yet join the one before it
            done += sum(map(len, source)) + len(source)
            self._fence = fence
            self._lines += lines
        self._source = text[:done]
        return self._lines + [line for _, _, lines in pieces[-2:] for line in lines]


def _pieces(
    lines: list[str], fence: _Fence | None, width: int
) -> Iterator[tuple[list[str], _Fence | None, list[StyledLine]]]:
    """Yield each chunk's source lines, the fence still open after it, and its drawn lines."""
    start = 0
    while start < len(lines):
        line = lines[start]
        end = start + 1
        limit = min(start + _CHUNK, len(lines))
        drawn: list[StyledLine] = []
        if fence and _closes(line, fence):
            fence = None
        elif fence:
            while end < limit and not _closes(lines[end], fence):
                end += 1
            code = re.sub(f"(?m)^ {{0,{fence.indent}}}", "", "\n".join(lines[start:end]))
            drawn = code_lines(code, fence.language, width, " " * min(fence.indent, 8) + "│ ")
        elif opened := _FENCE.match(line):
            fence = _Fence(len(opened[1]), opened[2], opened[3])
        elif _is_row(line):
            while end < limit and _is_row(lines[end]):
                end += 1
            drawn = _table(lines[start:end], width)
        else:
            drawn = _prose(line.rstrip().expandtabs(4), width, [])
        yield lines[start:end], fence, drawn
        start = end


def _closes(line: str, fence: _Fence) -> bool:
    return (bare := line.strip()).startswith(fence.mark) and not bare.strip(fence.mark[0])


def _is_row(line: str) -> bool:
    return line.lstrip().startswith("|")


@lru_cache(32)
def code_lines(code: str, language: str, width: int, gutter: str) -> list[StyledLine]:
    from hames.ui.syntax import tokens

    code = code.replace("\r\n", "\n").expandtabs(4)
    rows: list[StyledLine] = [[]]
    for style, text in tokens(code, language if len(code) < _HIGHLIGHT_LIMIT else "", _SYNTAX):
        first, *others = text.split("\n")
        rows[-1].append(styled(first, style or PLAIN))
        rows += [[styled(other, style or PLAIN)] for other in others]
    edge = [styled(gutter, DIM)]
    merged = (list(Segment.simplify(row)) for row in rows)
    return [line for row in merged for line in wrap(row, width, edge, [*edge, styled("  ")])]


def _prose(line: str, width: int, margin: StyledLine) -> list[StyledLine]:
    if len(line) > _LONG:
        return wrap([styled(line)], width, margin, margin)
    if (quote := re.match(r" *> ?", line)) and len(margin) < 6:
        return _prose(line[quote.end() :], width, [*margin, styled("▎ ", DIM)])
    if heading := re.match(r" {0,3}(#{1,6}) +(.*)", line):
        style = BOLD + ACCENT if len(heading[1]) < 3 else BOLD
        return wrap(inline(heading[2], style), width, margin, margin)
    if re.fullmatch(r" *([-*_])( *\1){2,}", line):
        return [[*margin, styled("─" * min(width - length(margin), 40), DIM)]]
    item = _ITEM.match(line)
    assert item
    mark = "•" if item[2] in ("-", "*", "+") else item[2]
    mark = ("☐" if item[3] == " " else "☑") if item[3] else mark
    lead = item[1][: width // 2] + (f"{mark} " if mark else "")
    first, rest = [*margin, styled(lead, DIM)], [*margin, styled(" " * len(lead))]
    return wrap(inline(line[item.end() :]), width, first, rest)


@lru_cache(1024)
def inline(text: str, base: Style = PLAIN) -> StyledLine:
    """Draw inline Markdown. A link shows its address, so that its text cannot mislead."""
    if len(text) > _LONG or not _MARKED.search(text):
        return [styled(text, base)]
    line: StyledLine = []
    styles = [base]
    address = ""
    for token in _parser().parseInline(text)[0].children or ():
        name = token.type.rpartition("_")[0]
        if token.nesting > 0:
            styles.append(styles[-1] + _INLINE.get(name, PLAIN))
            address = str(token.attrs.get("href", address))
        elif token.nesting < 0:
            styles.pop()
            if name == "link" and address and (not line or line[-1].text != address):
                line.append(styled(f" ({address})", DIM))
        elif token.content:
            line.append(styled(token.content, styles[-1] + (CODE if name == "code" else PLAIN)))
    return line


def _cells(row: str) -> list[str]:
    """Split a table row. A bar inside code, as in `int | None`, is not a separator."""
    cells = re.findall(r"((?:\\.|`[^`]*`|[^|])*)\|", row.strip()[1:].removesuffix("|") + "|")
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _table(source: list[str], width: int) -> list[StyledLine]:
    texts = list(map(_cells, source))
    ruled = len(texts) > 1 and all(re.fullmatch(r":?-+:?", cell) for cell in texts[1])
    rules = texts.pop(1) if ruled else []
    to_right = {index for index, rule in enumerate(rules) if rule[0] + rule[-1] == "-:"}
    rows = [
        [inline(cell, BOLD if ruled and not index else PLAIN) for cell in row]
        for index, row in enumerate(texts)
    ]
    widths = [min(max(map(length, cells)), width) for cells in zip_longest(*rows, fillvalue=[])]
    if len(widths) * 6 > width:
        return [line for row in source for line in wrap([styled(row)], width)]
    while sum(widths) + 2 * (len(widths) - 1) > width:
        widths[widths.index(max(widths))] -= 1
    lines: list[StyledLine] = []
    for row in rows:
        cells = [wrap(cell, room) for cell, room in zip(row, widths, strict=False)]
        for parts in zip_longest(*cells, fillvalue=[]):
            lines.append([])
            for index, part in enumerate(parts):
                blank = styled(" " * (widths[index] - length(part)))
                if index:
                    lines[-1].append(styled("  "))
                lines[-1] += [blank, *part] if index in to_right else [*part, blank]
        if ruled and row is rows[0]:
            lines.append([styled("  ".join("─" * room for room in widths), DIM)])
    return lines
