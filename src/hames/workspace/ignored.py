"""Give a worktree the ignored files that its project needs: packages, `.env`, generated code.

They are copies, so the child can install and delete as it likes. Links and the paths that
installers write are pointed at the worktree, so that the child's tests run the child's code.
"""

import os
import re
import shlex
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from hames.base.parsing import regex
from hames.workspace.folder import Listing, SafeFolder, join
from hames.workspace.patterns import CACHES

_PACKAGE_FOLDERS = {"node_modules", "vendor", ".yarn", "bower_components", "deps", "Pods", ".pixi"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
# A copy of such a folder would go on building the parent's sources.
_BUILD_MARKS = {"CACHEDIR.TAG", "CMakeCache.txt", "build.ninja"}
_CACHES = CACHES | {".tox", ".nox", ".cache", ".vite"}
_HOLD_PATHS = regex(
    r"(?:^|/)(?:\.?bin/[^/]+|site-packages/[^/]+|direct_url\.json|\.pnpm-workspace-state[^/]*)$"
)
_LONGEST_SCRIPT = 1_000_000
_LONGEST_SHEBANG = 127
_LARGE = 16_000_000  # a package's file of this size is a binary, which installers only replace
_OTHER_FILES, _OTHER_BYTES = 10_000, 100_000_000  # of all that is not a package

_Item = tuple[str, os.stat_result]


def copy_ignored(root: Path, to: Path, ignored: Collection[str], hidden: set[str]) -> list[str]:
    """Copy the `ignored` paths, except caches and `hidden`. Return those that were too large."""
    copier = _Copier(root, to)
    others = []
    source = copier.source
    for path in sorted(set(ignored) - hidden):
        with suppress(PermissionError):
            listing = source.list(path)
            if not is_cache(path, listing):
                if holds_packages(path, listing):
                    copier.copy(_walk_wanted(source, path, hidden), packages=True)
                else:
                    walk = _walk_wanted(source, path, hidden)
                    others.append((path, list(islice(walk, _OTHER_FILES + 1))))
    files = _OTHER_FILES
    size = _OTHER_BYTES
    bulky = []
    for path, found in sorted(others, key=lambda each: _size(each[1])):
        if len(found) > files or _size(found) > size:
            bulky.append(path)
            continue
        files, size = files - len(found), size - _size(found)
        copier.copy(found, packages=False)
    return sorted(bulky)


def is_cache(path: str, listing: Listing) -> bool:
    """Whether a tool makes this folder again when it is missing."""
    if not _ENVIRONMENT_MARKS.isdisjoint(listing):  # uv tags its environments as caches
        return False
    return path.rpartition("/")[2] in _CACHES or not _BUILD_MARKS.isdisjoint(listing)


def holds_packages(path: str, listing: Listing) -> bool:
    named = not _PACKAGE_FOLDERS.isdisjoint(path.split("/"))
    return named or not _ENVIRONMENT_MARKS.isdisjoint(listing)


def _walk_wanted(source: SafeFolder, top: str, hidden: set[str]) -> Iterator[_Item]:
    """Yield `top` and everything in it, each folder before its content."""

    def is_wanted(path: str) -> bool:
        return path not in hidden and not path.endswith("node_modules/.cache")

    if status := source.status(top):
        yield top, status
        yield from (each for each in source.walk(is_wanted, top) if is_wanted(each[0]))


def _size(found: list[_Item]) -> int:
    return sum(status.st_size for _, status in found)


class _Copier:
    """Copies files into a new worktree. Nothing runs there yet, so plain paths are safe."""

    def __init__(self, root: Path, to: Path) -> None:
        self.source = SafeFolder(root)
        self._root = root
        self._to = to
        self._mention = re.compile(rb"(?<![\w.-])" + re.escape(bytes(root)) + rb"(?![\w.-])")

    def copy(self, found: Iterable[_Item], *, packages: bool) -> None:
        for path, status in found:
            target = join(str(self._to), path)
            with suppress(FileNotFoundError, PermissionError):  # gone meanwhile, or not ours
                if stat.S_ISDIR(status.st_mode):
                    os.mkdir(target, stat.S_IMODE(status.st_mode) | 0o700)
                elif stat.S_ISLNK(status.st_mode):
                    os.symlink(self._link(path), target)
                elif stat.S_ISREG(status.st_mode) and packages and status.st_size > _LARGE:
                    os.symlink(self._root / path, target)
                elif stat.S_ISREG(status.st_mode):
                    self._file(path, status, target, packages)

    def _link(self, path: str) -> str:
        written = os.fsdecode(b"".join(self.source.chunks(path)))
        place = Path(os.path.normpath((self._root / path).parent / written))
        if not place.is_relative_to(self._root):
            return str(place)
        return str(self._to / place.relative_to(self._root)) if os.path.isabs(written) else written

    def _file(self, path: str, status: os.stat_result, target: str, packages: bool) -> None:
        chunks = list(self.source.chunks(path))
        moved = None
        if packages and status.st_size < _LONGEST_SCRIPT and _HOLD_PATHS.search(path):
            moved = self._moved(b"".join(chunks))
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777
        with open(os.open(target, flags, mode), "wb") as file:
            file.writelines([moved] if moved else chunks)
        if not moved:  # bytecode stays valid, and build tools see that the sources are newer
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _moved(self, data: bytes) -> bytes | None:
        """Rewrite the project's path to the worktree's.

        Return None if the text does not mention it.
        """
        if b"\0" in data or not self._mention.search(data):
            return None
        here = bytes(self._to)
        old = b"#!" + bytes(self._root) + b"/"
        first, _, rest = data.partition(b"\n")
        if first.startswith(old) and b"python" in first:
            program, *options = first.removeprefix(old).split()
            if b" " in here or len(here) + len(program) + 3 > _LONGEST_SHEBANG:
                # The system cannot run such a first line. These lines are both shell and Python.
                command = shlex.join(map(os.fsdecode, [here + b"/" + program, *options]))
                start = f"#!/bin/sh\n''':'\nexec {command} \"$0\" \"$@\"\n'''\n"
                return os.fsencode(start) + self._mention.sub(lambda _: here, rest)
        return self._mention.sub(lambda _: here, data)
