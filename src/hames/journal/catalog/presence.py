"""Track what a journal cannot: whether a tree is open, and whether it should be."""

import contextlib
import fcntl
from pathlib import Path
from typing import Any, Literal

import msgspec

from hames.base.files import opened, try_lock
from hames.config import Home, write_whole

_VERSION = 1


class WakeRecord(msgspec.Struct, frozen=True):
    """Records that a tree has background work, so that the keeper can restart or wake it.

    up: a host should be running. asleep: one should start at `wake`. halted: `hames shutdown` ended
    it. failed: it kept crashing, for the reason in `why`.
    """

    state: Literal["up", "asleep", "halted", "failed"]
    wake: float | None = None
    why: str = ""
    env: dict[str, str] = {}  # where the project's tools are; never a key
    version: int = _VERSION

    @property
    def valid(self) -> bool:
        """Whether the tree may be resumed without the user asking."""
        return self.state in ("up", "asleep")


def wake_record_path(home: Home, root: str) -> Path:
    return home.data / "background" / f"{root}.json"


def wake_record_of(home: Home, root: str) -> WakeRecord | None:
    path = wake_record_path(home, root)
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict)
        if (version := fields.get("version", _VERSION)) != _VERSION:
            return WakeRecord("failed", why=f"{path} has format version {version}. Upgrade hames.")
        return msgspec.convert(fields, WakeRecord)
    except OSError:
        return None
    except ValueError:
        return WakeRecord("up")  # truncated by a power loss


def wake_records(home: Home) -> dict[str, WakeRecord]:
    roots = (path.stem for path in (home.data / "background").glob("*.json"))
    return {root: wake_record for root in roots if (wake_record := wake_record_of(home, root))}


def set_wake_record(home: Home, root: str, wake_record: WakeRecord | None) -> None:
    path = wake_record_path(home, root)
    if wake_record is None:
        path.unlink(missing_ok=True)
        return
    data = msgspec.json.encode(wake_record)
    try:
        write_whole(path, data)
    except OSError:  # a full disk has room in the old file's block
        with contextlib.suppress(OSError), path.open("r+b") as file:
            file.write(data)
            file.truncate()
            return
        raise


def amend_wake_record(home: Home, root: str, **changes: Any) -> None:
    if wake_record := wake_record_of(home, root):
        set_wake_record(home, root, msgspec.structs.replace(wake_record, **changes))


def is_held(path: Path | str) -> bool:
    """Whether a process holds the lock on this file.

    The probe itself briefly takes a shared lock.
    """
    with contextlib.suppress(OSError), opened(path) as descriptor:
        return not try_lock(descriptor, fcntl.LOCK_SH)
    return False


def is_open(home: Home, root: str) -> bool:
    return is_held(f"{home.sessions}/{root}/lock")
