"""Append-only JSON Lines files: journals, the harness and lab ledgers, and the prompt history.

A crash can leave a partial last line. Readers skip it, and no writer continues it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from hames.base.files import make_private, opened, write_whole

BOM = b"\xef\xbb\xbf"  # an editor may put this before the first line
DAMAGED = (ValueError, RecursionError)  # what decoding a damaged line raises

_encode_lines = msgspec.json.Encoder().encode_lines


def append(path: Path, *records: object, header: object = None, durable: bool = False) -> int:
    """Append all of `records` or none, and return the file's new size.

    A missing file is created for its owner only, and starts with `header`.
    """
    make_private(path.parent)
    with opened(path, os.O_RDWR | os.O_CREAT | os.O_APPEND) as descriptor:
        size = os.fstat(descriptor).st_size
        data = _encode_lines(records if size or header is None else (header, *records))
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            data = b"\n" + data
        _write_all(descriptor, data, size)
        if durable:
            os.fsync(descriptor)
        return size + len(data)


def append_line(path: Path, line: bytes, size: int) -> None:
    """Append an encoded line. This is the fast path for a file's only writer, which has called
    `repair` and knows the file's `size`. A missing file is an error.
    """
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        _write_all(descriptor, line, size)
    finally:
        os.close(descriptor)


def _write_all(descriptor: int, data: bytes, size: int) -> None:
    """Write `data`. On failure, cut the file back to `size`, unless another process has written."""
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, data[written:])
    except OSError:
        if os.fstat(descriptor).st_size == size + written:
            os.ftruncate(descriptor, size)
        raise


def repair(path: Path) -> bool:
    """Make the file end with a newline. Return True if a partial line was moved to `NAME.torn`."""
    with path.open("r+b") as file:
        end = start = file.seek(0, os.SEEK_END)
        torn = b""
        while start and b"\n" not in torn:
            step = min(start, max(len(torn), 1))
            start = file.seek(start - step)
            torn = file.read(step) + torn
        if not (torn := torn.rpartition(b"\n")[2]):
            return False
        try:
            msgspec.json.decode(torn)
        except DAMAGED:
            write_whole(path.with_suffix(".torn"), torn)
            file.truncate(end - len(torn))
            return True
        file.seek(end)
        file.write(b"\n")  # only the newline was missing
        return False


def read(path: Path, kind: Any) -> Iterator[Any]:
    """Yield the records of type `kind`, skipping damaged lines. A missing file has none."""
    decode = msgspec.json.Decoder(kind).decode
    try:
        with path.open("rb") as file:
            for line in file:
                try:
                    yield decode(line.removeprefix(BOM))
                except DAMAGED:
                    continue
    except FileNotFoundError:
        return


def format_version(first_line: bytes) -> int:
    """Return the line's `version` field, or 0. A line of a newer format might not decode."""
    found = re.search(rb'"version":\s*(\d{1,9})', first_line)
    return int(found[1]) if found else 0
