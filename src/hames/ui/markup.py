"""Writing Markdown in which a text stays that text."""

import re
from collections.abc import Iterable, Sequence

from hames.ui.terminal import inert


def literal(text: str) -> str:
    """One line of Markdown that reads as `text`."""
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", " ".join(inert(text).split()))


def table(head: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> str:
    """The last `numbers` columns stand to the right."""
    lines = [" | ".join(literal(str(cell)) for cell in row) for row in (head, *rows)]
    lines.insert(1, " | ".join(["---"] * (len(head) - numbers) + ["---:"] * numbers))
    return "\n".join(f"| {line} |" for line in lines)


def fenced(text: str, language: str = "") -> str:
    """A block of code, whose fence is longer than any inside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
