"""A tree of sessions as one file to read: HTML (`page`) or Markdown (`markdown`).

`record` reads the journals, and needs no host. Whatever a model or a cell wrote stays text.
"""

from pathlib import Path

from hames.config import Home, UsageError
from hames.ui.html.markdown import document
from hames.ui.html.page import page
from hames.ui.html.record import read_tree

__all__ = ["export_html", "export_markdown", "save"]


def export_html(home: Home, root_id: str, session: str | None = None) -> str:
    """A page that needs no other file and runs no script. With `session`, only that subtree."""
    return page(read_tree(home, root_id, session))


def export_markdown(home: Home, root_id: str, session: str | None = None) -> str:
    return document(read_tree(home, root_id, session))


def save(
    home: Home, root_id: str, session: str, target: Path, markdown: bool | None = None
) -> Path:
    """Write an export to a file, or into a folder. By default the file's suffix picks the form."""
    if markdown is None:
        markdown = target.suffix.lower() in (".md", ".markdown")
    if target.is_dir():
        target /= f"hames-{session}.{'md' if markdown else 'html'}"
    text = (export_markdown if markdown else export_html)(home, root_id, session)
    try:
        target.write_text(text, "utf-8", "replace")
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Name another file.") from None
    return target
