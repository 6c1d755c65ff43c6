"""Find who changed a protected file: adopt the user's changes, and undo the agent's.

Where the system allows, the fork server refuses the agent's edits and logs its other writes, so a
change with no line in the log is the user's. Elsewhere the caller says who could have written.
Only `Guard.review` with `undo` and `Guard.reset_outputs` change the workspace, and they move aside
whatever they replace. The rules of ownership are in `judging`, and those writes in `keeping`.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hames.config import make_private
from hames.wire.writes import LOG, UNSEEN, Report, Rules, Write, decode
from hames.workspace import ownership
from hames.workspace.folder import (
    Files,
    Listing,
    SafeFolder,
    explained,
    is_file_or_link,
    stamp_of,
)
from hames.workspace.judging import (
    LARGEST_FOLLOWED,
    UNREAD,
    Author,
    Change,
    Judge,
    Review,
    kind_of_change,
)
from hames.workspace.keeping import Versions
from hames.workspace.ownership import Ownership
from hames.workspace.protected import ProtectedPaths
from hames.workspace.store import Entry, Store, digest, open_store, raw, text

_TICK = 50_000_000  # ns: file times come from a coarse clock
_MOST_FOLLOWED = 200  # files of the agent's that a quick review looks at


class Guard:
    """Guards the protected files.

    `folder` is host-only; replaced files are moved beneath `kept`.
    """

    def __init__(self, paths: ProtectedPaths, folder: Path, kept: Path) -> None:
        self.paths, self._folder, self._kept = paths, folder, kept
        self._workspace = SafeFolder(paths.root)
        self._record = Ownership()
        self._seen: dict[str, tuple[int, Entry]] = {}  # a file's stamp, and what it held then
        self._scanned = 0  # when the last full scan began

    # What is known

    @property
    def users(self) -> list[str]:
        return sorted(self._record.users.keys() - self._record.outputs)

    @property
    def added(self) -> list[str]:
        """New files, by the agent or by gates."""
        return sorted(self._record.agents.keys() - self._record.users.keys())

    @property
    def added_by_agent(self) -> list[str]:
        return [path for path in self.added if path not in self._record.gate_written]

    @property
    def doubtful(self) -> list[str]:
        return sorted(self._record.doubtful)

    @property
    def as_the_user_left(self) -> frozenset[str]:
        """The paths, present or deleted, that hold none of the agent's work."""
        record = self._record
        return frozenset({*self.users, *record.deleted} - record.doubtful.keys())

    def trusted_versions(self) -> Files:
        """Return the last trusted version of each doubtful path."""
        if not self._record.doubtful:
            return {}
        with explained("read the protected files"), open_store(self._file) as store:
            entries = {path: self._record.trusted.get(path) for path in self._record.doubtful}
            return store.files(entries)

    def take_attempts(self) -> list[Change]:
        """Return and clear the agent's attempts on the user's files, except those that gates
        make too.
        """
        if attempts := self._record.attempts:
            with self._transaction("record the protected paths"):
                self._record.attempts = {}
        return [Change(*item) for item in sorted(attempts.items())]

    def rules(self) -> Rules:
        """Return the write rules for the fork server."""
        record = self._record
        return Rules(
            root=os.fsencode(self.paths.root),
            folder=os.fsencode(self._folder),
            pattern=raw(self.paths.current_pattern),
            added=[*map(raw, record.agents)],
            writable=[*map(raw, record.outputs | record.gate_written)],
            open_for_writing=[*map(raw, record.open_for_writing)],
            recorded=self._scanned - _TICK,
        )

    def has_news(self, report: Report) -> bool:
        """Whether a quick review could find any change by the agent."""
        record = self._record
        unread = report.logged != record.log_read
        return unread or bool(record.open_for_writing) or self._unseen_since() is not None

    # Periods in which the agent can write unlogged. Their marker survives a crash.

    def mark_unseen(self) -> None:
        with explained("record the protected paths"), suppress(FileExistsError):
            make_private(self._folder)
            (self._folder / UNSEEN).open("x").close()

    def _unseen_since(self) -> int | None:
        try:
            return (self._folder / UNSEEN).stat().st_mtime_ns - _TICK
        except OSError:
            return None

    # Reviewing

    def load(self, *, crashed: bool = False, afresh: bool = False) -> None:
        """Load the last host's record. With `afresh`, treat every existing file as the user's."""
        with explained("record the protected paths"), open_store(self._file) as store:
            self._record, logged = ownership.load(store)
            if afresh:
                self._record = Ownership()
            elif crashed and not logged:
                self.mark_unseen()
                os.utime(self._folder / UNSEEN, ns=(0, 0))
            if afresh or not (self._folder / LOG).exists():
                (self._folder / LOG).unlink(missing_ok=True)
                self._record.log_read = 0
            ownership.save(store, self._record, prune=True)

    def review(
        self,
        author: Author,
        report: Report,
        *,
        undo: bool,
        quick: bool = False,
        at_rest: bool = False,
        stays_unseen: bool = False,
        rewound: Collection[str] = (),
    ) -> Review:
        """Account for every change. Those that the log does not name are `author`'s.

        Without `undo`, the agent's edits stay in place as doubtful. A `quick` review looks only at
        what the agent has touched. `at_rest` says that the agent has not run since the last one.
        A file that is new among the `rewound` paths is the agent's again.
        """
        record = self._record
        began = time.time_ns()
        review = Review()
        judge = Judge(record, review)
        unseen_since = self._unseen_since()
        quick = quick and author == "user" and unseen_since is None
        with self._transaction("check the protected paths") as store:
            versions = Versions(self.paths.root, self._kept, store, review)
            logged = {write.path for write in self._writes()} | record.open_for_writing
            found = self._stat_followed(logged) if quick else self.paths.scan(record.users)
            was_covered = re.compile(record.pattern, re.S).fullmatch
            now = {
                path: self._observe(
                    store,
                    path,
                    found.get(path),
                    fresh=path in logged,
                    keep=not was_covered(path)
                    or (author in ("user", "unknown") and path not in logged),
                )
                for path in self._paths_to_judge(found, logged, quick)
            }
            # The log is read again, since a line is written before its change is made.
            writers = self._take_writes(store, report, review, judge)
            writers |= dict.fromkeys({*rewound} - record.users.keys() - record.deleted, "agent")
            new_to_user, to_undo = [], []
            agents_before = dict(record.agents)
            for path, entry in sorted(now.items()):
                status = found.get(path)
                by = writers.get(path) or _author_of(status, author, unseen_since)
                by = by if was_covered(path) else "user"
                known = path in record.users
                if entry and by in ("user", "unknown") and entry != record.users.get(path):
                    entry = self._stored(store, path, status, entry)
                if judge.assign(path, entry, status, by, at_rest):
                    to_undo.append(Change(path, kind_of_change(record.users.get(path), entry)))
                elif path in record.users and not known:
                    new_to_user.append(path)
            presumed = (path for path in record.agents.keys() - writers.keys() if path in found)
            changed = [path for path in presumed if record.agents[path] != agents_before.get(path)]
            versions.keep_copies({path: found[path] for path in sorted(changed)})
            if new_to_user:
                record.outputs |= self.paths.ignored_among(new_to_user)
            if undo and to_undo:
                to_undo = versions.undo(record, to_undo)
            for change in to_undo:
                entry = self._observe(store, change.path, found.get(change.path), True, True)
                judge.doubt(change.path, entry, found.get(change.path))
            versions.keep_earlier()
            review.adopted = [
                change
                for change in review.adopted
                if was_covered(change.path) and change.path not in record.outputs
            ]
            if not quick:
                record.pattern, self._scanned = self.paths.pattern, began
            record.outputs &= record.users.keys()
        if unseen_since is not None and not stays_unseen:
            (self._folder / UNSEEN).unlink(missing_ok=True)
        return review

    def reset_outputs(self) -> Review:
        """Put back the outputs that were rebuilt, so that a gate does not take a forged one."""
        record = self._record
        review = Review()
        if rebuilt := sorted(record.agents.keys() & record.users.keys()):
            with self._transaction("put the protected paths back") as store:
                versions = Versions(self.paths.root, self._kept, store, review)
                versions.undo(record, [Change(path, "edited") for path in rebuilt])
                for change in review.undone:
                    del record.agents[change.path]
                    self._workspace.backdate(change.path)  # or make would think it is up to date
        return review

    @property
    def _file(self) -> Path:
        return self._folder / "guard.db"

    @contextmanager
    def _transaction(self, action: str) -> Iterator[Store]:
        """Open the store and save the record. If that fails, the next review starts over."""
        before = self._record.copy()
        record = self._record
        try:
            with explained(action), open_store(self._file) as store:
                yield store
                files = (record.users, record.trusted) != (before.users, before.trusted)
                ownership.save(store, record, files=files)
        except BaseException:
            self._record = before
            self._seen = {}
            raise

    def _writes(self, start: int | None = None, end: int | None = None) -> list[Write]:
        start = self._record.log_read if start is None else start
        try:
            with (self._folder / LOG).open("rb") as log:
                log.seek(start)
                return list(decode(log.read(-1 if end is None else max(end - start, 0))))
        except FileNotFoundError:
            return []

    def _followed(self) -> list[str]:
        record = self._record
        return [path for path in record.agents if path not in record.gate_written][-_MOST_FOLLOWED:]

    def _stat_followed(self, logged: Collection[str]) -> Listing:
        found: Listing = {}
        for path in (*logged, *self._followed()):
            with suppress(PermissionError):
                status = self._workspace.status(path)
                if status and not stat.S_ISDIR(status.st_mode):
                    found[path] = status
        return found

    def _paths_to_judge(self, found: Listing, logged: Collection[str], quick: bool) -> set[str]:
        """Return the paths to judge, and forget those that are no longer protected."""
        record = self._record
        paths = {*logged, *self._followed()} if quick else {*found, *record.users, *record.agents}
        paths |= set() if quick else record.doubtful.keys()
        for path in [path for path in paths if not self.paths.covers(path)]:
            paths.discard(path)
            for table in (record.users, record.agents, record.doubtful, record.trusted):
                table.pop(path, None)
        return paths

    def _observe(
        self, store: Store, path: str, status: os.stat_result | None, fresh: bool, keep: bool
    ) -> Entry | None:
        """Read what `path` holds. With `keep` its content is stored, so that it can be adopted."""
        if status is None:
            self._seen.pop(path, None)
            return None
        stamp = stamp_of(status)
        (known_stamp, known) = self._seen.get(path, (None, None))
        if known and known_stamp == stamp and not fresh:
            return known
        users = self._record.users.get(path)
        entry = Entry(status.st_mode, UNREAD)
        if self._record.agents.get(path, b"") is None or not keep:
            keep = False
            limit = max(users.most_bytes if users else 0, LARGEST_FOLLOWED)
            if status.st_size > limit:  # it could be a sparse terabyte
                return entry
        if is_file_or_link(status.st_mode):
            with suppress(PermissionError, FileNotFoundError):
                chunks = self._workspace.chunks(path)
                entry = Entry(status.st_mode, store.add(chunks) if keep else digest(chunks))
        # A file written within one tick of the clock could change again under the same stamp.
        tick = _TICK if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
        if time.time_ns() - status.st_ctime_ns > tick:
            self._seen[path] = stamp, entry
        return entry

    def _stored(
        self, store: Store, path: str, status: os.stat_result | None, entry: Entry
    ) -> Entry | None:
        """Store a version that may become the user's. After a refused write it was only hashed."""
        is_agents = self._record.agents.get(path, b"") in (None, entry.content)
        if is_agents or (entry.content != UNREAD and store.has(entry.content)):
            return entry
        return self._observe(store, path, status, fresh=True, keep=True)

    def _take_writes(
        self, store: Store, report: Report, review: Review, judge: Judge
    ) -> dict[str, Author]:
        """Process the write log up to the report. Return who has written each path."""
        record = self._record
        end = report.logged
        if end is None:
            end = (self._folder / LOG).stat().st_size if (self._folder / LOG).exists() else 0
        accounted, later = self._writes(end=end), self._writes(start=end)
        writers: dict[str, Author] = dict.fromkeys(record.open_for_writing, "agent")
        for write in (*accounted, *later):
            if write.action in ("made", "touched"):
                if write.copy and write.path not in writers:
                    self._adopt_copy(store, write, judge)
                writers[write.path] = "gate" if write.by_gate else "agent"
        for write in accounted:
            if write.action == "edited" or write.action == "deleted":
                review.refused.append((write.pid, Change(write.path, write.action)))
                record.attempts[write.path] = write.action
            elif write.by_gate:
                judge.written_by_gate(write.path)
        record.log_read = end
        record.open_for_writing = set(map(text, report.held))
        record.open_for_writing |= {w.path for w in later if w.action in ("made", "touched")}
        return writers

    def _adopt_copy(self, store: Store, write: Write, judge: Judge) -> None:
        """Adopt a user's edit that the fork server copied before the agent touched the file."""
        copies = SafeFolder(self._folder)
        if status := copies.status(write.copy):
            entry = Entry(status.st_mode, store.add(copies.chunks(write.copy)))
            if write.path not in self._record.agents:
                judge.adopt(write.path, entry)
            copies.remove(write.copy)


def _author_of(status: os.stat_result | None, author: Author, unseen_since: int | None) -> Author:
    if author != "user" or unseen_since is None:
        return author
    return "user" if status and status.st_ctime_ns < unseen_since else "unknown"
