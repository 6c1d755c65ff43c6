"""Read a request's files, at its start and at its end, from the workspace's checkpoints."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from hames.config import HamesError
from hames.lab.sessions.requests import Request
from hames.workspace import Checkpoints, Past, ProtectedPaths, records
from hames.workspace.changes import content_of, net_changes
from hames.workspace.evidence import is_test
from hames.workspace.folder import SafeFolder
from hames.workspace.records import CHECKPOINT, SEEN, Record
from hames.workspace.store import Entries, Entry, Store, digest

Content = tuple[int, bytes]  # a mode, and a file's bytes or a link's target


class LeftOut(HamesError):
    """A request makes no task. The message is the reason, as a clause."""


class RecordedFiles:
    """`start` has the first checkpoint, with the tests that the user wrote during the work."""

    def __init__(
        self, request: Request, checkpoints: Checkpoints, store: Store, protected: ProtectedPaths
    ) -> None:
        self._request, self._checkpoints, self._store = request, checkpoints, store
        self._protected = protected
        if not (first := self._record(request.checkpoint)):
            raise LeftOut("its checkpoint was dropped to save space")
        self._first = first
        self.start = self._files(first)
        self.too_large = [
            path for path, entry in first.snapshot({}).unstored.items() if not entry.mode
        ]
        self._end: Entries | None = None
        if first.number:  # the first release recorded nothing but checkpoints
            self._end = end = self._recorded_end()
            agents = self._agents_changes(first)
            for path in {*self.start, *end}:
                if self._is_users_test(path, agents) and self._has(path, end.get(path)):
                    _set(self.start, path, end.get(path))

    def is_test(self, path: str) -> bool:
        return self._protected.covers(path) or is_test(path)

    def read(self, path: str, entry: Entry) -> Content:
        if (data := self._content(path, entry)) is None:
            raise LeftOut(f"the content of {path} was not kept")
        return entry.mode, data

    def solutions(self) -> Iterator[dict[str, Content | None]]:
        """Yield the changes that may pass the gates. None deletes a file.

        Where the end was not recorded, later states of the folder stand in, without their tests.
        """
        if self._end is not None:
            with suppress(LeftOut):
                yield self._changes(self._end, lambda _: True)
                return
        for later in self._later_states():
            with suppress(LeftOut):
                yield self._changes(later, lambda path: not self.is_test(path))

    def _changes(self, end: Entries, wanted: Callable[[str], bool]) -> dict[str, Content | None]:
        return {
            path: self.read(path, end[path]) if path in end else None
            for path in sorted({*self.start, *end})
            if self.start.get(path) != end.get(path) and wanted(path)
        }

    def _later_states(self) -> Iterator[Entries]:
        names = self._store.names(CHECKPOINT)
        for name in names[names.index(CHECKPOINT + self._request.last_checkpoint) + 1 :][:1]:
            yield self._files(self._store.get(name, Record))
        yield self._present(lambda *_: True)

    def _recorded_end(self) -> Entries:
        request = self._request
        if not request.next_checkpoint and (
            seen := records.load(self._store, SEEN + request.session)
        ):
            return self._files(seen)
        # The next checkpoint would also hold what the user did for the next request.
        last = self._record(request.last_checkpoint) or self._first
        end = self._files(last)
        end |= self._present(
            lambda path, status: self.is_test(path) and last.time < status.st_mtime < request.ended
        )
        for path, entry in self._agents_changes(last).items():
            _set(end, path, entry)
        return end

    def _agents_changes(self, since: Record) -> dict[str, Entry | None]:
        following = self._record(self._request.next_checkpoint)
        until = following.number if following else None
        past = Past(self._request.session)
        changes = net_changes(self._store, past, since.number, until, one_turn=True)
        return {each.path: each.after for each in changes if each.doubt != "large"}

    def _is_users_test(self, path: str, agents: dict[str, Entry | None]) -> bool:
        if self._protected.covers(path) and self._request.verdict:  # there the author is known
            return path not in self._request.added
        return self.is_test(path) and path not in agents

    def _present(self, wanted: Callable[[str, os.stat_result], bool]) -> Entries:
        folder = self._checkpoints.folder
        found = {}
        with suppress(OSError):  # a worktree goes when it is merged
            for path, (mode, *_) in self._checkpoints.survey().found.items():
                status = None if stat.S_ISDIR(mode) else folder.status(path)
                if status and wanted(path, status):
                    found[path] = Entry(mode, digest(folder.chunks(path)))
        return found

    def _has(self, path: str, entry: Entry | None) -> bool:
        return not entry or entry == self.start.get(path) or self._content(path, entry) is not None

    def _content(self, path: str, entry: Entry) -> bytes | None:
        folders = (self._checkpoints.folder, SafeFolder(self._request.cwd))
        found = (content_of(self._store, folder, path, entry) for folder in folders)
        return next((data for data in found if data is not None), None)

    def _record(self, id: str) -> Record | None:
        return records.load(self._store, CHECKPOINT + id) if id else None

    def _files(self, record: Record) -> Entries:
        entries = self._store.entries(record.entries)
        return {path: entry for path, entry in entries.items() if entry.is_file}


def _set(files: Entries, path: str, entry: Entry | None) -> None:
    if entry:
        files[path] = entry
    else:
        files.pop(path, None)
