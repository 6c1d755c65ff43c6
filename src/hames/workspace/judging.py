"""Decide whose a protected file is, given what it holds and who wrote it. No file is touched."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hames.workspace.ownership import Kind, Ownership
from hames.workspace.store import Entry

Author = Literal["user", "agent", "gate", "unknown"]

UNREAD = b"unread"  # in place of a digest
LARGEST_FOLLOWED = 8_000_000  # a larger file of the agent's stays its own, whoever edits it


@dataclass(frozen=True)
class Change:
    path: str
    kind: Kind


@dataclass
class Review:
    """What happened to protected files since the last review."""

    refused: list[tuple[int, Change]] = field(default_factory=list)  # with the kernel's pid
    undone: list[Change] = field(default_factory=list)
    kept: Path | None = None  # the folder with the replaced versions
    rebuilt: list[str] = field(default_factory=list)  # outputs that the agent wrote
    adopted: list[Change] = field(default_factory=list)  # the user's changes
    doubted: list[Change] = field(default_factory=list)
    replaced: dict[str, Entry] = field(default_factory=dict)  # what doubted files held before
    earlier: Path | None = None  # the folder with the earlier versions of doubted files
    copies: Path | None = None  # where files are copied that are only presumed to be the agent's
    problem: str = ""  # why something could not be moved or copied


class Judge:
    """Updates the `record` of ownership, and notes in the `review` what has happened."""

    def __init__(self, record: Ownership, review: Review) -> None:
        self._record, self._review = record, review

    def assign(
        self,
        path: str,
        entry: Entry | None,
        status: os.stat_result | None,
        by: Author,
        at_rest: bool,
    ) -> bool:
        """Record who owns `path` now.

        Return whether the agent has changed one of the user's files.
        """
        record = self._record
        users = record.users.get(path)
        if path in record.agents:
            settled = record.agents[path]
            changed = settled != (entry.content if entry else b"")
            if entry == users:
                del record.agents[path]
            elif by == "user" and changed and settled is not None:
                del record.agents[path]
                self.adopt(path, entry)
            else:
                self._settle(path, entry, status, by if changed else "agent")
        elif entry == users:
            saved_again = status and status.st_ctime_ns != record.doubtful.get(path)
            if path in record.doubtful and saved_again and by == "user" and at_rest:
                self._trust(path)
        elif by == "user":
            self.adopt(path, entry)
        elif path in record.outputs or (users is None and by != "unknown"):
            self._settle(path, entry, status, by)
            if users and path not in record.gate_written:
                record.attempts[path] = kind_of_change(users, entry)
                self._review.rebuilt.append(path)
        elif by == "unknown":
            self.doubt(path, entry, status)
        else:
            return True
        return False

    def _settle(
        self, path: str, entry: Entry | None, status: os.stat_result | None, by: Author
    ) -> None:
        """Record a file as the agent's. Once it is closed, an edit by the user can be detected."""
        unsettled = status and (status.st_nlink > 1 or status.st_size > LARGEST_FOLLOWED)
        if unsettled or path in self._record.open_for_writing:
            self._record.agents[path] = None
        else:
            self._record.agents[path] = entry.content if entry else b""
        self._record.deleted.discard(path)
        if by == "gate":
            self.written_by_gate(path)

    def adopt(self, path: str, entry: Entry | None) -> None:
        users = self._record.users.get(path)
        self._trust(path)
        (self._record.deleted.discard if entry else self._record.deleted.add)(path)
        if self._set(path, entry) != users:
            self._review.adopted.append(Change(path, kind_of_change(users, entry)))

    def doubt(self, path: str, entry: Entry | None, status: os.stat_result | None) -> None:
        record = self._record
        users = record.users.get(path)
        if users:
            self._review.replaced[path] = users
        if users and path not in record.doubtful:
            record.trusted[path] = users
        record.doubtful[path] = status.st_ctime_ns if status else 0
        if self._set(path, entry) == record.trusted.get(path):
            self._trust(path)
        else:
            self._review.doubted.append(Change(path, kind_of_change(users, entry)))

    def _trust(self, path: str) -> None:
        self._record.doubtful.pop(path, None)
        self._record.trusted.pop(path, None)

    def _set(self, path: str, entry: Entry | None) -> Entry | None:
        """Record the user's version. A file that could not be read cannot be protected."""
        if entry and entry.content != UNREAD:
            self._record.users[path] = entry
            return entry
        self._record.users.pop(path, None)
        return None

    def written_by_gate(self, path: str) -> None:
        self._record.gate_written.add(path)
        self._record.attempts.pop(path, None)


def kind_of_change(old: Entry | None, new: Entry | None) -> Kind:
    if old is None or new is None:
        return "deleted" if old else "added"
    return "edited" if stat.S_IFMT(old.mode) == stat.S_IFMT(new.mode) else "replaced"
