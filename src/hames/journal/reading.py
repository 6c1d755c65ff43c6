"""Read a journal's lines and fold them into its state. A long journal's fold is cached."""

import contextlib
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from hames.base import jsonl
from hames.config import HamesError, write_whole
from hames.journal.events import VERSION, Delivered, Event, Received, Started
from hames.journal.state import BranchEnding, Requests, State, fold, on_branch
from hames.journal.view import View
from hames.version import __version__

CACHE_EVERY = 4_000_000  # bytes of journal; a shorter one is always read whole

_decode = msgspec.json.Decoder(Event).decode
_FIELDS = [kind.__struct_fields__ for kind in (State, Requests, View)]
_CACHE_KEY = f"{VERSION} {__version__} {_FIELDS}"


class JournalError(HamesError):
    """A journal cannot be read or written."""


class Folded(msgspec.Struct):
    state: State
    view: View
    size: int = 0  # bytes of whole lines
    damaged: list[int] = []  # line numbers, from 1


class _Cache(msgspec.Struct):
    key: str
    checksum: int = msgspec.field(name="seal")
    folded: Folded


def lines(path: Path, offset: int = 0, seq: int = 0) -> Iterator[tuple[int, Event | None, int]]:
    """Yield each complete line's number, event (None if damaged) and end offset, from `offset`
    on.
    """
    try:
        with path.open("rb", buffering=1 << 20) as file:
            file.seek(offset)
            for number, line in enumerate(file, seq):
                if not line.endswith(b"\n"):
                    return  # torn, or being written
                offset += len(line)
                if number == 0:
                    _check_version(path, line)
                yield number, parse(line, number), offset
    except OSError as error:
        raise JournalError(f"Cannot read {path}: {error.strerror}.") from None


def read(path: Path) -> Iterator[Event]:
    """Yield every readable event, on all branches."""
    return (event for _, event, _ in lines(path) if event)


def read_back(path: Path, size: int, count: int) -> Iterator[Event]:
    """Yield the events of a journal of `size` bytes and `count` lines, last first."""
    with path.open("rb") as file:
        rest = b""
        while size:
            step = min(size, max(1 << 16, len(rest)))
            size = file.seek(size - step)
            found = (file.read(step) + rest).split(b"\n")[:-1]
            rest = found.pop(0) + b"\n" if size else b""
            for line in reversed(found):
                count -= 1
                if event := parse(line, count):
                    yield event


def read_branch_back(path: Path, size: int, state: State) -> Iterator[Event]:
    """Yield the current branch, last event first, without lines added after this call."""
    return current_branch(read_back(path, size, state.lines), state)


def current_branch(last_first: Iterable[Event], state: State) -> Iterator[Event]:
    """Keep its events, and the messages that came on another branch but were delivered on it."""
    spans = on_branch(state.branches, state.lines)
    delivered: set[str] = set()

    def belongs(event: Event) -> bool:
        is_live = any(event.seq in span for span in spans)
        if is_live and isinstance(event, Delivered):
            delivered.update(event.ids)
        return is_live or (isinstance(event, Received) and event.id in delivered)

    return filter(belongs, last_first)


def offset_of(path: Path, size: int, back: int) -> int:
    """Return the offset of the last `back` lines, in a journal of `size` bytes."""
    with path.open("rb") as file:
        step = 1 << 14
        while size:
            start = file.seek(max(size - step, 0))
            data = file.read(size - start)
            if (found := data.count(b"\n")) > back:
                return start + len(data.rsplit(b"\n", back + 1)[0]) + 1
            size = start
            back = back - found
            step = min(step * 4, 1 << 20)
    return 0


def load(path: Path) -> Folded:
    """Fold a journal into its state and the view of its current branch."""
    folded = _cached(path) or _empty(path)
    begun = folded.size
    branches = len(folded.state.branches)
    _fold_rest(path, folded, None)
    if len(folded.state.branches) != branches:
        spans = on_branch(folded.state.branches, sys.maxsize - 1)
        folded = _empty(path)
        begun = 0
        _fold_rest(path, folded, spans)
    if folded.size - begun > CACHE_EVERY:
        save_cache(path, folded)
    return folded


def save_cache(path: Path, folded: Folded) -> None:
    with contextlib.suppress(OSError):
        cache = _Cache(_CACHE_KEY, _checksum(path, folded.size), folded)
        write_whole(path.with_suffix(".fold"), msgspec.json.encode(cache))


def _cached(path: Path) -> Folded | None:
    with contextlib.suppress(OSError, ValueError):
        cache = msgspec.json.decode(path.with_suffix(".fold").read_bytes(), type=_Cache)
        if (cache.key, cache.checksum) == (_CACHE_KEY, _checksum(path, cache.folded.size)):
            return cache.folded
    return None


def _checksum(path: Path, size: int) -> int:
    """Checksum a journal's first bytes and those just before `size`, to validate its cache."""
    with path.open("rb") as file:
        first = file.read(4096)
        file.seek(max(size - 4096, 0))
        return zlib.crc32(first + file.read(min(size, 4096)))


def _empty(path: Path) -> Folded:
    """Return an empty fold, with a placeholder header in case the first line is damaged."""
    return Folded(State(Started(VERSION, path.stem, cwd="")), View())


def _fold_rest(path: Path, folded: Folded, spans: list[range] | None) -> None:
    state = folded.state
    ending = BranchEnding(State(state.start))
    for number, event, end in lines(path, folded.size, state.lines):
        if event is None:
            if len(folded.damaged) < 100:
                folded.damaged.append(number + 1)
        else:
            live = spans is None or any(number in span for span in spans)
            fold(state, folded.view if live else None, event)
            if spans and not state.start.parent:  # a child's answer stands: its parent has it
                ending.follow(state, event, live)
        folded.size = end
        state.lines = number + 1


def parse(line: bytes, number: int) -> Event | None:
    """Decode line `number`, or return None if it is damaged."""
    try:
        event: Event = _decode(line.removeprefix(jsonl.BOM))
    except jsonl.DAMAGED:
        return None
    return event if event.seq == number else msgspec.structs.replace(event, seq=number)


def _check_version(path: Path, line: bytes) -> None:
    if (version := jsonl.format_version(line)) > VERSION:
        raise JournalError(
            f"{path} has journal format version {version}, and this hames ({__version__}) "
            f"reads up to version {VERSION}. Upgrade hames to open it."
        )
