"""Take snapshots of the files that git would show, tracked or not."""

import os
import stat
import sys
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from typing import NamedTuple

import msgspec

from hames.config import HamesError
from hames.sandbox import Repository, find_repository
from hames.wire.text import size
from hames.workspace import git
from hames.workspace.folder import (
    SafeFolder,
    ancestors,
    covers,
    folders_of,
    is_file_or_link,
    join,
    stamp_of,
)
from hames.workspace.ignores import GitConfig, Rules, Tracked
from hames.workspace.patterns import CACHES, DEPENDENCIES
from hames.workspace.store import Entries, Entry, Store, digest, raw

_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")  # of environments and build folders
DECIDING_NAMES = frozenset((".git", ".gitignore", *_MARKERS))  # for all beneath their folder
_REBUILDABLE = CACHES | DEPENDENCIES
REPOSITORY = 0o160000  # the mode of an entry that stands for a `.git`; its content is `git.head`
STAMPS = "stamps"  # the record of contents by stamp, for files whose content is in the store
_DIGESTS = "digests"  # the same for files that were only read
_FEW = 500  # files that take less time to read than a large workspace's stamps


class Skipped(HamesError):
    """The folder is too large to record. The message is a notice for the user."""


class Bounds(msgspec.Struct, frozen=True):
    files: int = sys.maxsize
    total: int = sys.maxsize
    file_size: int = sys.maxsize


class Snapshot(msgspec.Struct):
    entries: Entries = {}
    left_out: set[str] = set()  # present, but ignored, hidden or too large
    # Large files and each `.git`: enough to see that one has changed, but not to restore it.
    unstored: Entries = {}

    def get(self, path: str) -> Entry | None:
        return self.entries.get(path) or self.unstored.get(path)

    def knows(self, path: str) -> bool:
        """Whether the snapshot says what was at `path`, even if that is nothing."""
        return bool(self.get(path)) or not covers(self.left_out, path)


class Survey(NamedTuple):
    found: dict[str, tuple[int, int, int]]  # mode, ctime, stamp
    large: dict[str, os.stat_result]
    repositories: dict[str, Repository]  # by the path of their `.git`
    left_out: set[str]


def unread(status: os.stat_result) -> Entry:
    """Return a placeholder entry for an unread file. It stays equal when the file is moved."""
    return Entry(0, b"%o %d %d" % (status.st_mode, status.st_size, status.st_mtime_ns))


def read_files(
    folder: SafeFolder,
    store: Store,
    listed: Survey,
    started: int,
    *,
    storing: bool = True,
    only: Container[str] | None = None,
    is_part: bool = False,
) -> Snapshot:
    """Read what a survey, begun at `started`, has found.

    Without `storing`, only digests are taken. With `only`, no other file is read, and nothing is
    written to the store. `is_part` says that the survey did not cover the whole workspace.
    """
    snapshot = Snapshot(left_out=set(listed.left_out))
    snapshot.unstored = {path: unread(status) for path, status in listed.large.items()}
    for path, repository in listed.repositories.items():
        snapshot.unstored[path] = Entry(REPOSITORY, raw(git.head(repository)))
    stored: dict[int, bytes] = {}
    read: dict[int, bytes] = {}
    if not is_part or len(listed.found) > _FEW:
        stored = store.get(STAMPS, dict[int, bytes]) or {}
        read = {} if storing else store.get(_DIGESTS, dict[int, bytes]) or {}
    stamps = {}
    for path, (mode, changed, stamp) in listed.found.items():
        if stat.S_ISDIR(mode):
            snapshot.entries[path] = Entry(mode)
            continue
        if (content := stored.get(stamp)) is not None:
            if storing:
                stamps[stamp] = content
        elif (content := read.get(stamp)) is not None:
            stamps[stamp] = content
        elif only is not None and path not in only:
            snapshot.unstored[path] = Entry(0)
            continue
        else:
            try:
                content = (store.add if storing else digest)(folder.chunks(path))
            except OSError:
                snapshot.left_out.add(path)
                continue
            # A file written within one tick of the clock could change again under the same stamp.
            if started - changed > (20_000_000 if changed % 1_000_000_000 else 2_000_000_000):
                stamps[stamp] = content
        snapshot.entries[path] = Entry(mode, content)
    if only is None and not is_part and stamps != (stored if storing else read):
        store.set(STAMPS if storing else _DIGESTS, stamps)
    return snapshot


def entry_at(folder: SafeFolder, path: str, most_bytes: int) -> Entry | None:
    """Return what is at `path` now, whether or not a snapshot would hold it."""
    try:
        if (status := folder.status(path)) is None:
            return None
        if stat.S_ISDIR(status.st_mode):
            return Entry(status.st_mode)
        if not is_file_or_link(status.st_mode) or status.st_size > most_bytes:
            return unread(status)
        return Entry(status.st_mode, digest(folder.chunks(path)))
    except OSError:
        return Entry(0)


def changed_at(folder: SafeFolder, path: str) -> int:
    """Return the ctime of `path` or, if it is gone, of the nearest folder above it."""
    for each in (path, *ancestors(path)):
        with suppress(OSError):
            if status := folder.status(each):
                return status.st_ctime_ns
    return os.stat(folder.root).st_ctime_ns


def ignored_paths(folder: SafeFolder) -> set[str]:
    return survey(folder, Bounds()).left_out


def survey(
    folder: SafeFolder,
    bounds: Bounds,
    hidden: Collection[str] = (),
    keep: Collection[str] = (),
    config: GitConfig | None = None,
    *,
    within: set[str] | None = None,
    before_listing: Callable[[str], object] | None = None,
) -> Survey:
    """List everything to record without reading it, so that a huge folder fails fast.

    With `within`, it lists only those paths, all beneath them, and the folders on the way.
    Files in `keep` count as tracked.
    """
    found, large, repositories, left_out = result = Survey({}, {}, {}, set())
    root = folder.root
    config = config or GitConfig()
    ways = (within or set()) | folders_of(within or ())

    def enter(top: str, repository: Repository | None) -> tuple[Rules, Tracked]:
        rules = Rules()
        if repository:
            repositories[join(top, ".git")] = repository
            rules = Rules.above(root, top, repository, config)
        if repository and not keep:
            return rules, config.tracked(root, top, repository)
        return rules, Tracked(root, top, repository, keep, rules.any_case)

    files = total = 0
    pending = [("", *enter("", find_repository(root)), False)]
    while pending:
        top, rules, tracked, ignored = pending.pop()
        if before_listing:
            before_listing(top)
        try:
            listing = folder.list(top)
        except OSError:
            if not top:
                raise
            left_out.add(top)
            continue
        if top and not ignored and any(marker in listing for marker in _MARKERS):
            ignored = True
            if top not in tracked:
                del found[top]
                left_out.add(top)
                continue
        if top and ".git" in listing:
            nested = find_repository(root / top)
            marker = root / top / ".git"
            (rules, tracked) = enter(top, nested)
            ignored = False
            repositories.setdefault(f"{top}/.git", Repository(root / top, marker, marker))
        prefix = f"{top}/" if top else ""
        if ".gitignore" in listing:
            rules = rules.adding(folder.read(prefix + ".gitignore"), prefix)
        if within is not None and not covers(within, top):
            listing = {name: each for name, each in listing.items() if prefix + name in ways}
        doubtful = rules.may_match(listing)
        for name, status in listing.items():
            path = prefix + name
            kind = stat.S_IFMT(status.st_mode)
            is_folder = kind == stat.S_IFDIR
            if name[0] == "." and name.lower() == ".git":
                continue
            unwanted = ignored
            if not ignored and (is_folder or name in doubtful):
                verdict = rules.verdict(path, is_folder)
                unwanted = is_folder and name in _REBUILDABLE if verdict is None else verdict
            if path in hidden or (unwanted and path not in tracked):
                left_out.add(path)
            elif is_folder:
                found[path] = status.st_mode, status.st_ctime_ns, stamp_of(status)
                pending.append((path, rules, tracked, unwanted))
            elif kind == stat.S_IFLNK or (
                kind == stat.S_IFREG and status.st_size <= bounds.file_size
            ):
                found[path] = status.st_mode, status.st_ctime_ns, stamp_of(status)
                files, total = files + 1, total + status.st_size
            else:
                left_out.add(path)
                if kind == stat.S_IFREG:
                    large[path] = status
        if max(files, len(found) - files) > bounds.files:
            raise Skipped(f"{root} has over {bounds.files:,} files")
        if total > bounds.total:
            raise Skipped(f"{root} holds over {size(bounds.total)} of files")
    return result
