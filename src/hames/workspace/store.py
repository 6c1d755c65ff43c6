"""File contents by their digest, and a few named records, in one SQLite file."""

import hashlib
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from hames.config import HamesError, make_private
from hames.workspace.folder import CHUNK, Files, is_file_or_link

if TYPE_CHECKING:
    import sqlite3

VERSION = 1
_DIGEST = 32
_SHARDS = 64
_WAIT = 600


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A file, link or folder. `content` is the digests of its chunks, one after another."""

    mode: int
    content: bytes = b""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def most_bytes(self) -> int:
        """An upper bound on the size. A larger file differs, so it need not be read."""
        return len(self.content) // _DIGEST * CHUNK

    @property
    def is_file(self) -> bool:
        """Whether it is a file or link whose content is known."""
        return is_file_or_link(self.mode)


Entries = dict[str, Entry]
_Row = tuple[bytes, int, bytes]  # an entry as it is stored: path, mode and content


def digest(chunks: Iterable[bytes]) -> bytes:
    return b"".join(hashlib.sha256(chunk).digest() for chunk in chunks)


def raw(path: str) -> bytes:
    """Encode a file name, which need not be UTF-8, for storage."""
    return path.encode("utf-8", "surrogateescape")


def text(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")


@contextmanager
def open_store(path: Path) -> Iterator["Store"]:
    """Open the store for one exclusive transaction. Other sessions wait their turn."""
    import sqlite3

    make_private(path.parent)
    with (
        _explained(path),
        closing(sqlite3.connect(path, timeout=_WAIT, isolation_level=None)) as database,
    ):
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("BEGIN IMMEDIATE")
        if not _version(path, database):
            database.execute("CREATE TABLE chunks (digest BLOB PRIMARY KEY, data BLOB)")
            database.execute("CREATE TABLE records (name TEXT PRIMARY KEY, data BLOB)")
            database.execute(f"PRAGMA user_version = {VERSION}")
        yield Store(database)
        database.execute("COMMIT")


@contextmanager
def read_store(path: Path) -> Iterator["Store"]:
    """Open an existing store to read it. No lock is held between two reads."""
    import sqlite3

    # Not mode=ro, which could not open a store that a crash has left in mid-transaction.
    address = f"{path.absolute().as_uri()}?mode=rw"
    with _explained(path), closing(sqlite3.connect(address, timeout=_WAIT, uri=True)) as database:
        if not _version(path, database):  # its first transaction has not ended
            raise HamesError(f"{path} holds no checkpoint yet.")
        yield Store(database)


def _version(path: Path, database: "sqlite3.Connection") -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise HamesError(f"{path} has format version {version}. Upgrade hames to read it.")
    return version


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    import sqlite3

    try:
        yield
    except (sqlite3.Error, zlib.error, msgspec.DecodeError) as error:
        raise HamesError(
            f"Cannot use {path}: {error}. Check the disk's free space; if the file is damaged, "
            "delete it to start afresh."
        ) from None


def shrink(path: Path) -> None:
    """Return free pages to the file system, unless another session is using the store."""
    import sqlite3

    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=1)) as database:
        database.execute("VACUUM")


class Store:
    def __init__(self, database: "sqlite3.Connection") -> None:
        self._run = database.execute

    def add(self, chunks: Iterable[bytes]) -> bytes:
        content = b""
        for chunk in chunks:
            content += (key := hashlib.sha256(chunk).digest())
            if not self._run("SELECT 1 FROM chunks WHERE digest = ?", (key,)).fetchone():
                self._run("INSERT INTO chunks VALUES (?, ?)", (key, zlib.compress(chunk, 1)))
        return content

    def chunks(self, content: bytes) -> Iterator[bytes]:
        for key in _keys(content):
            row = self._run("SELECT data FROM chunks WHERE digest = ?", (key,)).fetchone()
            yield zlib.decompress(row[0] if row else b"")

    def has(self, content: bytes) -> bool:
        query = "SELECT 1 FROM chunks WHERE digest = ?"
        return all(self._run(query, (key,)).fetchone() for key in _keys(content))

    def used(self) -> int:
        pages, free, size = (
            int(self._run(f"PRAGMA {name}").fetchone()[0])
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    def read(self, content: bytes) -> bytes:
        return b"".join(self.chunks(content))

    def files(self, entries: Mapping[str, Entry | None]) -> Files:
        return {
            path: (entry.mode, self.read(entry.content)) if entry else None
            for path, entry in entries.items()
        }

    def add_entries(self, entries: Mapping[str, Entry]) -> bytes:
        """Store a file list, sharded by folder so that one much like an earlier one adds little."""
        return self.add(msgspec.msgpack.encode(sorted(rows)) for rows in _sharded(entries))

    def replace_entries(
        self, content: bytes, paths: Iterable[str], folders: Iterable[str], new: Entries
    ) -> bytes:
        """Store a list from `add_entries` without `paths` and the entries of `folders`, with `new`.

        Only the shards that differ are read and written.
        """
        gone, emptied = {*map(raw, paths), *map(raw, new)}, {*map(raw, folders)}
        keys, shards = list(_keys(content)), _sharded(new)
        for number in {*map(_shard_of, emptied | {_folder_of(name) for name in gone})}:
            rows = [row for row in self._rows(keys[number]) if row[0] not in gone]
            if emptied:
                rows = [row for row in rows if _folder_of(row[0]) not in emptied]
            keys[number] = self.add([msgspec.msgpack.encode(sorted(rows + shards[number]))])
        return b"".join(keys)

    def entries(self, content: bytes) -> Entries:
        return _entries(self._rows(content))

    def differing(self, old: bytes, new: bytes) -> tuple[Entries, Entries]:
        """Return two results of `add_entries`, without the entries that they share."""
        first, second = {*_keys(old)}, {*_keys(new)}
        before = set(self._rows(b"".join(first - second)))
        after = set(self._rows(b"".join(second - first)))
        return _entries(before - after), _entries(after - before)

    def _rows(self, content: bytes) -> Iterator[_Row]:
        shards = (msgspec.msgpack.decode(shard, type=list[_Row]) for shard in self.chunks(content))
        return chain.from_iterable(shards)

    def get(self, name: str, kind: Any = Any) -> Any:
        row = self._run("SELECT data FROM records WHERE name = ?", (name,)).fetchone()
        return msgspec.msgpack.decode(row[0], type=kind) if row else None

    def set(self, name: str, value: object) -> None:
        self._run("REPLACE INTO records VALUES (?, ?)", (name, msgspec.msgpack.encode(value)))

    def delete(self, name: str) -> None:
        self._run("DELETE FROM records WHERE name = ?", (name,))

    def names(self, prefix: str) -> list[str]:
        """List the record names with this prefix, oldest first."""
        query = "SELECT name FROM records WHERE name GLOB ? ORDER BY rowid"
        return [name for (name,) in self._run(query, (f"{prefix}*",))]

    def keep_only(self, lists: Iterable[bytes], also: Iterable[bytes] = ()) -> None:
        """Drop every chunk that these results of `add_entries`, and of `add`, do not need."""
        shards = {key for content in lists for key in _keys(content)}
        contents = {entry.content for key in shards for entry in self.entries(key).values()}
        needed = shards | {key for content in (*contents, *also) for key in _keys(content)}
        for (key,) in self._run("SELECT digest FROM chunks").fetchall():
            if key not in needed:
                self._run("DELETE FROM chunks WHERE digest = ?", (key,))


def _keys(content: bytes) -> Iterator[bytes]:
    return (content[at : at + _DIGEST] for at in range(0, len(content), _DIGEST))


def _entries(rows: Iterable[_Row]) -> Entries:
    return {text(name): Entry(mode, content) for name, mode, content in rows}


def _sharded(entries: Mapping[str, Entry]) -> list[list[_Row]]:
    shards: list[list[_Row]] = [[] for _ in range(_SHARDS)]
    last = None
    rows = list[_Row]()
    for path, entry in entries.items():
        name = raw(path)
        if (folder := _folder_of(name)) != last:
            last = folder
            rows = shards[_shard_of(folder)]
        rows.append((name, entry.mode, entry.content))
    return shards


def _folder_of(name: bytes) -> bytes:
    return name.rpartition(b"/")[0]


def _shard_of(folder: bytes) -> int:
    return zlib.crc32(folder) % _SHARDS
