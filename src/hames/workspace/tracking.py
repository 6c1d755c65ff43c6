"""Record which changes to a workspace are one session's.

The session scans the files whenever its agents gain or lose the ability to write. What differs
between two scans belongs to whoever could write between them. In a large workspace, a scan covers
only the paths that a `Follower` names, apart from the first and last of a turn.
"""

import os
import time
from contextlib import suppress
from operator import eq
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from hames.config import make_private
from hames.workspace import git, records
from hames.workspace.checkpoints import Checkpoints
from hames.workspace.folder import ctime_of
from hames.workspace.records import REPORTED, SEEN, Author, Change, Record, Step
from hames.workspace.snapshot import Survey, changed_at, entry_at, read_files
from hames.workspace.store import Store, raw, text

if TYPE_CHECKING:
    from hames.workspace.following import Follower
    from hames.workspace.planning import Plan

Writer = Literal["agent", "unsure"]
_Ctimes = dict[str, int | None]  # by absolute path
LONGEST_BEAT = 1.0  # seconds
_SMALL = 300  # paths
_SECOND = 1_000_000_000
_KEPT_BY_A_LOOK = 1_000_000  # bytes of the agent's work, which someone may overwrite in mid-turn
# The marker's mtime is one of these, or else the last time at which the agent was seen at work.
_RECORDED = 0
_UNSURE = 10 * _SECOND


class Period(NamedTuple):
    """A time in which the session could write. `end` is in nanoseconds."""

    writer: Writer
    start: float
    end: int
    crashed: bool = False  # `end` is only the last sign of life
    at_rest: bool = False  # no turn was under way

    def author(self, changed: int, direct: bool) -> Author | None:
        """Return who made a change with this ctime (a folder's unless `direct`), or None for
        others.
        """
        if not self.crashed:
            # A time in the future comes from a file server's clock, and says nothing.
            return None if direct and self.end < changed <= time.time_ns() else self.writer
        rounding = 0 if changed % _SECOND else 2 * _SECOND
        if changed + rounding < self.end:
            return self.writer
        return None if direct and changed > self.end + 3 * LONGEST_BEAT * _SECOND else "unsure"


class Tracker:
    """One session's record. `marker` is a file whose mtime tells the next host of a crash."""

    def __init__(self, session: str, marker: Path) -> None:
        self._session = session
        self._marker = str(marker)
        self._ctimes: _Ctimes = {}  # as of the last scan, unless there is a follower
        self._follower: Follower | None = None
        # Since when the agent could have made a write of the kind that a follower misses.
        self.unverified_since: float | None = None
        self.has_gap = False  # the agent wrote, and the store had no earlier scan to compare with

    @property
    def is_small(self) -> bool:
        """Whether a whole scan is quick."""
        return not self._follower and len(self._ctimes) <= _SMALL

    @property
    def checks_at_once(self) -> bool:
        """Whether `unchanged` is quick enough for the event loop."""
        return len(self._ctimes) <= _SMALL

    def close(self) -> None:
        if self._follower:
            self._follower.notices.close()

    def unchanged(self) -> bool:
        """Whether another scan would find the same files. This is much quicker than a scan."""
        if self._follower:
            return self._follower.is_quiet()
        ctimes = self._ctimes
        return bool(ctimes) and all(map(eq, map(ctime_of, ctimes), ctimes.values()))

    def mark(self, writer: Writer | None) -> None:
        """Say who can write from now on. For the agent, repeat it within LONGEST_BEAT."""
        if writer and self._follower and not self.unverified_since:
            self.unverified_since = time.time()
        with suppress(OSError):
            if writer == "agent":
                os.utime(self._marker)  # by the same clock as the files' times
            else:
                os.utime(self._marker, ns=(0, _UNSURE if writer else _RECORDED))

    def unrecorded(self) -> Period | None:
        """Return the period that the last host began and did not record, if any."""
        try:
            marked = os.stat(self._marker).st_mtime_ns
        except OSError:
            return None
        if marked == _UNSURE:
            return Period("unsure", 0, time.time_ns())
        return None if marked == _RECORDED else Period("agent", 0, marked, crashed=True)

    def look(self, checkpoints: Checkpoints, period: Period | None, *, whole: bool = False) -> None:
        """Record what changed in `period`. With none, the changes are someone else's."""
        if whole:
            period = period or self._period_of_missed_writes(checkpoints)
        # A rewind can return to what someone else wrote, so all of that is stored.
        try:
            self._scan(checkpoints, period, storing=period is None or period.at_rest, whole=whole)
        except _Full:
            self._scan(checkpoints, period, storing=False)

    def take(self, checkpoints: Checkpoints, period: Period | None, label: str) -> str:
        """Scan the files and make them a checkpoint. Return its id."""
        period = period or self._period_of_missed_writes(checkpoints)
        checkpoints.git_config.forget()
        id = self._scan(checkpoints, period, storing=True, whole=True, label=label)
        checkpoints.give_back_space()
        return id

    def _period_of_missed_writes(self, checkpoints: Checkpoints) -> Period | None:
        """Record what others have done. All that a whole scan then finds may be the agent's."""
        end = time.time_ns()
        if self.unverified_since and not self.unchanged():
            self.look(checkpoints, None)
        return Period("unsure", self.unverified_since, end) if self.unverified_since else None

    def note_rewind(self, checkpoints: Checkpoints, plan: "Plan", kept: Path | None) -> None:
        changes = [Change(raw(path), *pair, "rewind") for path, pair in plan.changes.items()]
        now = time.time()
        where = bytes(kept) if kept else b""
        with checkpoints.opened("record the rewind of") as store:
            records.add_step(store, Step(records.VERSION, self._session, now, now, changes, where))
        self.look(checkpoints, None)

    def _scan(
        self,
        checkpoints: Checkpoints,
        period: Period | None,
        *,
        storing: bool,
        whole: bool = False,
        label: str | None = None,
    ) -> str:
        id = ""
        # Neither is kept if the scan fails, since the follower's notices are then spent.
        follower, self._follower = self._follower, None
        self._ctimes = {}
        ctimes: _Ctimes = {}
        with checkpoints.opened("checkpoint") as store:
            started = time.time_ns()
            last = records.load(store, SEEN + self._session)
            record = None
            if follower and last and not whole:
                record = follower.updated(checkpoints, store, last, started, storing=storing)
            if not record:
                listed, follower, ctimes = _survey(checkpoints, follower, started)
                present = read_files(checkpoints.folder, store, listed, started, storing=storing)
                record = Record.of(store, present, self._session)
                self.unverified_since = None
            if store.get(REPORTED + self._session) is None:
                store.set(REPORTED + self._session, records.last_number(store))
            if period and period.writer == "agent" and not last:
                self.has_gap = True
            if record != last:
                if last and period:
                    changes = _changes(checkpoints, store, last, record, period)
                    times = period.start, period.end / _SECOND
                    step = Step(
                        records.VERSION, self._session, *times, changes, b"", period.at_rest
                    )
                    records.add_step(store, step)
                    written = ((text(change.path), change.after) for change in changes)
                    checkpoints.keep_contents(store, written, _KEPT_BY_A_LOOK)
                store.set(SEEN + self._session, record)
            if label is not None:
                id = checkpoints.save(store, record, label, started)
            elif storing and store.used() > checkpoints.space:
                raise _Full
        if not os.path.exists(self._marker):
            make_private(Path(self._marker).parent)
            Path(self._marker).touch()
            self.mark(None)
        self._follower, self._ctimes = follower, ctimes
        return id


class _Full(Exception):
    """Storing the contents would take the store over its limit."""


def _survey(
    checkpoints: Checkpoints, earlier: "Follower | None", started: int
) -> tuple[Survey, "Follower | None", _Ctimes]:
    """List the whole workspace. Its next change shows in the follower, or else in the ctimes."""
    root = checkpoints.folder.root
    top = ctime_of(str(root))
    if earlier:
        earlier.notices.close()
    if not (listed := checkpoints.survey_if_few()):
        from hames.workspace.following import Follower

        follower = Follower(checkpoints)
        listed = follower.survey(checkpoints)
        if follower.notices.works:
            return listed, follower, {}
    ctimes = _ctimes_of(root, listed, started)
    return listed, None, {} if ctimes is None else ctimes | {str(root): top}


def _changes(
    checkpoints: Checkpoints, store: Store, last: Record, record: Record, period: Period
) -> list[Change]:
    folder = checkpoints.folder
    (old, new) = store.differing(last.entries, record.entries)
    earlier, present = last.snapshot(old), record.snapshot(new)
    changes = []
    for path in sorted({*old, *new, *earlier.unstored, *present.unstored}):
        if not earlier.knows(path):
            continue
        before, after = earlier.get(path), present.get(path)
        if not present.knows(path):
            after = entry_at(folder, path, checkpoints.bounds.file_size)
        if before != after:
            direct = after is not None and (after.is_file or not after.mode)
            if author := period.author(changed_at(folder, path), direct):
                changes.append(Change(raw(path), before, after, author))
    return changes


def _ctimes_of(root: Path, listed: Survey, started: int) -> _Ctimes | None:
    """Return the ctimes to watch, or None if whole-second times could hide another change."""
    ctimes: _Ctimes = {}
    for path, (_, changed, _) in listed.found.items():
        if not changed % _SECOND and started - changed < 2 * _SECOND:
            return None
        ctimes[f"{root}/{path}"] = changed
    ctimes |= {f"{root}/{path}": status.st_ctime_ns for path, status in listed.large.items()}
    for repository in listed.repositories.values():
        ctimes |= {str(file): ctime_of(str(file)) for file in git.head_files(repository)}
    return ctimes
