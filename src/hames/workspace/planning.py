"""Decide what a rewind changes, what it leaves alone, and what it cannot restore."""

import os
import shlex
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hames.sandbox import find_repository
from hames.workspace import git
from hames.workspace.authors import Original, original
from hames.workspace.folder import SafeFolder, ancestors, covers, join
from hames.workspace.patterns import CACHES
from hames.workspace.records import Change, Reach, Record, Step
from hames.workspace.snapshot import (
    REPOSITORY,
    Snapshot,
    changed_at,
    entry_at,
    unread,
)
from hames.workspace.store import Entry, Store, text

Reason = Literal[
    "others", "both", "unsure", "blocked", "large", "unsaved", "ignored", "unchecked", "repository"
]
_MOST_IGNORED = 50_000  # paths of one ignored folder that are checked for a change
_TICK = 0.02  # seconds by which a file's time can lag the clock


@dataclass(frozen=True)
class Past:
    """What the journal knows of a session's time since a checkpoint."""

    session: str
    origins: Mapping[str, float] = field(default_factory=dict)  # each with the time of the fork
    unrecorded: bool = False  # its latest changes could not be recorded
    # For a checkpoint of version 1, which has no steps: when the session was at work since.
    runs: Sequence[tuple[float, float]] = ()
    users: frozenset[str] = frozenset()  # protected paths that are known to be the user's
    copied: bool = False  # the session's own files are newer than the checkpoint

    def owns(self, step: Step) -> bool:
        return step.session == self.session or step.start < self.origins.get(step.session, -1)


@dataclass
class Plan:
    # By path: what is there now, and what will be.
    changes: dict[str, tuple[Entry | None, Entry | None]] = field(default_factory=dict)
    clones: set[str] = field(default_factory=set)  # folders that are moved aside whole
    from_kept: dict[str, Path] = field(default_factory=dict)  # what an earlier rewind moved aside
    skipped: dict[str, Reason] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    refusal: str = ""

    @property
    def whole(self) -> set[str]:
        return self.clones | self.from_kept.keys()

    @property
    def files(self) -> list[str]:
        """The changed paths, without folders.

        A whole repository is listed in place of its files.
        """
        whole = self.whole
        files = {
            path
            for path, pair in self.changes.items()
            if any(entry and not entry.is_folder for entry in pair) and not covers(whole, path)
        }
        return sorted(files | whole)


class Planner:
    def __init__(
        self,
        folder: SafeFolder,
        store: Store,
        record: Record,
        then: Snapshot,
        steps: Sequence[Step],
        past: Past,
        reach: Reach,
    ) -> None:
        self._folder, self._store, self._then = folder, store, then
        self._past = past
        self._reach = reach
        self._old_format = record.version == 1
        self._since = record.time or (past.runs[0][0] if past.runs else 0)
        self._changes = own_changes(steps, past)
        self._rewinds = [step for step in steps if step.kept and past.owns(step)]
        self._plan = Plan()
        self._copied = False
        self.paths = {*then.entries, *then.unstored, *self._changes}  # those that must be read

    def plan(self, now: Snapshot, hidden: set[str], file_size: int) -> Plan:
        plan, then = self._plan, self._then
        self._copied = self._old_format and self._past.copied and self._is_copy(now)
        repositories = {}
        for path in sorted({*self.paths, *now.entries, *now.unstored}):
            if not then.knows(path) or covers(hidden, path):
                continue
            present = now.get(path) if now.knows(path) else entry_at(self._folder, path, file_size)
            if present == then.get(path) and path not in self._changes:
                continue
            if path.rpartition("/")[2] == ".git":
                repositories[path] = present
            else:
                self._decide(path, present, self._original(path, present))
        for path, present in repositories.items():
            self._decide_repository(path, present)
        self._find_contents()
        self._leave_blocked(now)
        self._add_needed_folders(now)
        self._name_left_out(now, hidden)
        if self._copied and self._reach != "all":
            plan.notes.append(
                "This checkpoint is from an older hames, and the files' times do not show who "
                "changed them. Every change since is taken for this session's."
            )
        return plan

    # Whose change it is

    def _original(self, path: str, present: Entry | None) -> Original:
        then, changes = self._then.get(path), self._changes.get(path, [])
        if self._reach == "all":
            return Original(then)
        if path in self._past.users:
            return Original(present)
        if self._old_format and changes:
            author = changes[0].author
            first = Change(b"", then, changes[0].before, author if author == "rewind" else "unsure")
            changes = [first, *changes] if first.after != then else changes
        elif self._old_format and (present is None or self._in_a_run(path)):
            changes = [Change(b"", then, present, "agent")]
        last = changes[-1].after if changes else then
        if self._past.unrecorded and last != present:
            changes = [*changes, Change(b"", last, present, "unsure")]
        return original(then, changes, present)

    def _in_a_run(self, path: str) -> bool:
        return self._copied or self._during_a_run(changed_at(self._folder, path) / 1e9)

    def _during_a_run(self, time: float) -> bool:
        return any(start - _TICK <= time <= end for start, end in self._past.runs)

    def _is_copy(self, now: Snapshot) -> bool:
        """Whether every file is newer than the checkpoint's run, as in a restored backup."""
        last = self._past.runs[0][1] * 1e9 if self._past.runs else 0
        paths = (path for path in now.entries if path not in self._changes)
        return os.stat(self._folder.root).st_ctime_ns > last and all(
            changed_at(self._folder, path) > last for path in paths
        )

    def _decide(self, path: str, present: Entry | None, found: Original) -> None:
        then = self._then.get(path)
        plan = self._plan
        shown = any(entry and not entry.is_folder for entry in (present, found.entry, then))
        if found.entry == present:
            if shown and present != then:
                plan.skipped[path] = "others"
        elif found.doubt and self._reach == "own":
            if shown:
                plan.skipped[path] = found.doubt
        else:
            plan.changes[path] = present, found.entry

    # Repositories

    def _decide_repository(self, path: str, present: Entry | None) -> None:
        """Plan for a `.git`.

        It is never changed in place, and a new one goes only with its folder.
        """
        plan = self._plan
        then = self._then.get(path)
        top = path.rpartition("/")[0]
        if covers(plan.clones, path) or (present == then):
            return
        if self._old_format and (not top or top in self._then.entries):
            if not top and self._reach == "own" and self._head_is_newer():
                plan.refusal = "HEAD may have moved: git has written it since this session's work."
            return
        found = self._original(path, present)
        own = found.entry == then and not found.doubt and self._reach != "all"
        if then and present:
            self._decide_moved(top, text(then.content), text(present.content), own)
        elif then:
            if found.entry and (own or self._reach != "own"):
                plan.changes[path] = None, then
            else:
                plan.skipped[path] = "others"
        elif top and self._then.get(top) is None:
            self._decide_clone(top, present, found)
        elif not (own or top or self._reach != "own") and present and present.content[-1:] != b" ":
            plan.refusal = "HEAD has moved since: the folder is now a git repository with commits."
        else:
            plan.skipped[path] = "repository"

    def _head_is_newer(self) -> bool:
        repository = find_repository(self._folder.root)
        for file in git.head_files(repository) if repository and not self._copied else ():
            with suppress(OSError):
                changed = os.lstat(file).st_ctime
                if changed > self._since and not self._during_a_run(changed):
                    return True
        return False

    def _decide_moved(self, top: str, then: str, now: str, own: bool) -> None:
        """Plan for a moved HEAD.

        The agent's commits on one branch stay, and do not block the rewind.
        """
        (branch, commit), (new_branch, _) = (head.split(" ") for head in (then, now))
        where = f" in {top}" if top else ""
        moved = f"HEAD{where} has moved since, from {_shown(then)} to {_shown(now)}."
        if own and branch == new_branch:
            git_ = f"git -C {shlex.quote(str(self._folder.root / top))}"  # it may be a worktree
            remedy = f" To take them back as well: {git_} reset {commit[:12]}" if commit else ""
            self._plan.notes.append(f"{moved} This session did that. Its commits stay.{remedy}")
        elif self._reach != "own":
            self._plan.notes.append(f"{moved} It stays there.")
        elif top:
            self._leave_whole(top, "both")
            self._plan.notes.append(moved)
        else:
            way = f"git switch {branch.removeprefix('refs/heads/')}"
            remedy = f" To return to the branch: `{way}`." if branch not in ("", new_branch) else ""
            self._plan.refusal = moved + remedy

    def _decide_clone(self, top: str, present: Entry | None, found: Original) -> None:
        plan = self._plan
        theirs = found.entry is not None
        shared = found.doubt or any(top in ancestors(path) for path in plan.skipped)
        if theirs and not any(top in ancestors(path) for path in plan.changes):
            self._leave_whole(top, "others")
        elif theirs:  # someone else made it, and the agent has worked in it
            plan.skipped[f"{top}/.git"] = "others"
        elif shared and self._reach == "own":
            self._leave_whole(top, found.doubt or "both")
        else:
            plan.skipped = {p: why for p, why in plan.skipped.items() if not covers({top}, p)}
            plan.changes[f"{top}/.git"] = present, None
            plan.clones.add(top)

    def _leave_whole(self, top: str, reason: Reason) -> None:
        plan = self._plan
        plan.changes = {p: pair for p, pair in plan.changes.items() if not covers({top}, p)}
        plan.skipped = {p: why for p, why in plan.skipped.items() if not covers({top}, p)}
        plan.skipped[f"{top}/"] = reason

    # What can be restored

    def _find_contents(self) -> None:
        """Find each file's content: in the store, or else where an earlier rewind kept it."""
        plan = self._plan
        for path, (_, goal) in sorted(plan.changes.items(), key=_repositories_first):
            if not goal or goal.is_folder or covers(set(plan.from_kept), path):
                continue
            if goal.is_file and self._store.has(goal.content):
                continue
            if not self._find_kept(path, goal):
                del plan.changes[path]
                lost: Reason = "unsaved" if goal.is_file else "large"
                plan.skipped[path] = "repository" if goal.mode == REPOSITORY else lost

    def _find_kept(self, path: str, goal: Entry) -> bool:
        plan = self._plan
        top = path.rpartition("/")[0]
        for step in reversed(self._rewinds):
            kept = SafeFolder(Path(text(step.kept)))
            moved = {text(change.path): change.before for change in step.changes}
            if moved.get(path) != goal or not (status := kept.status(path)):
                continue
            if goal.mode == REPOSITORY:
                inside = {p: pair[1] for p, pair in plan.changes.items() if covers({top}, p)}
                same = inside == {p: entry for p, entry in moved.items() if covers({top}, p)}
                path = top if same and not self._folder.status(top) else path
            elif goal not in (unread(status), entry_at(kept, path, goal.most_bytes)):
                continue
            plan.from_kept[path] = kept.root
            return True
        return False

    def _leave_blocked(self, now: Snapshot) -> None:
        """Skip each path whose place, or whose folder's place, is taken by something that stays."""
        plan = self._plan
        for path, (present, goal) in sorted(plan.changes.items()):
            if goal and present and present.is_folder and not goal.is_folder:
                blocked = self._reach == "own" and any(
                    inner not in plan.changes and not covers(plan.clones, inner)
                    for inner, _ in self._folder.walk(lambda _: True, path)
                )
            else:
                blocked = bool(goal) and any(
                    self._will_be_a_file(above, now) for above in ancestors(path)
                )
            if blocked:
                del plan.changes[path]
                plan.from_kept.pop(path, None)
                if goal and not goal.is_folder:
                    plan.skipped[path] = "blocked"

    def _add_needed_folders(self, now: Snapshot) -> None:
        """Plan the folders that restored files bring back, so that an undo knows them."""
        changes = self._plan.changes
        needed = {above for path, (_, goal) in changes.items() if goal for above in ancestors(path)}
        for path in needed:
            present, goal = changes.get(path, (now.get(path), now.get(path)))
            earlier = (change.before for change in reversed(self._changes.get(path, ())))
            folder = next((entry for entry in earlier if entry and entry.is_folder), None)
            if folder and not goal and not (present and present.is_folder):
                changes[path] = present, folder

    def _will_be_a_file(self, path: str, now: Snapshot) -> bool:
        if path in self._plan.changes:
            entry = self._plan.changes[path][1]
        else:
            entry = now.get(path) if now.knows(path) else entry_at(self._folder, path, 0)
        return entry is not None and not entry.is_folder

    # What checkpoints leave out

    def _name_left_out(self, now: Snapshot, hidden: set[str]) -> None:
        plan, then = self._plan, self._then
        handled = hidden | plan.clones | {p.rstrip("/") for p in plan.skipped if p[-1] == "/"}
        for path in sorted(then.left_out | now.left_out):
            decided = path in self.paths or (then.knows(path) and now.get(path))
            if decided or covers(handled, path) or path.rpartition("/")[2] in CACHES:
                continue
            with suppress(OSError):
                status = self._folder.status(path)
                if reason := self._left_out_change(path, status):
                    is_folder = status and stat.S_ISDIR(status.st_mode)
                    plan.skipped.setdefault(join(path, "") if is_folder else path, reason)
                    handled.add(path)
                    if path in now.unstored:
                        plan.skipped[path] = "large"

    def _left_out_change(self, path: str, status: os.stat_result | None) -> Reason | None:
        if status is None or (self._then.knows(path) and not self._then.get(path)):
            return "ignored"  # gone, or new
        for count, each in enumerate(self._statuses(path, status)):
            if each.st_ctime > self._since - _TICK:
                return "ignored"
            if count > _MOST_IGNORED:
                return "unchecked"
        return None

    def _statuses(self, path: str, status: os.stat_result) -> Iterator[os.stat_result]:
        yield status
        if stat.S_ISDIR(status.st_mode):
            for inner, each in self._folder.walk(lambda p: not p.endswith("/__pycache__"), path):
                if not inner.endswith("/__pycache__"):
                    yield each


def own_changes(steps: Sequence[Step], past: Past) -> dict[str, list[Change]]:
    """Group the session's changes by path. One that another session also claims is unsure."""
    claimed: dict[tuple[bytes, Entry | None], list[Step]] = {}
    for step in steps:
        for change in () if past.owns(step) else step.changes:
            if change.author != "unsure":
                claimed.setdefault((change.path, change.after), []).append(step)
    changes: dict[str, list[Change]] = {}
    for step in filter(past.owns, steps):
        for change in step.changes:
            rivals = claimed.get((change.path, change.after), ())
            if any(other.start <= step.end and step.start <= other.end for other in rivals):
                change = Change(change.path, change.before, change.after, "unsure")
            changes.setdefault(text(change.path), []).append(change)
    return changes


def _repositories_first(item: tuple[str, object]) -> tuple[bool, int]:
    return not item[0].endswith("/.git"), len(item[0])


def _shown(head: str) -> str:
    branch, _, commit = head.partition(" ")
    name = f"branch {branch.removeprefix('refs/heads/')}" if branch else "no branch"
    return f"{name} at {commit[:12]}" if commit else f"{name} with no commit"
