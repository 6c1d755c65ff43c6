"""The catalog's SQLite files. They hold nothing that the journals do not."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from hames.config import HamesError, make_private

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")


def using(
    path: Path | None, schema: str, work: Callable[[Connection], T], *, wait: float = 10
) -> T:
    """Run `work` on the database. Rebuild a damaged file, or fall back to memory.

    The file's name has its format's version, so two versions of hames each keep their own.
    """
    import sqlite3

    def attempt(place: Path | str) -> T:
        with contextlib.closing(sqlite3.connect(place, timeout=wait)) as database:
            if not database.execute("PRAGMA user_version").fetchone()[0]:
                database.executescript(f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = 1; END")
            return work(database)

    for _ in range(2):
        if path is None:
            break
        try:
            make_private(path.parent)
            return attempt(path)
        except (sqlite3.DatabaseError, ValueError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                break
            discard(path)
        except OSError:
            break
    try:
        return attempt(":memory:")
    except sqlite3.Error as error:
        raise HamesError(
            f"The catalog needs SQLite 3.25 with FTS5, and this Python has "
            f"{sqlite3.sqlite_version}: {error}."
        ) from None


def discard(path: Path) -> None:
    for each in (path, path.with_name(f"{path.name}-journal")):
        with contextlib.suppress(OSError):
            each.unlink()
