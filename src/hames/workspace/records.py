"""What a workspace's store holds: checkpoints, and the changes that each session made.

checkpoint/ID     the files at one time
seen/SESSION      the files when that session last looked
reported/SESSION  the number at which that session's last turn ended
step/NUMBER       what a session changed between two looks

Nobody else's changes are recorded: they show as gaps between the steps.
"""

from collections.abc import Collection, Iterator
from typing import Literal

import msgspec

from hames.config import HamesError
from hames.workspace.snapshot import STAMPS, Snapshot
from hames.workspace.store import Entry, Store, raw, text

VERSION = 2  # records of version 1 have no number, and there were no steps
KEPT = 1000  # checkpoints of one workspace; older ones go, a hundred at a time
CHECKPOINT, SEEN, REPORTED, _STEP = "checkpoint/", "seen/", "reported/", "step/"

# unsure: the agent could write at the time, but so could someone else.
Author = Literal["agent", "unsure", "rewind"]
# What a rewind undoes. own: the session's changes. force: also where others are involved.
Reach = Literal["own", "force", "all"]


class Record(msgspec.Struct):
    label: bytes
    entries: bytes
    left_out: list[bytes]
    version: int = 1
    unstored: list[tuple[bytes, Entry]] = []
    session: str = ""
    number: int = 0  # its place among the steps
    time: float = 0.0

    @classmethod
    def of(cls, store: Store, snapshot: Snapshot, session: str) -> "Record":
        return cls.listed(store.add_entries(snapshot.entries), snapshot, session)

    @classmethod
    def listed(cls, entries: bytes, snapshot: Snapshot, session: str) -> "Record":
        """The record of a snapshot whose entries are in the store already."""
        left_out = sorted(map(raw, snapshot.left_out))
        unstored = [(raw(path), snapshot.unstored[path]) for path in sorted(snapshot.unstored)]
        return cls(b"", entries, left_out, VERSION, unstored, session)

    def snapshot(self, entries: dict[str, Entry]) -> Snapshot:
        unstored = {text(path): entry for path, entry in self.unstored}
        return Snapshot(entries, set(map(text, self.left_out)), unstored)


class Change(msgspec.Struct, array_like=True, gc=False):
    path: bytes
    before: Entry | None
    after: Entry | None
    author: Author


class Step(msgspec.Struct):
    version: int
    session: str
    start: float
    end: float
    changes: list[Change]
    kept: bytes = b""  # where a rewind moved what it replaced
    at_rest: bool = False  # it lies between two turns, when at most a server ran


def load(store: Store, name: str) -> Record | None:
    record: Record | None = store.get(name, Record) if name.isascii() else None
    if record and record.version > VERSION:
        raise HamesError(
            f"A checkpoint has format version {record.version}. Upgrade hames to read it."
        )
    return record


def last_number(store: Store) -> int:
    return store.get("counter", int) or 0


def next_number(store: Store) -> int:
    number = last_number(store) + 1
    store.set("counter", number)
    return number


def add_step(store: Store, step: Step) -> None:
    if step.changes:
        store.set(f"{_STEP}{next_number(store)}", step)


def steps(store: Store, after: int = 0) -> Iterator[tuple[int, Step]]:
    """Yield all sessions' steps with their numbers, oldest first."""
    for number in sorted(int(name.removeprefix(_STEP)) for name in store.names(_STEP)):
        if number > after:
            yield number, store.get(f"{_STEP}{number}", Step)


def make_room(store: Store, space: int) -> bool:
    """Drop the oldest checkpoints if there are too many or they take over `space` bytes.

    Returns whether the rest fits. The newest one always stays.
    """
    names = store.names(CHECKPOINT)
    if len(names) >= KEPT + 100:
        drop(store, names[:-KEPT])
    if store.used() > space:
        drop(store, [])
        # Well under the limit, so that the next checkpoint need not do this again.
        while store.used() > space * 0.8 and len(names := store.names(CHECKPOINT)) > 1:
            drop(store, names[: max(len(names) // 8, 1)])
    return store.used() <= space


def drop(store: Store, names: Collection[str]) -> None:
    """Delete these checkpoints, and all data that no other one needs."""
    for name in names:
        store.delete(name)
    records = [store.get(name, Record) for name in store.names(CHECKPOINT)]
    sessions = {record.session for record in records}
    oldest = min((record.number for record in records), default=0)
    for name in store.names(SEEN):
        if name.removeprefix(SEEN) in sessions:
            records.append(store.get(name, Record))
        else:
            store.delete(name)
            store.delete(REPORTED + name.removeprefix(SEEN))
    # A rewind returns to what a change found, and a diff also shows what it left.
    contents = set[bytes]()
    for number, step in steps(store):
        if number < oldest or step.session not in sessions:
            store.delete(f"{_STEP}{number}")
            continue
        sides = (side for change in step.changes for side in (change.before, change.after))
        contents.update(side.content for side in sides if side and side.is_file)
    store.keep_only([record.entries for record in records], contents)
    stamps = store.get(STAMPS, dict[int, bytes]) or {}
    store.set(STAMPS, {stamp: content for stamp, content in stamps.items() if store.has(content)})
