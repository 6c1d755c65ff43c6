"""Checkpoints of a workspace, kept under hames's home and apart from the user's git state."""

import hashlib
import os
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from hames.config import HamesError, Home, Settings
from hames.workspace.diff import changed_files, file_at, render
from hames.workspace.folder import SafeFolder, ancestors, explained, join, relative
from hames.workspace.snapshot import Bounds, Skipped, Snapshot, take_snapshot
from hames.workspace.store import Entry, Store, digest, open_store, raw, shrink, text

_MOST_BYTES = 1_000_000_000
_KEPT = 1000  # checkpoints of one workspace; older ones go, a hundred at a time
_PREFIX = "checkpoint/"


class _Record(msgspec.Struct):
    label: bytes
    entries: bytes
    left_out: list[bytes]


class Checkpoints:
    """Sessions that share a workspace share its store, and take turns at it."""

    def __init__(
        self, home: Home, workspace: Path, settings: Settings, hidden: Sequence[Path] = ()
    ) -> None:
        self._root = workspace.resolve()
        name = hashlib.sha256(bytes(self._root)).hexdigest()[:24]
        self._path = home.data / "checkpoints" / f"{name}.db"
        self._hidden = relative([home.config, home.data, *hidden], self._root)
        self._bounds = Bounds(settings.checkpoint_files, _MOST_BYTES, settings.checkpoint_file_size)

    def take(self, label: str, also: Collection[str] = ()) -> str:
        """The new checkpoint's id. `also` names files to hold though they may be ignored.

        Raises Skipped for a huge folder.
        """
        with explained(f"checkpoint {self._root}"), open_store(self._path) as store:
            present, id = self._present(store, also), os.urandom(6).hex()
            left_out = [raw(path) for path in present.left_out]
            entries = store.add_entries(present.entries)
            store.set(_PREFIX + id, _Record(label.encode(errors="replace"), entries, left_out))
            if len(names := store.names(_PREFIX)) >= _KEPT + 100:
                _drop(store, names[:-_KEPT])
            return id

    def forget(self, ids: Collection[str]) -> None:
        """Drop these checkpoints, and give back the space that only they need."""
        if ids and self._path.exists():
            with explained(f"forget checkpoints of {self._root}"):
                with open_store(self._path) as store:
                    _drop(store, [_PREFIX + id for id in ids if id.isascii()])
                shrink(self._path)

    def diff(self, id: str, other: str | None = None, *, stat: bool = False) -> str:
        """What changed from checkpoint `id` to `other`, or to the present files."""
        with explained(f"compare {self._root}"), open_store(self._path) as store:
            old = self._load(store, id)
            new = self._present(store) if other is None else self._load(store, other)
            # Of a file that one side left out, nothing is known.
            before = {p: e for p, e in old.entries.items() if not _covers(new.left_out, p)}
            after = {p: e for p, e in new.entries.items() if not _covers(old.left_out, p)}
            return render(store, before, after, summary=stat)

    def originals(
        self, id: str, paths: Collection[str] | None = None
    ) -> dict[str, tuple[int, bytes] | None]:
        """Mode and content at checkpoint `id` of each file that differs now; None if it is new.

        Files that either side left out are not listed.
        """
        with explained(f"compare {self._root}"), open_store(self._path) as store:
            old, new = self._load(store, id), self._present(store)
            unknown = old.left_out | new.left_out
            entries = {
                path: file_at(old.entries, path)
                for path in changed_files(old.entries, new.entries)
                if (paths is None or path in paths) and not _covers(unknown, path)
            }
            return {
                path: (entry.mode, store.read(entry.content)) if entry else None
                for path, entry in entries.items()
            }

    def restore(self, id: str) -> list[str]:
        """Put the files back, and return the paths that changed.

        What checkpoints leave out, then or now, is not deleted. Where such a file is in the
        way, it is renamed to NAME.before-rewind.
        """
        folder = SafeFolder(self._root, force=True)
        with explained(f"restore {self._root}"), open_store(self._path) as store:
            target, present = self._load(store, id), self._present(store)
            wanted = {p: e for p, e in target.entries.items() if not _covers(self._hidden, p)}
            changed = []
            for path in sorted(present.entries, reverse=True):
                entry, goal = present.entries[path], wanted.get(path)
                stays = (
                    goal.is_folder == entry.is_folder if goal else _covers(target.left_out, path)
                )
                if not stays and folder.remove(path) and not entry.is_folder:
                    changed.append(path)
            for path, goal in sorted(wanted.items()):
                saved = present.entries.get(path)
                if saved == goal:
                    continue
                if not (saved and saved.is_folder == goal.is_folder):
                    if self._matches(folder, path, goal):
                        continue
                    changed += self._set_aside(folder, path, goal)
                folder.put(path, goal.mode, store.chunks(goal.content))
                if not goal.is_folder:
                    changed.append(path)
            return sorted(set(changed))

    def _present(self, store: Store, also: Collection[str] = ()) -> Snapshot:
        try:
            return take_snapshot(SafeFolder(self._root), store, self._bounds, self._hidden, also)
        except Skipped as reason:
            raise Skipped(
                f"No checkpoint: {reason}, so `hames rewind` cannot restore them. List bulky "
                "folders in .gitignore, or work in a smaller folder. The limit on the number of "
                "files is the setting checkpoint_files."
            ) from None

    def _load(self, store: Store, id: str) -> Snapshot:
        record = store.get(_PREFIX + id, _Record) if id.isascii() else None
        if record is None:
            raise HamesError(
                f"{self._root} has no checkpoint {id!r}. The newest {_KEPT:,} are kept; "
                "`hames rewind` lists them."
            )
        return Snapshot(store.entries(record.entries), set(map(text, record.left_out)))

    def _matches(self, folder: SafeFolder, path: str, goal: Entry) -> bool:
        status = folder.status(path)
        if status is None or status.st_mode != goal.mode:
            return False
        if goal.is_folder:
            return True
        return status.st_size <= goal.most_bytes and digest(folder.chunks(path)) == goal.content

    def _set_aside(self, folder: SafeFolder, path: str, goal: Entry) -> list[str]:
        status = folder.status(path)
        if status is None or (goal.is_folder and stat.S_ISDIR(status.st_mode)):
            return []
        parent, _, name = path.rpartition("/")
        aside, count = f"{name}.before-rewind", 1
        while folder.status(join(parent, aside)):
            count += 1
            aside = f"{name}.before-rewind-{count}"
        folder.rename(path, aside)
        return [join(parent, aside)]


def _drop(store: Store, names: list[str]) -> None:
    for name in (*names, "stamps"):  # a stamp vouches that a file's content is stored
        store.delete(name)
    store.keep_only(store.get(name, _Record).entries for name in store.names(_PREFIX))


def _covers(paths: set[str], path: str) -> bool:
    return bool(paths) and (path in paths or not paths.isdisjoint(ancestors(path)))
