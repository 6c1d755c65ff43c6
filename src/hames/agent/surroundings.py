"""Show a small model the working folder, and the start of the files that a request names.

It would otherwise guess at names and columns, where a capable model looks first.
"""

import contextlib
import os
import re
from pathlib import Path

from hames.agent.session import Session
from hames.wire.encodings import read
from hames.wire.text import encodable, size

_MOST_NAMES = 30
_MOST_FILES = 3
_START = 16_000  # bytes that are read of a file
_WHOLE = 3000  # characters of a file that is shown whole
_LINES = 4  # of any other
_NAME = re.compile(r"[\w./-]*\w\.\w+")
_TABLES = (".csv", ".tsv", ".jsonl", ".log")  # these are for code to read, whatever their size


def describe(session: Session, request: str, *, with_listing: bool) -> str:
    """Blocks while it reads."""
    names = dict.fromkeys(_NAME.findall(request[:5000]))
    files = [name for name in names if _may_show(session, session.cwd / name)][:_MOST_FILES]
    parts = [_listing(session)] if with_listing else []
    for name in files:
        with contextlib.suppress(OSError):
            parts.append(_start_of(session.cwd / name, name, _WHOLE // len(files)))
    return encodable("\n\n".join(filter(None, parts)))


def _may_show(session: Session, path: Path) -> bool:
    with contextlib.suppress(OSError, RuntimeError):
        hidden = any(
            part.startswith(".") and part != "." for part in path.parts[len(session.cwd.parts) :]
        )
        return not hidden and path.is_file() and session.tree.may_show(path, session.cwd)
    return False


def _listing(session: Session) -> str:
    with contextlib.suppress(OSError), os.scandir(session.cwd) as entries:
        names = sorted(
            entry.name + "/" * entry.is_dir(follow_symlinks=False)
            for entry in entries
            if not entry.name.startswith((".", "__"))
        )
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        return f"Files here: {', '.join(names[:_MOST_NAMES])}{more}" if names else ""
    return ""


def _start_of(path: Path, name: str, room: int) -> str:
    length = path.stat().st_size
    with path.open("rb") as file:
        reading = read(file.read(_START))
    if reading.is_binary:
        return f"{name} is binary, {size(length)}."
    text = reading.with_plain_line_ends.rstrip()
    if length <= room and path.suffix.lower() not in _TABLES:
        return f"{name} holds:\n{text}"
    lines = "\n".join(line[:200] + "…" * (len(line) > 200) for line in text.split("\n")[:_LINES])
    return f"{name} ({size(length)}) starts with these lines:\n{lines}"
