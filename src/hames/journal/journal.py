"""Append to a journal. Each event is written to the file before it changes the state."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hames.base import jsonl
from hames.base.files import opened
from hames.config import Redactor, write_whole
from hames.journal.events import Branched, Event, Started
from hames.journal.reading import CACHE_EVERY, Folded, JournalError, load, save_cache
from hames.journal.state import fold
from hames.journal.view import View
from hames.wire.text import without_surrogates

E = TypeVar("E", bound=Event)

_SYNC_INTERVAL = 0.5  # seconds
_encode = msgspec.json.Encoder().encode
# A resume needs these fields to find its folder, files and relatives, so they are not redacted.
_STRUCTURAL = {"type", "id", "ids", "cwd", "parent", "sender", "asker", "origin", "inputs"}


class Journal:
    """One session's file. Its writer holds the tree's lock."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        self.path = path
        self._redactor = redactor
        self._view: View | None = None
        self._cached = 0  # the size at which the fold was last cached
        self._unredacted: dict[type, Any] = {}
        try:
            self.repaired = jsonl.repair(path)
        except OSError as error:
            raise _unwritable(path, error) from None
        self._reload()

    @classmethod
    def create(cls, path: Path, redactor: Redactor, start: Started, *events: Event) -> "Journal":
        """Create a journal atomically with its first events."""
        stamped = (_stamp(event, seq) for seq, event in enumerate((start, *events)))
        lines = [_redact(event, line, redactor)[1] for event, line in stamped]
        try:
            write_whole(path, b"".join(lines))
        except OSError as error:
            raise _unwritable(path, error) from None
        return cls(path, redactor)

    @property
    def view(self) -> View:
        if self._view is None:
            self._view = load(self.path).view
        return self._view

    def drop_view(self) -> None:
        """Drop the view from memory until it is next needed."""
        self._view = None

    def append(self, event: Event) -> Event:
        """Write the event, and return it as stored: numbered, timed and with secrets removed."""
        given, line = _stamp(event, self.state.lines)
        event, line = _redact(given, line, self._redactor)
        self._write(line)
        self._unredacted[type(event)] = None if event is given else given
        if isinstance(event, Branched):
            self._reload()
            return event
        self.size += len(line)
        self.state.lines += 1
        fold(self.state, self._view, event)
        if self._view is not None and self.size - self._cached > CACHE_EVERY:
            self._cached = self.size
            save_cache(self.path, Folded(self.state, self._view, self.size, self.damaged))
        return event

    def unredacted(self, kind: type[E]) -> E | None:
        """Return the last event of this kind before redaction, if redaction changed it.

        Whatever runs, or becomes a value in a kernel, is taken from here.
        """
        return self._unredacted.get(kind)

    def _write(self, line: bytes) -> None:
        # Opened for each write: a thousand children hold no descriptors, and a deleted file shows.
        try:
            jsonl.append_line(self.path, line, self.size)
        except OSError as error:
            raise _unwritable(self.path, error) from None

    def _reload(self) -> None:
        folded = load(self.path)
        self._unredacted.clear()
        self.state, self.size, self.damaged = folded.state, folded.size, folded.damaged
        self._view = folded.view
        self._cached = folded.size


def _stamp(event: Event, seq: int) -> tuple[Event, bytes]:
    event = msgspec.structs.replace(event, seq=seq, time=event.time or round(time.time(), 3))
    try:
        line = _encode(event)
    except UnicodeEncodeError:
        event = msgspec.convert(without_surrogates(msgspec.to_builtins(event)), type(event))
        line = _encode(event)
    return event, line + b"\n"


def _redact(event: Event, line: bytes, redactor: Redactor) -> tuple[Event, bytes]:
    if not redactor.found_in(line):
        return event, line
    fields = msgspec.to_builtins(event)
    fields |= {key: redactor.value(fields[key]) for key in fields.keys() - _STRUCTURAL}
    event = msgspec.convert(fields, type(event))
    return event, _encode(event) + b"\n"


def _unwritable(path: Path, error: OSError) -> JournalError:
    return JournalError(
        f"Cannot write the journal {path}: {error.strerror}. The session is paused and undamaged. "
        "Free some space or fix the file's permissions, then resume it."
    )


class Syncer:
    """Syncs journals to disk in batches, off the event loop."""

    def __init__(self) -> None:
        self._dirty: set[Path] = set()
        self._task: asyncio.Task[None] | None = None
        self.is_needed = True  # False for journals that are deleted once they are read

    def note(self, path: Path) -> None:
        self._dirty.add(path)
        if self._task is None:
            self._task = asyncio.create_task(self._run())

    async def flush(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
        await self._sync()

    async def _run(self) -> None:
        while self._dirty:
            await asyncio.sleep(_SYNC_INTERVAL)
            await self._sync()
        self._task = None

    async def _sync(self) -> None:
        paths = self._dirty
        self._dirty = set()
        if self.is_needed:
            await asyncio.to_thread(fsync, paths | {path.parent for path in paths})


def fsync(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError), opened(path) as descriptor:
            os.fsync(descriptor)
