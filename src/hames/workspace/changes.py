"""What a session's steps come to: for each file, what it found and what it left."""

from contextlib import suppress
from typing import NamedTuple

from hames.journal.events import ChangeKind, Doubt
from hames.workspace import records
from hames.workspace.authors import original
from hames.workspace.checkpoints import Checkpoints
from hames.workspace.diff import quoted
from hames.workspace.folder import SafeFolder
from hames.workspace.planning import Past, own_changes
from hames.workspace.records import REPORTED, SEEN, Change
from hames.workspace.snapshot import REPOSITORY
from hames.workspace.store import Entry, Store, digest

_KEPT_BY_A_TURN = 32_000_000  # bytes; the rest is read from the workspace, or the next checkpoint


class NetChange(NamedTuple):
    path: str
    before: Entry | None
    after: Entry | None
    doubt: Doubt | None

    @property
    def kind(self) -> ChangeKind:
        return "added" if self.before is None else "deleted" if self.after is None else "edited"

    @property
    def name(self) -> str:
        """The path in a form that JSON can hold: in git's quotes if it is not UTF-8."""
        try:
            self.path.encode()
        except UnicodeEncodeError:
            return quoted(self.path)
        return self.path


def net_changes(
    store: Store, past: Past, since: int, until: int | None = None, *, one_turn: bool
) -> list[NetChange]:
    """Add up a session's steps after number `since`, in the order of their paths.

    A rewind takes changes out of a session's work, and is no part of the turn after it.
    """
    steps = [
        step
        for number, step in records.steps(store, since)
        if not step.at_rest and (until is None or number <= until)
    ]
    found = []
    for path, changes in sorted(own_changes(steps, past).items()):
        if changes := _without_earlier_rewinds(changes, one_turn):
            first = original(changes[0].before, changes, changes[-1].after)
            before, after = _file(first.entry), _file(changes[-1].after)
            if before != after:
                is_large = any(side and not side.is_file for side in (before, after))
                doubt: Doubt | None = first.doubt or ("large" if is_large else None)
                found.append(NetChange(path, before, after, doubt))
    return found


def _without_earlier_rewinds(changes: list[Change], one_turn: bool) -> list[Change]:
    start = 0
    for place, change in enumerate(changes):
        if change.author == "rewind" and (one_turn or place == start):
            start = place + 1
    return changes[start:]


def _file(entry: Entry | None) -> Entry | None:
    return None if entry is None or entry.is_folder or entry.mode == REPOSITORY else entry


def without_ignored(store: Store, session: str, changes: list[NetChange]) -> list[NetChange]:
    """Leave out the new files that a later rule ignores."""
    if not changes or not (seen := records.load(store, SEEN + session)):
        return changes
    latest = seen.snapshot({})
    return [change for change in changes if change.before or latest.knows(change.path)]


def end_turn(checkpoints: Checkpoints, session: str) -> tuple[list[NetChange], tuple[int, ...]]:
    """Return the changes since the last call, and the numbers between which their steps lie."""
    if not checkpoints.exists:
        return [], ()
    with checkpoints.opened("list the changes in") as store:
        if (since := store.get(REPORTED + session, int)) is None:
            return [], ()
        until = records.last_number(store)
        changes = net_changes(store, Past(session), since, one_turn=True)
        changes = without_ignored(store, session, changes)
        written = ((change.path, change.after) for change in changes)
        checkpoints.keep_contents(store, written, _KEPT_BY_A_TURN)
        store.set(REPORTED + session, until)
        return changes, (since, until)


def content_of(store: Store, folder: SafeFolder, path: str, entry: Entry | None) -> bytes | None:
    """Read one side of a change, from the store or else the workspace. None if neither has it."""
    if entry is None:
        return b""
    if not entry.is_file:
        return None
    if store.has(entry.content):
        return store.read(entry.content)
    with suppress(OSError):
        if (status := folder.status(path)) and status.st_size <= entry.most_bytes:
            chunks = list(folder.chunks(path))
            return b"".join(chunks) if digest(chunks) == entry.content else None
    return None
