"""Delete trees, with their worktrees and the checkpoints that no other session names."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from hames.config import HamesError, Home, Settings
from hames.journal import Folder, catalog
from hames.journal import events as e
from hames.journal.reading import parse
from hames.wire.text import encodable
from hames.workspace import Checkpoints, remove_worktree
from hames.workspace.folder import SafeFolder, explained
from hames.workspace.worktrees import ignored_work, unmerged_paths

_RELEVANT_LINES = tuple(
    b'{"type":"%b"' % tag for tag in (b"session", b"configured", b"worktree", b"checkpoint")
)


class Deletion(msgspec.Struct):
    """What deleting one tree, or only its snapshots, would take."""

    id: str
    name: str
    title: str
    updated: float
    sessions: int
    worktrees: int
    bytes: int
    unmerged: dict[str, list[str]] = {}  # changed files, by the session whose worktree has them
    ignored: list[str] = []  # the files that agents wrote in their worktrees, and git ignores


def preview(home: Home, root: catalog.Row, *, snapshots: bool) -> Deletion:
    folder = Folder.of(home, root.id)
    parts = _snapshots(folder) if snapshots else [folder.path, folder.private]
    worktrees = [] if snapshots else _worktrees(folder)
    unmerged = {path.name: files for path in worktrees if (files := _unmerged(path))}
    ignored = [file for path in worktrees for file in _ignored(path)]
    size = sum(sum(_sizes(part)) for part in parts)
    counts = len(folder.journals()), len(worktrees), size
    return Deletion(root.id, root.name, root.title, root.updated, *counts, unmerged, ignored)


def _unmerged(worktree: Path) -> list[str]:
    try:
        return [*map(encodable, unmerged_paths(worktree))]
    except HamesError:
        return ["(its files cannot be compared)"]


def _ignored(worktree: Path) -> list[str]:
    with contextlib.suppress(HamesError, OSError):  # `_unmerged` says so
        return [*map(encodable, ignored_work(worktree))]
    return []


def delete(home: Home, roots: Collection[str], *, snapshots: bool) -> None:
    """Delete trees, or raise Busy at an open one. If interrupted, it can be run again."""
    unused: dict[str, set[str]] = {}  # checkpoints, by workspace
    try:
        for folder in (Folder.of(home, root) for root in roots):
            lock = folder.lock()
            try:
                if snapshots:
                    for path in _snapshots(folder):
                        _remove(folder.path, str(path.relative_to(folder.path)))
                    continue
                taken = list(_checkpoints(folder))
                _delete_tree(home, folder)
                for cwd, id in taken:
                    unused.setdefault(cwd, set()).add(id)
            finally:
                os.close(lock)
    finally:
        if not snapshots:
            catalog.discard(catalog.index_path(home))  # it holds their text
            _forget(home, unused)


def _delete_tree(home: Home, folder: Folder) -> None:
    catalog.set_wake_record(home, folder.root, None)
    for worktree in _worktrees(folder):
        remove_worktree(worktree)
    _remove(folder.private.parent, folder.root)
    last = (folder.journal(folder.root).name, "lock")  # the tree stays listed, and ours, till then
    for name in sorted(os.listdir(folder.path), key=lambda name: name in last):
        _remove(folder.path, name)
    _remove(home.sessions, folder.root)


def _forget(home: Home, unused: dict[str, set[str]]) -> None:
    """Delete the unused checkpoints, except those that a fork still names."""
    for row in catalog.sessions(home, children=False):
        if row.cwd in unused or row.worktree:
            for cwd, id in _checkpoints(Folder.of(home, row.id)):
                for place in {cwd, row.cwd} & unused.keys():
                    unused[place].discard(id)
    for cwd, ids in unused.items():
        Checkpoints(home, Path(cwd), Settings()).forget(ids)


def _checkpoints(folder: Folder) -> Iterator[tuple[str, str]]:
    cwd = worktree = ""
    with contextlib.suppress(OSError), folder.journal(folder.root).open("rb") as file:
        for event in (parse(line, 0) for line in file if line.startswith(_RELEVANT_LINES)):
            if isinstance(event, e.Checkpointed):
                yield worktree or cwd, event.id
            elif isinstance(event, e.Worktree):
                worktree = event.cwd
            elif isinstance(event, e.Started | e.Configured):
                cwd = event.cwd or cwd


def _remove(parent: Path, path: str) -> None:
    """Remove a path whatever its file modes. No link is followed, as kernels wrote some of it."""
    if os.path.lexists(parent / path):
        with explained(f"delete {parent / path}"):
            SafeFolder(parent, force=True).remove(path, contents=True)
        if os.path.lexists(parent / path):
            raise HamesError(f"Cannot delete {parent / path}. Remove it by hand.")


def _snapshots(folder: Folder) -> list[Path]:
    return list(folder.path.glob("scratch/*/snapshot"))


def _worktrees(folder: Folder) -> list[Path]:
    names = {path.name.partition(".")[0] for path in folder.path.glob("worktrees/*")}
    return [folder.worktree(name) for name in sorted(names) if name]


def _sizes(top: Path) -> Iterator[int]:
    for folder, _, names in () if top.is_symlink() else os.walk(top):
        for name in names:
            with contextlib.suppress(OSError):
                yield os.lstat(os.path.join(folder, name)).st_size
