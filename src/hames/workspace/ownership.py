"""The stored record of who owns each protected file."""

import copy
import json
from typing import Literal

import msgspec

from hames.config import HamesError
from hames.workspace.protected import Globs
from hames.workspace.store import Entries, Store, text

Kind = Literal["edited", "deleted", "added", "replaced"]
VERSION = 2
_NAME = "protected"


class Ownership(msgspec.Struct):
    pattern: str = "(?!)"  # matches the paths that this record is about
    # The user's files, as they should be.
    users: Entries = {}
    deleted: set[str] = set()  # by the user
    # The user's files that git ignores. The agent may rebuild them.
    outputs: set[str] = set()
    # Paths that hold what the agent or a gate wrote: new files, and rebuilt outputs. With each is
    # its digest, once it is no longer being written.
    agents: dict[str, bytes | None] = {}
    # Paths changed by an unknown author, with their ctime. `users` has them as they are now, and
    # `trusted` as they were before, if they existed.
    doubtful: dict[str, int] = {}
    trusted: Entries = {}
    gate_written: set[str] = set()
    # What the agent tried on the user's files. It is not tampering if the gates do it too.
    attempts: dict[str, Kind] = {}
    open_for_writing: set[str] = set()  # by a process of the agent's, at the last look
    log_read: int = 0  # bytes of the write log that are accounted for

    def copy(self) -> "Ownership":
        return Ownership(*map(copy.copy, msgspec.structs.astuple(self)))


class _Stored(msgspec.Struct):
    version: int
    users: bytes  # a list in the store
    trusted: bytes
    rest: str  # JSON, which can hold a file name that is not UTF-8


class _Version1(msgspec.Struct):
    """Version 1 of the record: the files as they were at the start, without their authors."""

    globs: list[bytes] = []
    entries: bytes = b""
    outputs: list[bytes] = []


def load(store: Store) -> tuple[Ownership, bool]:
    """Return the record, and whether the writes since it was saved could have been logged."""
    if stored := store.get(_NAME, _Stored):
        if stored.version > VERSION:
            raise HamesError(
                f"The record of the protected paths has format version {stored.version}. "
                "Upgrade hames to read it."
            )
        record = msgspec.convert(json.loads(stored.rest), Ownership)
        record.users, record.trusted = store.entries(stored.users), store.entries(stored.trusted)
        return record, True
    old = store.get("baseline", _Version1) or _Version1()
    globs, ignored = Globs([*map(text, old.globs)]), Globs([*map(text, old.outputs)])
    users = {
        path: entry
        for path, entry in store.entries(old.entries).items()
        if globs.match(path) and not entry.is_folder
    }
    return Ownership(globs.pattern, users, outputs=set(filter(ignored.match, users))), False


def save(store: Store, record: Ownership, *, files: bool = True, prune: bool = False) -> None:
    """Save the record; `users` and `trusted` only with `files`. `prune` drops unused contents."""
    if files or not (stored := store.get(_NAME, _Stored)):
        lists = store.add_entries(record.users), store.add_entries(record.trusted)
    else:
        lists = stored.users, stored.trusted
    rest = msgspec.to_builtins(msgspec.structs.replace(record, users={}, trusted={}))
    store.set(_NAME, _Stored(VERSION, *lists, json.dumps(rest)))
    if prune:
        store.keep_only(lists)
