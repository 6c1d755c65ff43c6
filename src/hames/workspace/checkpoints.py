"""Checkpoints of a workspace, kept under hames's home and apart from the user's git state."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from hames.config import HamesError, Home, Settings
from hames.wire.text import size
from hames.workspace import records
from hames.workspace.folder import MANY_FILES, Files, SafeFolder, covers, explained, relative
from hames.workspace.ignores import GitConfig
from hames.workspace.records import CHECKPOINT, Reach, Record
from hames.workspace.snapshot import Bounds, Skipped, Snapshot, Survey, read_files, survey
from hames.workspace.store import Entries, Entry, Store, open_store, read_store, shrink

if TYPE_CHECKING:
    from hames.workspace.planning import Past, Plan

_MOST_BYTES = 1_000_000_000


class NoCheckpoint(HamesError):
    """The store does not have the checkpoint that was asked for."""


class Checkpoints:
    """One workspace's checkpoints. Sessions that share the workspace take turns at its store."""

    def __init__(
        self,
        home: Home,
        workspace: Path,
        settings: Settings,
        hidden: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = SafeFolder(root := workspace.resolve())
        self.bounds = Bounds(settings.checkpoint_files, _MOST_BYTES, settings.checkpoint_file_size)
        self.space = settings.checkpoint_space
        self.git_config = GitConfig(env)
        name = hashlib.sha256(bytes(root)).hexdigest()[:24]
        self._path = home.data / "checkpoints" / f"{name}.db"
        self._kept = home.data / "kept"
        self._hidden = relative([home.config, home.data, *hidden], root)

    @contextmanager
    def opened(self, verb: str) -> Iterator[Store]:
        with explained(f"{verb} {self.folder.root}"), open_store(self._path) as store:
            yield store

    @contextmanager
    def reading(self) -> Iterator[Store]:
        with explained(f"read {self._path}"), read_store(self._path) as store:
            yield store

    @property
    def exists(self) -> bool:
        """Whether anything was ever stored for this workspace."""
        return self._path.exists()

    def survey_if_few(self) -> Survey | None:
        """Return the survey, unless the workspace has many files."""
        bounds = msgspec.structs.replace(self.bounds, files=min(self.bounds.files, MANY_FILES))
        try:
            return survey(self.folder, bounds, self._hidden, (), self.git_config)
        except Skipped:
            return None

    def survey(self, **options: Any) -> Survey:
        try:
            return survey(self.folder, self.bounds, self._hidden, (), self.git_config, **options)
        except Skipped as reason:
            raise Skipped(
                f"No checkpoint: {reason}, so `hames rewind` cannot restore them. List bulky "
                "folders in .gitignore, or work in a smaller folder. The limit on the number of "
                "files is the setting checkpoint_files."
            ) from None

    def save(self, store: Store, record: Record, label: str, started: int) -> str:
        """Make `record` a checkpoint. Raises Skipped if it does not fit even on its own."""
        id = os.urandom(6).hex()
        number = records.next_number(store)
        named = msgspec.structs.replace(
            record, label=label.encode(errors="replace"), number=number, time=started / 1e9
        )
        store.set(CHECKPOINT + id, named)
        if not records.make_room(store, self.space):
            raise Skipped(
                f"No checkpoint: the files of {self.folder.root} need {size(store.used())}, and "
                f"checkpoint_space is {size(self.space)}, so `hames rewind` cannot restore them. "
                "Raise that setting, or list bulky folders in .gitignore."
            )
        return id

    def keep_contents(
        self, store: Store, files: Iterable[tuple[str, Entry | None]], room: int
    ) -> None:
        """Store up to `room` bytes of these files, so that a diff can show them once they are gone.

        They take no more than half of the store's space, which is first of all for checkpoints.
        """
        room = min(room, self.space // 2 - store.used())
        for path, entry in files:
            if room <= 0:
                return
            if entry and entry.is_file and not store.has(entry.content):
                with suppress(OSError):
                    if (status := self.folder.status(path)) and status.st_size <= room:
                        room -= status.st_size
                        store.add(self.folder.chunks(path))

    def give_back_space(self) -> None:
        """Shrink the store's file, which keeps its size when old checkpoints are dropped."""
        with explained(f"read {self._path}"):
            if self._path.stat().st_size > self.space:
                shrink(self._path)

    def forget(self, ids: Collection[str]) -> None:
        """Drop these checkpoints, and give back the space that only they need."""
        if ids and self._path.exists():
            with self.opened("forget checkpoints of") as store:
                records.drop(store, [CHECKPOINT + id for id in ids if id.isascii()])
            shrink(self._path)

    def diff(self, id: str, *, stat: bool = False) -> str:
        """Return the diff from checkpoint `id` to the current files."""
        from hames.workspace.diff import render

        with self.opened("compare") as store:
            old = self._load(store, id)[1]
            new = self._present(store)
            # Of a file that one side left out, nothing is known.
            before = {p: e for p, e in old.entries.items() if not covers(new.left_out, p)}
            after = {p: e for p, e in new.entries.items() if not covers(old.left_out, p)}
            contents = _Contents(store, self.folder, after)
            return render(contents, before, after, summary=stat)

    def originals(self, id: str) -> Files:
        """Return each changed file's mode and content at checkpoint `id`, or None for a new file.

        Files that either side left out are not listed.
        """
        from hames.workspace.diff import changed_files, file_at

        with self.opened("compare") as store:
            old = self._load(store, id)[1]
            new = self._present(store)
            unknown = old.left_out | new.left_out
            entries = {
                path: file_at(old.entries, path)
                for path in changed_files(old.entries, new.entries)
                if not covers(unknown, path)
            }
            return store.files(entries)

    def preview(self, id: str, past: Past, reach: Reach) -> tuple[Plan, str]:
        """Return a rewind's plan, and a patch of the changes that it would undo."""
        from hames.workspace.diff import render

        with self.opened("compare") as store:
            plan = self._plan(store, id, past, reach)
            whole = plan.whole
            sides = [
                (path, now, goal)
                for path, (now, goal) in plan.changes.items()
                if all(not each or each.is_file or each.is_folder for each in (now, goal))
                and not covers(whole, path)
            ]
            before = {path: goal for path, _, goal in sides if goal}
            after = {path: now for path, now, _ in sides if now}
            return plan, render(_Contents(store, self.folder, after), before, after)

    def plan(self, id: str, past: Past, reach: Reach) -> Plan:
        with self.opened("compare") as store:
            return self._plan(store, id, past, reach)

    def rewind(self, id: str, past: Past, reach: Reach) -> tuple[Plan, Path | None]:
        """Undo a session's changes since checkpoint `id`, unless the plan has a refusal.

        Returns the plan, and the folder in which all that was replaced or removed is kept.
        """
        from hames.workspace.restoring import apply_plan

        with self.opened("restore") as store:
            plan = self._plan(store, id, past, reach)
            if plan.refusal:
                return plan, None
            return plan, apply_plan(plan, store, self.folder.root, self._kept / past.session)

    def _plan(self, store: Store, id: str, past: Past, reach: Reach) -> Plan:
        from hames.workspace.planning import Planner

        record, then = self._load(store, id)
        steps = [step for _, step in records.steps(store, record.number)]
        planner = Planner(self.folder, store, record, then, steps, past, reach)
        now = self._present(store, planner.paths)
        return planner.plan(now, self._hidden, self.bounds.file_size)

    def _present(self, store: Store, only: Container[str] | None = None) -> Snapshot:
        """Read the files without storing them. With `only`, the workspace may be of any size."""
        self.git_config.forget()
        started = time.time_ns()
        if only is None:
            listed = self.survey()
        else:
            bounds = Bounds(file_size=self.bounds.file_size)
            listed = survey(self.folder, bounds, self._hidden, (), self.git_config)
        return read_files(self.folder, store, listed, started, storing=False, only=only)

    def _load(self, store: Store, id: str) -> tuple[Record, Snapshot]:
        if (record := records.load(store, CHECKPOINT + id)) is None:
            raise NoCheckpoint(
                f"{self.folder.root} has no checkpoint {id!r}. The newest {records.KEPT:,} are "
                "kept, as far as they fit in checkpoint_space."
            )
        return record, record.snapshot(store.entries(record.entries))


class _Contents:
    """Reads contents from the store, or from the current files if the store lacks them."""

    def __init__(self, store: Store, folder: SafeFolder, present: Entries) -> None:
        self._store, self._folder = store, folder
        self._paths = {entry.content: path for path, entry in present.items()}

    def chunks(self, content: bytes) -> Iterator[bytes]:
        if content in self._paths and not self._store.has(content):
            return self._folder.chunks(self._paths[content])
        return self._store.chunks(content)
