"""Draw each kind of transcript block, folded or open."""

import re
import textwrap
import time
from collections.abc import Iterable

from hames.agent.gist import real_lines
from hames.ui.story import Block, diff_lines, diffstat, failure_reason, gist
from hames.ui.terminal import span
from hames.ui.tui.lines import (
    ACCENT,
    BAD,
    BOLD,
    CODE,
    DIM,
    GOOD,
    ITALIC,
    PLAIN,
    WARNING,
    StyledLine,
    cut,
    length,
    paragraphs,
    styled,
)
from hames.ui.tui.markdown import Markdown, code_lines
from hames.wire.text import clip, one_line

MARGIN = 2  # cells before a reply, where other blocks have their mark

_SHOWN = 200_000  # characters of one block; the journal has the rest
_LIVE = 8  # lines of a cell's code, and of its output, while it runs
_USER_LINES = 12  # lines of the user's message, while it is folded
_LISTED = 8  # lines of a turn's changed files, while they are folded
_GUTTER = "  │ "
_TONES = {
    "good": ("✓ ", GOOD),
    "warning": ("! ", WARNING),
    "bad": ("✗ ", BAD),
    "asked": ("? ", ACCENT),
}
_UNANSWERED = {"running": "…", "interrupted": "Cancelled.", "error": "No answer."}
DIFF_STYLES = {"added": GOOD, "removed": BAD, "context": PLAIN, "hunk": DIM, "file": BOLD}


def apart(before: Block, block: Block) -> bool:
    """Whether a blank line separates two blocks. One-line kinds have none between them."""
    return not {before.kind, block.kind} <= {"cell", "thought", "message", "note"}


def draw(
    block: Block, width: int, opened: bool, markdown: Markdown | None = None
) -> list[StyledLine]:
    """Draw a block. Pass the same `markdown` each time for a block that is still streaming."""
    match block.kind:
        case "user":
            return _user_message(block, width, opened)
        case "cell":
            return _cell(block, width, opened)
        case "thought" | "message":
            return _folded(block, width, opened)
        case "note":
            return _note(block, width, opened)
        case "summary" | "list":
            return _titled(block, width)
    text = block.text.strip() or _UNANSWERED.get(block.status, "")
    lines = (markdown or Markdown(width - MARGIN)).lines(text)
    if block.kind == "reply":
        margin = styled(" " * MARGIN)
        return [[margin, *line] for line in lines]
    edge = styled("┆ ", DIM)
    return paragraphs(block.title, width, BOLD, [edge], [edge]) + [[edge, *line] for line in lines]


def tail(blocks: list[Block], width: int, height: int) -> list[StyledLine]:
    """Draw the last `height` lines of a transcript, folded."""
    lines: list[StyledLine] = []
    for index in reversed(range(len(blocks))):
        lines[:0] = draw(blocks[index], width, False)
        if len(lines) >= height:
            break
        if index and apart(blocks[index - 1], blocks[index]):
            lines.insert(0, [])
    return lines[-height:] if height > 0 else []


def diff(text: str, width: int, gutter: str = "") -> list[StyledLine]:
    edge = [styled(gutter, DIM)]
    return [
        row
        for role, line in diff_lines(clip(text, _SHOWN))
        for row in paragraphs(line, width, DIFF_STYLES[role], edge, edge, words=False)
    ]


def without_gutters(rows: Iterable[str]) -> str:
    """Strip the gutters from screen rows, for the clipboard."""
    return textwrap.dedent("\n".join(re.sub(r"^ *[│▌┆]( |$)", "", row) for row in rows))


def _user_message(block: Block, width: int, opened: bool) -> list[StyledLine]:
    edge = [styled("▌ ", ACCENT)]
    text = clip(block.text.strip(), _SHOWN if opened else 4000)
    lines = paragraphs(text, width, BOLD, edge, edge)
    if len(lines) > _USER_LINES + 1 and not opened:
        lines[_USER_LINES:] = [[*edge, styled("… ctrl+o shows the rest", DIM)]]
    above = [[*edge, styled(block.title, DIM)]] if block.title else []
    return (
        above + lines + (paragraphs(block.detail, width, DIM, edge, edge) if block.detail else [])
    )


def _folded(block: Block, width: int, opened: bool) -> list[StyledLine]:
    thought = block.kind == "thought"
    text = block.text.strip()
    style = DIM + ITALIC if thought else DIM
    title = block.title or ("Thinking" if block.status else "Thought")
    head = [styled("∴ " if thought else "← ", DIM), styled(title, style if thought else PLAIN)]
    if opened:
        edge = [styled(_GUTTER, DIM)]
        return [cut(head, width), *paragraphs(clip(text, _SHOWN), width, style, edge, edge)]
    # While it thinks, the latest line says more than the first.
    sample = text[-2000:].rpartition("\n")[2] if block.status else text
    return [cut([*head, styled(f"  {one_line(sample, 400)}", style)], width)]


def _note(block: Block, width: int, opened: bool) -> list[StyledLine]:
    mark, tone = _TONES.get(block.status, ("· ", DIM))
    style = {"bad": BAD, "": DIM}.get(block.status, PLAIN)
    if block.hint:
        return _changed_files(block, width, opened)
    lines = paragraphs(clip(block.text, 8000), width, style, [styled(mark, tone)])
    if block.detail.strip() and (opened or block.status == "bad"):
        shown = _output(block.detail, width)
        lines += shown if opened else shown[-3:]
    return lines


def _changed_files(block: Block, width: int, opened: bool) -> list[StyledLine]:
    files = block.detail.split("\n")
    if len(files) > _LISTED and not (opened or block.status):  # a warning is in the last line
        files[_LISTED - 1 :] = ["  …"]
    mark, tone = _TONES.get(block.status, ("± ", ACCENT))
    head = [
        styled(mark, tone),
        styled(block.text.removesuffix(":")),
        styled(f"  {block.hint}", DIM),
    ]
    return [cut(head, width), *paragraphs("\n".join(files), width, DIM)]


def _titled(block: Block, width: int) -> list[StyledLine]:
    edge = [styled("┆ ", DIM)]
    head = cut([*edge, styled(block.title, BOLD), styled(f"  {block.hint}", DIM)], width)
    if block.kind == "list":
        return [head, *(cut([*edge, styled(line)], width) for line in block.text.split("\n"))]
    return [head, *paragraphs(block.text, width, PLAIN, edge, edge)]


def _cell(cell: Block, width: int, opened: bool) -> list[StyledLine]:
    lines = [_summary(cell, width)]
    if cell.status in ("writing", "running") and not (opened or cell.title):
        code = real_lines(cell.text[-4000:])
        if code and len(code[0]) < width - 12:  # the summary shows it
            del code[0]
        if code:
            lines += code_lines("\n".join(code[-_LIVE:]), "python", width, _GUTTER)[-_LIVE:]
        recent = "\n".join(cell.detail[-_LIVE * width * 2 :].rstrip().split("\n")[-_LIVE:])
        return lines + _output(recent, width)[-_LIVE:]
    if opened == bool(cell.title):  # the user's own command starts open
        return lines
    if not cell.title:
        lines += code_lines(clip(cell.text.rstrip(), _SHOWN), "python", width, _GUTTER)
    for each in cell.diffs:
        lines += diff(each, width, "    ")
    if not cell.repeats_diff:
        lines += _output(cell.detail, width)
    for failed in cell.failed:
        why = f"  ✗ exit {failed.exit_code}: {one_line(failed.command, 300)}"
        lines.append(cut([styled(why, BAD)], width))
    return lines


def _summary(cell: Block, width: int) -> StyledLine:
    mark = styled("✓ ", GOOD)
    facts = [[styled(cell.hint, WARNING)]] if cell.hint else []
    if cell.status in ("writing", "running"):
        mark = styled("○ " if cell.status == "writing" else "● ", ACCENT)
        if cell.time and (waited := int(time.time() - cell.time)) >= 1:
            facts.append([styled(span(waited).replace(".0", ""), DIM)])
    else:
        if why := failure_reason(cell):
            mark = styled("✗ ", BAD)
            facts.append([styled(one_line(why, max(width // 2, 12)), BAD)])
        if cell.diffs:
            added, removed = diffstat(cell.diffs)
            facts.append([styled(f"+{added}", GOOD), styled(f" −{removed}", BAD)])
        elif cell.status == "ok" and (count := cell.detail.strip().count("\n") + 1) > 1:
            facts.append([styled(f"{count:,} lines", DIM)])
        if cell.images:
            facts.append([styled("image", DIM)])
        took = f"{cell.seconds * 1000:.0f}ms" if cell.seconds < 1 else span(cell.seconds)
        facts.append([styled(took, DIM)])
    after = [piece for fact in facts for piece in (styled("  "), *fact)]
    text = cell.title or gist(cell)
    verb = re.match(r"\$ |edit |! ", text)
    if verb:
        what = [styled(verb[0], CODE), styled(text[verb.end() :])]
    else:
        what = code_lines(text, "python", 1000, "")[0]
    return cut([mark, *cut(what, max(width - 2 - length(after), 8)), *after], width)


def _output(text: str, width: int) -> list[StyledLine]:
    if not text.strip():
        return []
    lines = clip(text.rstrip(), _SHOWN).split("\n")
    # As on a terminal, a progress bar shows only its last state.
    last = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return paragraphs(last, width, DIM, [styled("  └ ", DIM)], words=False)
