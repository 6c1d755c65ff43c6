"""Read and lock the files of OAuth tokens, which all of a user's hosts share."""

import contextlib
import errno
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from hames.base.files import make_private, opened, try_lock
from hames.config.errors import UsageError
from hames.config.load import read_small

T = TypeVar("T")
_LOCK_WAIT = 90.0  # seconds; the holder may be a suspended process


class _Versioned(msgspec.Struct):
    version: int


def read_logins(path: Path, kind: type[T], version: int, command: str) -> T | None:
    """Read a file of up to that format version. `command` is the one that writes it anew."""
    if not (content := read_small(path)):
        return None
    try:
        if (found := msgspec.json.decode(content, type=_Versioned).version) > version:
            raise UsageError(f"{path} has format version {found}. Upgrade hames to read it.")
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it and run `{command}`.") from None


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers from a file. The lock is on its folder, as each write replaces the file.

    This blocks, so a host must call it in a thread.
    """
    with opened(make_private(path.parent)) as folder:
        deadline = time.monotonic() + _LOCK_WAIT
        while not try_lock(folder):
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "another hames process keeps it locked")
            time.sleep(0.01)
        yield
