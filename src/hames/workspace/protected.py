"""Which paths of a workspace the user's globs protect."""

import os
import re
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

from hames.config import UsageError
from hames.workspace import evidence
from hames.workspace.folder import Listing, SafeFolder, ancestors, covers, folders_of, relative
from hames.workspace.patterns import CACHES, DEPENDENCIES, translate
from hames.workspace.snapshot import ignored_paths

_WILD = re.compile(r"[*?\[]")
# Tools rewrite these all the time, so they are protected only by a glob that spells them out.
_TOOL_FILES = CACHES | DEPENDENCIES | {".git", ".DS_Store"}


class Globs:
    """A set of globs. One that matches a folder matches everything beneath it."""

    def __init__(self, globs: Sequence[str]) -> None:
        either = "|".join(f"{re.escape(glob)}|{translate(glob)}" for glob in globs) or "(?!)"
        self.pattern = f"(?:{either})(?:/.*)?"
        self.match = re.compile(self.pattern, re.S).fullmatch
        # Each glob's folders before the first wildcard.
        self.stems = {_stem(glob) for glob in globs}
        self.ways = folders_of(f"{stem}/" for stem in self.stems)

    def may_match_beneath(self, folder: str) -> bool:
        return folder in self.ways or not self.stems.isdisjoint(("", *ancestors(folder)))


def _stem(glob: str) -> str:
    wild = _WILD.search(glob)
    return glob[: wild.start()].rpartition("/")[0] if wild else glob


class ProtectedPaths:
    """The paths that `protect` matches, except hames's `own_folders` and those in `may_change`."""

    def __init__(
        self,
        workspace: Path,
        protect: Sequence[str],
        may_change: Sequence[str] = (),
        own_folders: Collection[Path] = (),
    ) -> None:
        self._given = workspace
        self.root = workspace.resolve()
        self.own_folders = relative(own_folders, self.root)
        self._written = {written: self._from_top(written) for written in protect}
        for written, glob in self._written.items():
            if not glob:
                raise UsageError(
                    f"--protect {written!r} is not in the workspace, {self.root}. Give a glob "
                    'inside it, such as "tests/**". The sandbox already guards what is outside.'
                )
        self.globs = Globs([*self._written.values()])
        # A bare name, such as conftest.py, allows test configuration but frees no protected file.
        freed = Globs([self._from_top(glob) for glob in may_change if "/" in glob])
        spelled = {name for glob in self._written.values() for name in glob.split("/")}
        self._tool_files = _TOOL_FILES - spelled
        tool_files = f"(?:.*/)?{_any_of(self._tool_files)}"
        left_out = f"{freed.pattern}|{tool_files}|{_any_of(self.own_folders)}"
        # For the whole of a path from the top of the workspace, with re.DOTALL.
        self.pattern = rf"(?!(?:{left_out})\Z){self.globs.pattern}"
        self._match = re.compile(self.pattern, re.S).fullmatch
        self._installed: set[str] = set()  # the environments that the last scan found

    def covers(self, path: str) -> bool:
        return bool(self._match(path)) and self._installed.isdisjoint(ancestors(path))

    @property
    def current_pattern(self) -> str:
        """`covers`, as a regular expression."""
        return rf"(?!{_any_of(self._installed)}\Z){self.pattern}"

    def scan(self, known: Collection[str]) -> Listing:
        """List every protected file.

        A folder with a `known` path is never skipped as an environment.
        """
        folder = SafeFolder(self.root)
        globs = self.globs
        holding = folders_of(known)
        installed = set()

        def enter(path: str) -> bool:
            if path in self.own_folders or path.rpartition("/")[2] in self._tool_files:
                return False
            if path in globs.ways or path in holding or globs.match(path):
                return True
            if not globs.may_match_beneath(path):
                return False
            if evidence.is_installed(folder, path):
                installed.add(path)
            return path not in installed

        found = {
            path: status
            for path, status in folder.walk(enter)
            if not stat.S_ISDIR(status.st_mode) and self._match(path)
        }
        self._installed = installed
        return found

    def ignored_among(self, paths: Collection[str]) -> set[str]:
        """Return the paths that git ignores, such as compiled tests, unless a glob names them."""
        tops = {
            path
            for path in ignored_paths(SafeFolder(self.root))
            if path not in self.globs.ways and self.globs.match(path)
        }
        return {path for path in paths if covers(tops, path)}

    def warnings(self, found: Collection[str]) -> list[str]:
        notes = (self._warning(*item, found) for item in self._written.items())
        return [note for note in notes if note]

    def _warning(self, written: str, glob: str, found: Collection[str]) -> str | None:
        if not (paths := list(filter(Globs([glob]).match, found))):
            return (
                f"--protect {written!r} matches no file in {self.root}. It will protect the "
                "files that you put there."
            )
        for path in paths:
            if os.path.islink(self.root / path):
                for target in relative([Path(os.path.realpath(self.root / path))], self.root):
                    if not self.globs.match(target):
                        return f"{path} is a link to {target}, which is not protected. Add it."
        return None

    def _from_top(self, written: str) -> str:
        """Make a glob relative to the workspace. Return "" if it lies outside."""
        full = os.path.normpath(os.path.join(self.root, os.path.expanduser(written.strip())))
        places = [Path(full, "_")]
        inside = relative(places, self.root) or relative(places, self._given.absolute())
        if not inside or not written.strip():
            return ""
        glob = inside.pop().rpartition("/")[0].removesuffix("/**") or "**"
        anywhere = "/" not in written.rstrip("/") and _WILD.search(glob) and glob != "**"
        return f"**/{glob}" if anywhere else glob


def _any_of(paths: Collection[str]) -> str:
    """Return a regex for these paths and everything beneath them."""
    return f"(?:{'|'.join(map(re.escape, sorted(paths))) or '(?!)'})(?:/.*)?"
