"""Private views of a workspace, in which some files differ. The workspace is only read."""

import os
import stat
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from hames.config import HamesError
from hames.sandbox import OVERLAY_SCRIPT, Policy
from hames.wire.text import size
from hames.workspace.folder import (
    SafeFolder,
    ancestors,
    folders_of,
    is_file_or_link,
    join,
    remove_whole,
)

# What a view has at each path: a mode and content, or nothing.
Changes = Mapping[str, tuple[int, bytes] | None]

_MOST_COPIED = 2_000_000_000


class NoView(HamesError):
    """The gate cannot be run in a private view. The message says why."""


class Overlay:
    """A view at the workspace's own path, so that editable installs and build caches still work."""

    def __init__(self, workspace: Path, folder: Path) -> None:
        self.root, self._folder = workspace, folder
        layers = (workspace, folder / "upper", folder / "work")
        self._prefix = (*OVERLAY_SCRIPT, "run", *map(str, layers))

    def works(self) -> bool:
        if sys.platform != "linux" or self._folder.is_relative_to(self.root):
            return False
        self.lay_out({})
        probe = [*self._prefix, "/bin/sh", "-c", ":"]
        return not subprocess.run(probe, capture_output=True, stdin=subprocess.DEVNULL).returncode

    def lay_out(self, changes: Changes) -> None:
        remove_whole(self._folder)
        (self._folder / "work").mkdir(parents=True)
        (top := self._folder / "upper").mkdir()
        top.chmod(stat.S_IMODE(self.root.stat().st_mode) | 0o700)
        for path in _removals(SafeFolder(self.root), changes):
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            os.mknod(top / path, stat.S_IFCHR, 0)  # how an overlay marks a deleted file
        _put(SafeFolder(top), changes)

    def confine(self, policy: Policy) -> Policy:
        return replace(policy, before=self._prefix)


class Copy:
    """A view at another path.

    Python environments are linked, as their scripts name their own path.
    """

    def __init__(self, workspace: Path, folder: Path, hidden: Collection[Path]) -> None:
        self.root = folder / workspace.name
        self._workspace = workspace
        self._folder = folder
        self._hidden = {*hidden, folder.parent}

    def lay_out(self, changes: Changes) -> None:
        remove_whole(self._folder)
        self.root.mkdir(parents=True)
        source = SafeFolder(self._workspace)
        target = SafeFolder(self.root)
        total = 0
        removed = set(_removals(source, changes))
        unlinked = folders_of(changes)

        def is_linked(path: str) -> bool:
            return path not in unlinked and bool(source.status(f"{path}/pyvenv.cfg"))

        def is_kept(path: str) -> bool:
            return path not in removed and self._workspace / path not in self._hidden

        for path, status in source.walk(lambda path: is_kept(path) and not is_linked(path)):
            copy = self.root / path
            mode = status.st_mode
            if not is_kept(path):
                continue
            if stat.S_ISDIR(mode):
                copy.symlink_to(self._workspace / path) if is_linked(path) else copy.mkdir()
            elif is_file_or_link(mode):
                if (total := total + status.st_size) > _MOST_COPIED:
                    raise NoView(f"the workspace is too large to copy (over {size(_MOST_COPIED)})")
                target.put(path, mode, source.chunks(path))
                times = (status.st_atime_ns, status.st_mtime_ns)
                os.utime(copy, ns=times, follow_symlinks=False)
        files = {path for path, file in changes.items() if file}
        for path in (*folders_of(files), *files):
            present = target.status(path)
            if present and stat.S_ISDIR(present.st_mode) == (path in files):
                target.remove(path, contents=True)  # a file and a folder have changed places
        _put(target, changes)

    def confine(self, policy: Policy) -> Policy:
        writable = [self.root if path == self._workspace else path for path in policy.writable]
        return replace(
            policy,
            workspace=self.root,
            writable=tuple(path for path in writable if path != self._workspace / ".git"),
            readable=(*policy.readable, self.root),
        )


def _put(folder: SafeFolder, changes: Changes) -> None:
    for path, file in changes.items():
        if file:
            folder.put(path, file[0], [file[1]])


def _removals(folder: SafeFolder, changes: Changes) -> list[str]:
    """Return the topmost paths to remove. A folder goes with its last file."""
    kept = {path for path, file in changes.items() if file}
    needed = folders_of(kept)
    gone = {path for path, file in changes.items() if not file and folder.status(path)} - needed
    for parent in sorted(folders_of(gone) - needed, reverse=True):
        inside = (name for name in folder.list(parent) if name != "__pycache__")
        if all(join(parent, name) in gone for name in inside):
            gone.add(parent)
    covered = gone | kept
    return sorted(path for path in gone - kept if covered.isdisjoint(ancestors(path)))
