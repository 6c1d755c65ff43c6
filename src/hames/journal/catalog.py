"""Finding sessions."""

from pathlib import Path
from typing import NamedTuple

from hames.config import Home, UsageError
from hames.journal.reading import load


class Found(NamedTuple):
    root: str
    id: str


def find(home: Home, name: str) -> Found:
    """The session with this id, unique prefix or name."""
    paths = list(home.sessions.glob("*/*.jsonl"))
    found = [path for path in paths if path.stem == name]
    found = found or [path for path in paths if load(path).state.name == name]
    found = found or [path for path in paths if name and path.stem.startswith(name)]
    if len(found) != 1:
        raise UsageError(f"{len(found) or 'No'} sessions match {name!r}. `hames list` shows them.")
    return Found(found[0].parent.name, found[0].stem)


def latest(home: Home, cwd: Path) -> Found:
    """The root session of this folder that was last at work."""
    roots = [path for path in home.sessions.glob("*/*.jsonl") if path.stem == path.parent.name]
    for path in sorted(roots, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        if load(path).state.cwd == str(cwd):
            return Found(path.stem, path.stem)
    raise UsageError(f"There is no session to continue in {cwd}. Start one without -c.")
