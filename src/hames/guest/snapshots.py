"""Saving the namespace between cells, and bringing it back in a new kernel.

Small variables are saved after a cell's result has gone out, in at most a tenth of the time.
Large ones are saved when the kernel has been idle, only if a cell has named them since, and by
a forked process where that is safe. Files are `<cell>.small` and `<name>.<cell>.large`.
"""

import asyncio
import contextlib
import importlib
import io
import os
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from hames.guest import packages, pickling
from hames.guest.variables import Variables
from hames.wire.messages import Restored
from hames.wire.text import one_line

VERSION = 1
_SMALL = 256_000
_IDLE = 1.0
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class _Manifest(msgspec.Struct):
    version: int
    python: str = ""
    each: dict[str, bytes] = {}
    together: bytes = b""  # the same variables in one pickle, which keeps shared references
    aliases: dict[str, str] = {}  # second names of large variables
    large: dict[str, int] = {}  # with the last cell that may have changed each
    lost: dict[str, str] = {}
    submodules: set[str] = set()
    cwd: bytes = b""
    path: list[tuple[int, bytes]] = []  # what cells added to sys.path, and where


class Snapshots:
    def __init__(self, folder: Path, variables: Variables, limit: int) -> None:
        self._folder, self._variables, self._limit = folder, variables, limit
        self._home = os.getcwd()
        self._given_path = list(sys.path)
        self._cell = self._saved_cell = 0
        self._saved_hash: int | None = None  # many cells change no variable
        self._large: dict[str, tuple[int, int]] = {}  # name: the object's id, and the cell
        self._written: dict[str, int] = {}
        self._ready_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self.writer = 0

    def before_cell(self) -> None:
        if self._timer:
            self._timer.cancel()

    def after_cell(self, cell: int) -> None:
        self._cell = cell
        if (wait := self._ready_at - time.monotonic()) > 0:
            self._later(wait, self._save_small)
        else:
            self._save_small()

    def save_all(self, *, even_if_saved: bool = False) -> None:
        """Save everything before a planned exit, as a large variable may have changed
        indirectly.
        """
        self.before_cell()
        self._wait_for_writer(block=True)
        if self._cell:
            for name, (identity, _) in self._large.items():
                if not isinstance(self._variables.namespace.get(name), str | bytes):
                    self._large[name] = (identity, self._cell)
            if even_if_saved or self._large or self._saved_cell != self._cell:
                self._save_small()
            self._write_large(self._unwritten())

    def _later(self, delay: float, action: Any) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay, action)

    def _save_small(self) -> None:
        began = time.monotonic()
        manifest = _Manifest(VERSION, _PYTHON)
        manifest.submodules = self._variables.submodules
        with contextlib.suppress(OSError):
            manifest.cwd = b"" if os.getcwd() == self._home else os.getcwdb()
        manifest.path = [
            (index, os.fsencode(entry))
            for index, entry in enumerate(sys.path)
            if entry not in self._given_path
            and isinstance(entry, str)
            and not packages.is_in_store(entry)
        ]
        known = self._large
        self._large = {}
        own = self._variables.own()
        first_names = dict[int, str]()
        for name, value in own.items():
            identity, cell = known.get(name, (0, 0))
            used = self._variables.used.get(name, 0)
            if first := first_names.get(id(value)):
                manifest.aliases[name] = first
                self._large[first] = (id(value), max(used, self._large[first][1]))
                continue
            try:
                if identity == id(value) and used <= cell:
                    raise pickling.TooLarge
                manifest.each[name] = pickling.dumps(value, min(_SMALL, self._limit))
            except pickling.TooLarge:
                first_names[id(value)] = name
                unchanged = identity == id(value) and isinstance(value, str | bytes)
                changed = max(used, cell) if identity == id(value) else self._cell
                self._large[name] = (id(value), cell if unchanged else changed)
            except Exception as error:
                manifest.lost[name] = one_line(str(error) or type(error).__name__)
        manifest.large = {name: cell for name, (_, cell) in self._large.items()}
        with contextlib.suppress(Exception):
            manifest.together = pickling.dumps({name: own[name] for name in manifest.each})
        with contextlib.suppress(OSError):  # a full disk: the last snapshot is kept
            self._write_manifest(manifest)
        cost = time.monotonic() - began
        self._ready_at = time.monotonic() + 9 * cost if cost > 0.002 else 0.0
        if self._unwritten():
            self._later(_IDLE, self._save_large)

    def _write_manifest(self, manifest: _Manifest) -> None:
        # A new name each time: renaming over a file makes ext4 flush it.
        old, new = (f"{self._folder}/{cell}.small" for cell in (self._saved_cell, self._cell))
        data = msgspec.msgpack.encode(manifest)
        if hash(data) == self._saved_hash and os.path.exists(old):
            os.replace(old, new)
        else:
            (draft := self._folder / ".draft").write_bytes(data)
            draft.replace(new)
            if old != new:
                Path(old).unlink(missing_ok=True)
        self._saved_cell, self._saved_hash = self._cell, hash(data)
        for name in set(self._written) - set(self._large):
            del self._written[name]
            for _, path in self._versions(name):
                path.unlink()

    def _unwritten(self) -> dict[str, int]:
        return {name: at for name, (_, at) in self._large.items() if self._written.get(name) != at}

    def _save_large(self) -> None:
        if not self._wait_for_writer(block=False):
            self._later(_IDLE, self._save_large)
            return
        todo = self._unwritten()
        if sys.platform != "linux":
            self._write_large(todo)
        elif pid := os.fork():
            self.writer = pid
            self._written |= todo
            self._later(_IDLE, lambda: self._wait_for_writer(block=False))
        else:
            try:
                os.nice(10)
                self._write_large(todo)
            finally:
                os._exit(0)

    def _wait_for_writer(self, block: bool) -> bool:
        if self.writer:
            with contextlib.suppress(ChildProcessError):
                pid, status = os.waitpid(self.writer, 0 if block else os.WNOHANG)
                if not pid:
                    return False
                if status:  # killed, as by an interrupt
                    self._written = dict.fromkeys(self._written, -1)
            self.writer = 0
        return True

    def _write_large(self, todo: dict[str, int]) -> None:
        for name, cell in todo.items():
            self._written[name] = cell
            with contextlib.suppress(Exception):  # `restore` reports what is missing
                path = self._folder / f"{name}.{cell}.large"
                pickling.save(self._variables.namespace[name], path, self._limit)
                for _, older in self._versions(name)[:-1]:
                    older.unlink()

    def _versions(self, name: str) -> list[tuple[int, Path]]:
        paths = self._folder.glob(f"{name}.*.large")
        return sorted((int(path.name.split(".")[1]), path) for path in paths)

    def saved_cells(self) -> list[int]:
        self._folder.mkdir(exist_ok=True)
        return [int(name[:-6]) for name in os.listdir(self._folder) if name.endswith(".small")]

    def restore(self) -> Restored:
        if not (cells := self.saved_cells()):
            return Restored()
        self._saved_cell = max(cells)
        try:
            data = (self._folder / f"{self._saved_cell}.small").read_bytes()
            manifest = msgspec.msgpack.decode(data, type=_Manifest)
        except (OSError, msgspec.DecodeError):
            return Restored(lost={"all variables": "the snapshot is damaged"})
        if manifest.version > VERSION:
            why = f"the snapshot has format version {manifest.version}, from a newer hames"
            return Restored(lost={"all variables": why})
        report = Restored(self._saved_cell, lost=manifest.lost)
        with contextlib.suppress(OSError):
            os.chdir(manifest.cwd)
            report.cwd = manifest.cwd.decode(errors="replace")
        for index, entry in manifest.path:
            sys.path.insert(index, os.fsdecode(entry))
        for name in sorted(manifest.submodules):
            with contextlib.suppress(Exception, SystemExit), pickling.no_side_effects():
                importlib.import_module(name)
                self._variables.submodules.add(name)
        found = self._load_small(manifest, report) | self._load_large(manifest, report)
        for alias, name in manifest.aliases.items():
            if name in found:
                found[alias] = found[name]
            else:
                report.lost[alias] = report.lost[name]
        self._variables.namespace.update(found)
        report.names = list(found)
        return report

    def _load_small(self, manifest: _Manifest, report: Restored) -> dict[str, Any]:
        with contextlib.suppress(Exception, SystemExit):
            return dict(_load(io.BytesIO(manifest.together), manifest))
        found = {}
        for name, data in manifest.each.items():
            try:
                found[name] = _load(io.BytesIO(data), manifest)
            except (Exception, SystemExit) as error:
                report.lost[name] = one_line(str(error) or type(error).__name__)
        return found

    def _load_large(self, manifest: _Manifest, report: Restored) -> dict[str, Any]:
        found = {}
        for name, wanted in manifest.large.items():
            if not (versions := self._versions(name)):
                report.lost[name] = "large, and not saved: too recent, or over snapshot_limit"
                continue
            cell, path = versions[-1]
            try:
                with path.open("rb") as file:
                    found[name] = _load(file, manifest)
            except (Exception, SystemExit) as error:
                report.lost[name] = one_line(str(error) or type(error).__name__)
                continue
            self._large[name] = (id(found[name]), cell)
            self._written[name] = cell
            if cell < wanted:
                report.stale[name] = cell
        return found


def _load(file: Any, manifest: _Manifest) -> Any:
    if manifest.python != _PYTHON:  # bytecode of another version can crash the interpreter
        if b"CodeType" in (data := file.read()):
            raise ValueError(f"it holds code from Python {manifest.python}")
        file = io.BytesIO(data)
    return pickling.load(file)
