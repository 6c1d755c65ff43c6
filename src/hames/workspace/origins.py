"""The store beside a worktree: where it came from, and its files at the start or the last merge."""

import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from hames.config import HamesError
from hames.workspace.conflicts import Conflict
from hames.workspace.folder import SafeFolder, explained
from hames.workspace.snapshot import Bounds, Skipped, Snapshot, read_files, survey
from hames.workspace.store import Entries, Entry, Store, open_store, text

_BOUNDS = Bounds(files=500_000, total=10_000_000_000, file_size=10_000_000_001)


class Origin(msgspec.Struct):
    root: bytes
    common_dir: bytes
    name: str  # under .git/worktrees
    hidden: list[bytes]
    base: bytes
    conflicts: dict[bytes, Conflict] = {}
    bulky: list[bytes] = []  # ignored paths that were not copied
    made: int = 0  # a file with an earlier ctime is hames's copy
    head: str = ""
    branch: str = ""  # that hames made for it

    def save(self, store: Store, base: Entries | None = None) -> None:
        """Store the record. With `base`, changes are counted from those files from now on."""
        if base is not None:
            self.base = store.add_entries(base)
        store.set("origin", self)


def store_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.base.db")


def origin_of(path: Path) -> Origin | None:
    if not store_of(path).exists():
        return None
    with open_store(store_of(path)) as store:
        origin: Origin | None = store.get("origin", Origin)
        return origin


@contextmanager
def opened(path: Path, verb: str) -> Iterator[tuple[Store, Origin, Entries, Entries]]:
    path = path.resolve()
    if not (path.is_dir() and store_of(path).exists()):
        raise HamesError(f"Cannot {verb} the worktree {path}: it has been removed.")
    with explained(f"{verb} the worktree {path}"), open_store(store_of(path)) as store:
        if (origin := store.get("origin", Origin)) is None:
            raise HamesError(f"The worktree {path} was never finished. Start a new child.")
        base = store.entries(origin.base)
        yield store, origin, base, files_of(path, store, set(map(text, origin.hidden)), base)


def snapshot_of(root: Path, store: Store, hidden: set[str], base: Entries) -> Snapshot:
    folder, started = SafeFolder(root), time.time_ns()
    try:
        return read_files(folder, store, survey(folder, _BOUNDS, hidden, base), started)
    except Skipped as reason:
        raise HamesError(
            f"{reason}, too much for a worktree. List bulky folders in .gitignore."
        ) from None


def files_of(root: Path, store: Store, hidden: set[str], base: Entries) -> Entries:
    found = snapshot_of(root, store, hidden, base)
    # A file that cannot be read now has not been deleted.
    unknown = tuple(f"{path}/" for path in found.left_out & base.keys())
    unread = {p: e for p, e in base.items() if f"{p}/".startswith(unknown)}
    return unread | {p: _with_mode_of(base.get(p), e) for p, e in found.entries.items()}


def _with_mode_of(old: Entry | None, new: Entry) -> Entry:
    """Keep the old mode unless the executable bit changed: `git stash` resets the other bits."""
    both_plain = old and stat.S_ISREG(old.mode) and stat.S_ISREG(new.mode)
    if old and both_plain and not (old.mode ^ new.mode) & stat.S_IXUSR:
        return Entry(old.mode, new.content)
    return new
