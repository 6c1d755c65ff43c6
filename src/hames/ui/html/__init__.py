"""Export a tree of sessions as one file: HTML (`page`) or Markdown (`markdown`).

`record` extracts what both formats show. Text from a model or a cell is always escaped.
"""

import os
from pathlib import Path

from hames.config import Home, UsageError
from hames.ui.html.markdown import document
from hames.ui.html.page import page
from hames.ui.html.record import Agent, read_tree
from hames.wire.text import user_path

__all__ = ["export_html", "export_markdown", "save", "target_of", "write"]


def export_html(home: Home, root_id: str, session: str | None = None) -> str:
    """Return a self-contained page without scripts. With `session`, cover only that subtree."""
    return page(read_tree(home, root_id, session))


def export_markdown(home: Home, root_id: str, session: str | None = None) -> str:
    return document(read_tree(home, root_id, session))


def target_of(typed: str, cwd: Path = Path()) -> Path:
    """Resolve an export's target. A trailing slash needs a check, because Path drops it."""
    target = cwd / user_path(typed)
    if os.path.basename(typed) in ("", ".") and not os.path.isdir(target):
        folder = typed if typed.strip("./") else target
        raise UsageError(f"There is no folder {folder}. Make it first, or name a file.")
    return target


def save(
    home: Home, root_id: str, session: str, target: Path, markdown: bool | None = None
) -> Path:
    """Write an export to a file, or into a folder. By default the file's suffix picks the form."""
    return write(read_tree(home, root_id, session), target, markdown)


def write(agents: list[Agent], target: Path, markdown: bool | None = None) -> Path:
    """As `save`, for a subtree that has been read."""
    if markdown is None:
        markdown = target.suffix.lower() in (".md", ".markdown")
    text = (document if markdown else page)(agents)
    mode = "w"
    try:
        if target.is_dir():
            target /= f"hames-{agents[0].id}.{'md' if markdown else 'html'}"
            target.unlink(missing_ok=True)  # an agent can guess this name, and leave a link there
            mode = "x"
        with target.open(mode, encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Name another file.") from None
    return target
