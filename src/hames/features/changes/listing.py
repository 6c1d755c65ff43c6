"""The form in which clients get a session's changes."""

from msgspec import Struct

from hames.journal.events import ChangeKind

LAST_TURN = 0


class FileChange(Struct):
    path: str  # relative to the session's folder; in git's quotes if it is not UTF-8
    kind: ChangeKind
    added: int | None = None  # lines; None if they were not counted
    removed: int | None = None
    note: str = ""  # why they were not, and any doubt about whose change it is


class Listing(Struct):
    """Some of the changed files, in the order of their paths."""

    turn: int | None  # None for the session's whole work
    total: int
    files: list[FileChange]
    complete: bool  # False if other files may have changed too; `notes` says why
    notes: list[str]
