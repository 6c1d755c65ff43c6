"""Record the files that are a person's work: all that git would show, tracked or not."""

import os
import stat
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hames.config import HamesError
from hames.sandbox import find_repository
from hames.wire.text import size
from hames.workspace import git
from hames.workspace.folder import SafeFolder, folders_of, join, stamp_of
from hames.workspace.patterns import Ignore, ignore_file
from hames.workspace.store import Entries, Entry, Store

CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"))
DEPENDENCIES = frozenset(("node_modules", ".venv", ".tox", ".nox"))
_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")  # of environments and build folders
_REBUILDABLE = CACHES | DEPENDENCIES


class Skipped(HamesError):
    """The folder is too large to record. The message is a notice for the user."""


@dataclass(frozen=True)
class Bounds:
    files: int
    total: int
    file_size: int


@dataclass
class Snapshot:
    entries: Entries = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)  # present, but ignored, hidden or too large


class _Tracked:
    """The paths that no ignore rule can drop. Read only when something is ignored."""

    def __init__(self, root: Path, top: str, also: Collection[str]) -> None:
        self._root, self._top, self._also = root, top, also

    @cached_property
    def paths(self) -> set[str]:
        paths = set(self._also)
        if repository := find_repository(here := self._root / self._top):
            inner = "".join(f"{name}/" for name in here.relative_to(repository.root).parts)
            known, top = git.tracked(repository), join(self._top, "")
            if inner or top:
                known = {top + path[len(inner) :] for path in known if path.startswith(inner)}
            paths |= known
        return paths | folders_of(paths)


_Found = dict[str, tuple[int, int, int]]  # mode, ctime, stamp

# Each ignore file, innermost first, with what turns our path into its own: text to put before,
# and how many characters to cut.
_Rules = tuple[tuple[Ignore, str, int], ...]


def take_snapshot(
    folder: SafeFolder,
    store: Store,
    bounds: Bounds,
    hidden: Collection[str] = (),
    keep: Collection[str] = (),
) -> Snapshot:
    """Files in `keep` count as tracked. Unchanged files are not read again."""
    started = time.time_ns()
    found, left_out = _survey(folder, bounds, hidden, keep)
    known = store.get("stamps", dict[int, bytes]) or {}
    stamps, snapshot = {}, Snapshot(left_out=left_out)
    for path, (mode, changed, stamp) in found.items():
        if stat.S_ISDIR(mode):
            snapshot.entries[path] = Entry(mode)
            continue
        if (content := known.get(stamp)) is not None:
            stamps[stamp] = content
        else:
            try:
                content = store.add(folder.chunks(path))
            except OSError:
                left_out.add(path)
                continue
            # A file written within one tick of the clock could change again under the same stamp.
            if started - changed > (20_000_000 if changed % 1_000_000_000 else 2_000_000_000):
                stamps[stamp] = content
        snapshot.entries[path] = Entry(mode, content)
    if stamps != known:
        store.set("stamps", stamps)
    return snapshot


def ignored_paths(folder: SafeFolder) -> set[str]:
    """The files and folders that git would not show."""
    return _survey(folder, Bounds(sys.maxsize, sys.maxsize, sys.maxsize), (), ())[1]


def _survey(
    folder: SafeFolder, bounds: Bounds, hidden: Collection[str], keep: Collection[str]
) -> tuple[_Found, set[str]]:
    """Everything to record, found before a byte is read, so that a huge folder fails fast."""
    found: _Found = {}
    left_out: set[str] = set()
    files = total = 0
    pending = [("", _outer_rules(folder.root), _Tracked(folder.root, "", keep), False)]
    while pending:
        top, rules, tracked, ignored = pending.pop()
        try:
            listing = folder.list(top)
        except OSError:
            if not top:
                raise
            left_out.add(top)
            continue
        if top and not ignored and any(marker in listing for marker in _MARKERS):
            ignored = True
            if top not in tracked.paths:
                del found[top]
                left_out.add(top)
                continue
        if top and ".git" in listing:
            rules, tracked, ignored = (), _Tracked(folder.root, top, keep), False
        prefix = f"{top}/" if top else ""
        if ".gitignore" in listing:
            rules = ((ignore_file(folder.read(prefix + ".gitignore")), "", len(prefix)), *rules)
        doubtful = {name for ignore, _, _ in rules for name in ignore.may_match(listing)}
        for name, status in listing.items():
            path, kind = prefix + name, stat.S_IFMT(status.st_mode)
            is_folder = kind == stat.S_IFDIR
            if name[0] == "." and name.lower() == ".git":
                continue
            unwanted = ignored or (
                (is_folder or name in doubtful) and _is_ignored(rules, path, name, is_folder)
            )
            if path in hidden or (unwanted and path not in tracked.paths):
                left_out.add(path)
            elif is_folder:
                found[path] = status.st_mode, 0, 0
                pending.append((path, rules, tracked, unwanted))
            elif kind == stat.S_IFLNK or (
                kind == stat.S_IFREG and status.st_size <= bounds.file_size
            ):
                found[path] = status.st_mode, status.st_ctime_ns, stamp_of(status)
                files, total = files + 1, total + status.st_size
            else:
                left_out.add(path)
        if max(files, len(found) - files) > bounds.files:
            raise Skipped(f"{folder.root} has over {bounds.files:,} files")
        if total > bounds.total:
            raise Skipped(f"{folder.root} holds over {size(bounds.total)} of files")
    return found, left_out


def _is_ignored(rules: _Rules, path: str, name: str, is_folder: bool) -> bool:
    for ignore, before, cut in rules:
        if (verdict := ignore.verdict(before + path[cut:], name, is_folder)) is not None:
            return verdict
    return is_folder and name in _REBUILDABLE


def _outer_rules(root: Path) -> _Rules:
    """The rules of the repository that `root` is a part of."""
    if not (repository := find_repository(root)):
        return ()
    files = [
        (SafeFolder(above).read(".gitignore"), above)
        for above in root.parents
        if above.is_relative_to(repository.root)
    ]
    files.append((SafeFolder(repository.common_dir).read("info/exclude"), repository.root))
    return tuple(
        (ignore_file(content), "".join(name + os.sep for name in root.relative_to(base).parts), 0)
        for content, base in files
        if any(line.strip() and line[:1] != b"#" for line in content.splitlines())
    )
