"""Fill a private cache with links to the user's downloads, where no overlay can show them.

The sandbox refuses a write through a link. Cells write the private cache, so the host follows no
link in it.
"""

import fnmatch
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hames.config import make_private, write_whole
from hames.sandbox.policy import Policy
from hames.sandbox.tool_caches import Borrowing, ToolCache

_MOST_ENTRIES = 100_000  # of one cache; the tool downloads the rest again
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_CARGO_SETTINGS: Borrowing = {"config": "link", "config.toml": "link"}


def borrow(tool: ToolCache, theirs: Path, policy: Policy, records: Path) -> None:
    """Bring one private cache up to date with the user's. `records` is a folder of the host's."""
    assert policy.cache
    patterns = dict(_CARGO_SETTINGS) if tool.name == "cargo" else {}
    if not tool.markers or has_file(policy.workspace, tool.markers):
        patterns |= tool.borrowed
    if not patterns:
        return
    entries = dict(itertools.islice(_matches(theirs, patterns), _MOST_ENTRIES))
    record = records / f"{tool.name}.borrowed"
    before: set[str] = set()
    with suppress(OSError):
        before = set(filter(None, os.fsdecode(record.read_bytes()).split("\0")))
    ours = make_private(policy.cache) / tool.name
    for entry in before - entries.keys():  # a link to nothing would block a new download
        with suppress(OSError), _parent(ours, entry) as (folder, name):
            os.readlink(name, dir_fd=folder)
            os.unlink(name, dir_fd=folder)
    # If cells can write the user's folder, they could have the host copy a hidden file for them.
    may_copy = not policy.can_write(theirs)
    for entry, how in entries.items():
        source = f"{theirs}/{entry}"
        with suppress(OSError):
            if how == "copy":
                if may_copy and _is_newer(source, f"{ours}/{entry}", policy):
                    _copy(source, ours, entry)
            elif not os.path.lexists(f"{ours}/{entry}") and policy.can_read(Path(source)):
                with _parent(ours, entry) as (folder, name):
                    os.symlink(source, name, dir_fd=folder)
    if entries.keys() != before:
        with suppress(OSError):
            write_whole(record, os.fsencode("\0".join(entries)))


def has_file(workspace: Path, patterns: tuple[str, ...]) -> bool:
    """Whether such a file is in the workspace, in a folder above it, or two levels down at most."""
    matches = re.compile("|".join(map(fnmatch.translate, patterns))).match
    folders = [(str(folder), 0) for folder in workspace.parents] + [(str(workspace), 2)]
    for folder, depth in itertools.islice(folders, 500):  # the list grows meanwhile
        for entry in _listed(folder):
            if not entry.is_dir(follow_symlinks=False):
                if matches(entry.name):
                    return True
            elif depth and not entry.name.startswith((".", "node_modules")):
                folders.append((entry.path, depth - 1))
    return False


def _matches(top: Path, patterns: Borrowing) -> Iterator[tuple[str, str]]:
    """Yield each entry that a pattern matches, and whether to link or copy it."""
    rules = [
        (pattern.endswith("/"), re.compile(fnmatch.translate(pattern)).match, how)
        for pattern, how in patterns.items()
    ]
    # Only folders on the way to a pattern's first wildcard, or beyond it, can hold a match.
    starts = [pattern.partition("*")[0] for pattern in patterns]
    open_ended = tuple(pattern.partition("*")[0] for pattern in patterns if "*" in pattern)
    pending = [""]
    while pending:
        folder = pending.pop()
        for entry in _listed(f"{top}/{folder}"):
            is_folder = entry.is_dir(follow_symlinks=False)
            path = folder + entry.name + "/" * is_folder
            found = (how for kind, match, how in rules if kind == is_folder and match(path))
            if how := next(found, None):
                yield folder + entry.name, how
            elif is_folder and (
                path.startswith(open_ended) or any(start.startswith(path) for start in starts)
            ):
                pending.append(path)


def _listed(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _is_newer(source: str, copy: str, policy: Policy) -> bool:
    with suppress(FileNotFoundError):
        if os.lstat(copy).st_mtime_ns >= os.stat(source).st_mtime_ns:
            return False
    return os.path.isfile(source) and policy.can_read(Path(os.path.realpath(source)))


def _copy(source: str, ours: Path, entry: str) -> None:
    with _parent(ours, entry) as (folder, name), open(source, "rb") as original:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        with open(
            os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
        ) as copy:
            shutil.copyfileobj(original, copy)


@contextmanager
def _parent(ours: Path, entry: str) -> Iterator[tuple[int, str]]:
    """Open an entry's folder, which is made if need be. Yields it and the entry's name."""
    *steps, name = ours.name, *entry.split("/")
    folder = os.open(ours.parent, _FOLDER)
    try:
        for step in steps:
            with suppress(FileExistsError):
                os.mkdir(step, dir_fd=folder)
            inner = os.open(step, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder, name
    finally:
        os.close(folder)
