"""What a host and its fork server tell each other about the protected paths."""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

# In the folder that the rules name.
LOG = "writes.log"
UNSEEN = "unseen"  # exists if the agent may have written unobserved since this file's time

# made: the agent created or wrote a file of its own. touched: it was allowed to write one of the
# user's. edited, deleted: it tried that, and was refused.
WriteAction = Literal["made", "touched", "edited", "deleted"]
# Whose process it is. The user's own commands are not watched.
Role = Literal["agent", "gate", "hook", "user"]


class Rules(Struct):
    """What the write filter enforces. Paths are bytes, since file names need not be UTF-8."""

    root: bytes
    folder: bytes  # the host's own, for the log and for copies
    pattern: bytes  # matches the protected paths, from `root`
    added: list[bytes]  # the agent's own files among them
    writable: list[bytes]  # files of the user's that tests write
    open_for_writing: list[bytes]  # those that may have changed since the host last looked
    recorded: int  # the host has a copy of each protected file whose ctime is before this


class Report(Struct):
    complete: bool = False  # every process of the agent's is watched
    logged: int | None = None  # the log's size
    held: list[bytes] = []  # the protected files that they have open for writing


class Writer(NamedTuple):
    """A process that the fork server launched, with all that it starts."""

    pid: int
    role: Role

    @property
    def is_gate(self) -> bool:
        return self.role == "gate"


class Write(NamedTuple):
    """A line of the log."""

    action: WriteAction
    path: str
    pid: int  # of its `Writer`
    by_gate: bool
    copy: str = ""  # the name of a copy of the file from before it was touched


def encode(write: Write) -> bytes:
    return f"\n{json.dumps(write)}\n".encode()  # the leading newline ends a partial line


def decode(log: bytes) -> Iterator[Write]:
    for line in filter(None, log.split(b"\n")):
        try:
            yield Write(*json.loads(line))
        except ValueError:
            continue
