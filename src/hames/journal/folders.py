"""Where a tree of sessions lives on disk, and who may write it.

sessions/ROOT/ID.jsonl        the journals of the root and of every descendant
              files/ID/       inputs and long outputs, written by the host
              scratch/ID/     snapshots, values, packages and tmp, written by that kernel
              worktrees/ID/
              lock
private/ROOT/                 the host's alone: no kernel can read it
"""

import os
from pathlib import Path

import msgspec

from hames.base.files import try_lock
from hames.config import HamesError, Home, UsageError, make_private


class Busy(HamesError):
    """Another host has the tree open."""


def new_id() -> str:
    return os.urandom(6).hex()


class Folder(msgspec.Struct, frozen=True):
    path: Path

    @classmethod
    def of(cls, home: Home, root: str) -> "Folder":
        return cls(home.sessions / root)

    @property
    def root(self) -> str:
        return self.path.name

    @property
    def private(self) -> Path:
        return self.path.parent.parent / "private" / self.root

    @property
    def at_work(self) -> Path:
        """A file whose time says whether the agents have changes that are not yet recorded."""
        return self.private / "at-work"

    def journal(self, session: str) -> Path:
        return self.path / f"{session}.jsonl"

    def existing(self, session: str) -> Path:
        """Return a session's journal, or raise if the session has been deleted."""
        if not os.path.lexists(path := self.journal(session)):
            raise UsageError(f"Session {session} has been deleted. `hames list` shows the others.")
        return path

    def journals(self) -> list[Path]:
        return sorted(self.path.glob("*.jsonl"))

    def files(self, session: str) -> Path:
        return self.path / "files" / session

    def output(self, session: str, cell: int) -> Path:
        """Return the file that holds a cell's full output."""
        return self.path / f"files/{session}/output-{cell}.txt"

    def scratch(self, session: str) -> Path:
        return self.path / "scratch" / session

    def worktree(self, session: str) -> Path:
        return self.path / "worktrees" / session

    def lock(self) -> int:
        """Lock the tree for writing, until the returned descriptor closes or this process dies."""
        try:
            descriptor = os.open(make_private(self.path) / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise HamesError(
                f"Cannot write {self.path}: {error.strerror}. Free some space, or set HAMES_HOME "
                "to a folder that you can write."
            ) from None
        if not try_lock(descriptor):
            os.close(descriptor)
            raise Busy(
                f"Session {self.root} is open in another process. Wait for it to end, reach it "
                f"with `hames attach {self.root}`, or work on a copy with --fork {self.root}."
            )
        return descriptor
