"""When the user last looked: at one tree, or at all of them. It is the time of an empty file."""

import contextlib
import os
import time
from pathlib import Path

from hames.config import Home


def mark_seen(home: Home, root: str | None = None, at: float | None = None) -> None:
    at = at or time.time()
    with contextlib.suppress(OSError):
        _mark(home, root).touch(0o600)
        os.utime(_mark(home, root), (at, at))


def seen_at(home: Home, root: str | None = None) -> float:
    """0 if never."""
    try:
        return _mark(home, root).stat().st_mtime
    except OSError:
        return 0.0


def _mark(home: Home, root: str | None) -> Path:
    return home.sessions / root / "seen" if root else home.data / "seen"
