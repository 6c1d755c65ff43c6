"""The stamps of a workspace's files, to tell which of them a cell has changed."""

import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from hames.workspace.folder import MANY_FILES, SafeFolder, covers, stamp_of
from hames.workspace.notices import Notices
from hames.workspace.patterns import DEPENDENCIES
from hames.workspace.watch import MOST_FILES, NOISE, path_filter


class FileStamps:
    """Caches and installed packages are left out. Several threads may share one.

    With `follow`, a workspace of many files is scanned once, and then only where it has changed.
    """

    def __init__(self, workspace: Path, without: Sequence[Path] = (), *, follow: bool) -> None:
        self._folder = SafeFolder(workspace.resolve())
        self._counts = path_filter(self._folder.root, without, NOISE | DEPENDENCIES)
        self._follow = follow
        self._lock = threading.Lock()
        self._notices: Notices | None = None
        self._stamps: dict[str, int] = {}
        self._changed: dict[str, set[str]] = {}  # for each reader, since it began

    def begin(self, reader: str) -> None:
        with self._lock:
            self._refresh()
            self._changed[reader] = set()

    def end(self, reader: str) -> list[str]:
        """Return the files that were made, changed or removed since this reader began."""
        with self._lock:
            self._refresh()
            return sorted(self._changed.pop(reader, ()))

    def close(self) -> None:
        if self._notices:
            self._notices.close()
        self._notices = None

    def _refresh(self) -> None:
        paths = self._notices.take() if self._notices else None
        try:
            if self._notices and paths is not None:
                old, new = self._rescan(self._notices, set(filter(self._counts, paths)))
            else:
                old, new = self._stamps, self._scan()
                self._stamps = new
        except OSError:
            self.close()
            return
        for changed in self._changed.values():
            changed.update(path for path, _ in old.items() ^ new.items())

    def _scan(self) -> dict[str, int]:
        self.close()
        if self._follow:
            if len(stamps := dict(islice(self._beneath(""), MANY_FILES))) < MANY_FILES:
                return stamps
            self._notices = Notices(self._folder.root)
        return dict(islice(self._beneath(""), MOST_FILES))

    def _rescan(self, notices: Notices, paths: set[str]) -> tuple[dict[str, int], dict[str, int]]:
        """Update the stamps at and beneath these paths. Return what they were, and are."""
        stamps = self._stamps
        gone = [path for path in stamps if covers(paths, path)] if notices.drop(paths) else paths
        new: dict[str, int] = {}
        for path in paths:
            with suppress(PermissionError):
                if (status := self._folder.status(path)) and stat.S_ISDIR(status.st_mode):
                    new.update(islice(self._beneath(path), MOST_FILES))
                elif status:
                    new[path] = stamp_of(status)
        old = {path: stamps.pop(path) for path in {*gone, *new} if path in stamps}
        stamps.update(new)
        return old, new

    def _beneath(self, top: str) -> Iterator[tuple[str, int]]:
        def enter(folder: str) -> bool:
            if (counts := self._counts(folder)) and self._notices:
                self._notices.add(folder)
            return counts

        enter(top)
        for path, status in self._folder.walk(enter, top):
            if self._counts(path) and not stat.S_ISDIR(status.st_mode):
                yield path, stamp_of(status)
