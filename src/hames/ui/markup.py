"""Write Markdown with text safely escaped, and parse a model's Markdown."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hames.ui.terminal import escape_controls

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_core import StateCore


def literal(text: str) -> str:
    """Escape `text` as one line of Markdown."""
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", " ".join(escape_controls(text).split()))


def table(head: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> str:
    """Format a Markdown table. The last `numbers` columns are right-aligned."""
    lines = [" | ".join(literal(str(cell)) for cell in row) for row in (head, *rows)]
    lines.insert(1, " | ".join(["---"] * (len(head) - numbers) + ["---:"] * numbers))
    return "\n".join(f"| {line} |" for line in lines)


def reply_parser(**options: Any) -> "MarkdownIt":
    """Make a parser for replies, with no HTML or images. `__init__.py` keeps its underscores."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, **options})
    parser.core.ruler.push("dunders", _keep_dunders)
    return parser.enable(["table", "strikethrough"]).disable("image")


def _keep_dunders(state: "StateCore") -> None:
    for token in (child for block in state.tokens for child in block.children or ()):
        if token.tag == "strong" and token.markup == "__":
            token.type = "text"
            token.nesting = 0
            token.content = "__"
