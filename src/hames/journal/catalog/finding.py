"""Resolve what a person types to one session."""

import os
from pathlib import Path
from typing import NamedTuple

from hames.config import Home, UsageError
from hames.journal.catalog.rows import select
from hames.wire.text import encodable, user_path


class Found(NamedTuple):
    root: str
    id: str


def find(home: Home, name: str) -> Found:
    """Find the session with this id, name or unique prefix. A root's name wins over a child's."""
    if name.isalnum() and os.path.isfile(home.sessions / name / f"{name}.jsonl"):
        return Found(name, name)
    rows = select(
        home,
        "SELECT root, id, name FROM sessions WHERE name IS NOT NULL AND ?1 != '' "
        "AND (name = ?1 OR substr(id, 1, length(?1)) = lower(?1) OR id = ?1) "
        "ORDER BY updated DESC",
        encodable(name),
    )
    found = (
        [row for row in rows if row[1] == name]
        or [row for row in rows if row[2] == name and row[0] == row[1]]
        or [row for row in rows if row[2] == name]
        or rows
    )
    if not found:
        raise UsageError(f"No session matches {name!r}. `hames list` shows them.")
    if len(found) > 1:
        some = ", ".join(row[1] for row in found[:8]) + (", …" if len(found) > 8 else "")
        raise UsageError(f"{len(found)} sessions match {name!r}: {some}. Name one by its id.")
    return Found(*found[0][:2])


def namesakes(home: Home, name: str, root: str) -> list[str]:
    rows = select(
        home,
        "SELECT id FROM sessions WHERE id = root AND id != ? AND name = ? AND name != ''",
        root,
        encodable(name),
    )
    return [id for (id,) in rows]


def require_free_name(home: Home, name: str, root: str) -> None:
    if others := namesakes(home, name, root):
        raise UsageError(f"Session {others[0]} is named {name!r} already. Choose another.")


def latest(home: Home, cwd: Path) -> Found:
    """Find this folder's root session that last worked, of those that have had a prompt."""
    found = select(
        home,
        "SELECT root, id FROM sessions WHERE id = root AND cwd = ? ORDER BY updated DESC LIMIT 1",
        encodable(str(cwd)),
    )
    if not found:
        raise UsageError(
            f"There is no session in {cwd}. `hames list` shows those of other folders."
        )
    return Found(*found[0])


def find_or_latest(home: Home, name: str | None, cwd: str = ".") -> Found:
    """Find the named session or, without a name, the latest one in `cwd`."""
    if name is not None:
        return find(home, name)
    try:
        folder = user_path(cwd).resolve()
    except FileNotFoundError:
        raise UsageError("The current folder has been deleted. Name a session.") from None
    return latest(home, folder)
