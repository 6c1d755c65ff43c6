"""Pickling a kernel's own variables, so that they come back as part of a live namespace."""

import contextlib
import dataclasses
import functools
import io
import linecache
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import IO, Any

import cloudpickle

from hames.base.paths import within

_COPIED = ("__defaults__", "__kwdefaults__", "__dict__", "__qualname__", "__name__", "__doc__")


class TooLarge(Exception):
    pass


class Portable(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle, with fixes for objects that cells commonly define."""

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if isinstance(obj, type) and "__msgspec_cache__" in vars(obj):  # left by `returns=`
            delattr(obj, "__msgspec_cache__")
        elif name := _SENTINELS.get(id(obj)):  # a copy would break the dataclass that holds it
            return getattr, (dataclasses, name)
        elif kind is _CACHED and obj.__module__ == "__main__":
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        elif kind in _LOCKS:
            return _LOCKS[kind], ()
        return super().reducer_override(obj)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _lock() -> object:
    return threading.Lock()


_CACHED = type(functools.cache(len))
_LOCKS = {type(threading.Lock()): _lock, type(threading.RLock()): threading.RLock}
_SENTINELS = {
    id(getattr(dataclasses, name)): name for name in ("MISSING", "KW_ONLY", "_HAS_DEFAULT_FACTORY")
}


class _Pickler(Portable):
    def reducer_override(self, obj: Any) -> Any:
        # cloudpickle gives a function a private copy of its globals. A cell's function must go
        # on seeing the namespace itself.
        if type(obj) is FunctionType and obj.__globals__ is vars(sys.modules["__main__"]):
            state = {name: getattr(obj, name) for name in (*_COPIED, "__annotations__")}
            source = linecache.cache.get(obj.__code__.co_filename)
            cells = obj.__closure__ or ()
            return _function, (obj.__code__, len(cells)), (state, cells, source), None, None, _fill
        if type(obj) is CodeType:  # cloudpickle drops the cell's name, by which its source is found
            make, parts = self.dispatch_table[CodeType](obj)
            return make, tuple(obj.co_filename if p == "<dynamic-code>" else p for p in parts)
        if isinstance(obj, io.IOBase) and not isinstance(obj, io.StringIO | io.BytesIO):
            raise TypeError("a file object cannot be saved")
        return super().reducer_override(obj)


def _function(code: CodeType, cells: int) -> FunctionType:
    closure = tuple(CellType() for _ in range(cells))
    return FunctionType(code, vars(sys.modules["__main__"]), None, None, closure)


def _fill(function: FunctionType, saved: tuple[dict[str, Any], tuple[CellType, ...], Any]) -> None:
    state, cells, source = saved
    for name, value in state.items():
        setattr(function, name, value)
    for cell, old in zip(function.__closure__ or (), cells, strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            cell.cell_contents = old.cell_contents
    if source:
        linecache.cache[function.__code__.co_filename] = source


class _Capped:
    def __init__(self, file: IO[bytes], limit: float) -> None:
        self.file, self.room = file, limit

    def write(self, data: bytes) -> int:
        self.room -= memoryview(data).nbytes
        if self.room < 0:
            raise TooLarge
        return self.file.write(data)


def dumps(value: Any, limit: float = float("inf")) -> bytes:
    if isinstance(value, str | bytes | bytearray) and len(value) > limit:
        raise TooLarge
    buffer = io.BytesIO()
    _Pickler(_Capped(buffer, limit)).dump(value)
    return buffer.getvalue()


def save(value: Any, path: Path, limit: float = float("inf"), *, verify: bool = False) -> None:
    """Pickle `value` to `path` atomically. `verify` first checks that it can be read back."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("w+b") as file:
            _Pickler(_Capped(file, limit)).dump(value)
            if verify:
                file.seek(0)
                load(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(file: IO[bytes]) -> Any:
    with no_side_effects():
        return pickle.load(file)


_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CHANGES = {"os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate", "os.link"}
_CHANGES |= {"os.symlink", "os.chmod", "os.chown", "os.utime", "shutil.rmtree", "sqlite3.connect"}
_STARTS = {"os.system", "subprocess.Popen", "os.exec", "os.posix_spawn", "os.fork"}
_loading: list[bool] = []
_hooked: list[bool] = []


@contextlib.contextmanager
def no_side_effects() -> Iterator[None]:
    """Forbid changes to the user's files while unpickling runs constructors and imports."""
    if not _hooked:  # an audit hook cannot be removed, so it is added once, on first use
        _hooked.append(True)
        sys.addaudithook(_audit)
    _loading.append(True)
    try:
        yield
    finally:
        _loading.pop()


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if not _loading:
        return
    if event in _STARTS:
        raise PermissionError("restoring it would start a process")
    if event in _CHANGES or (event == "open" and args[2] & _WRITING):
        if isinstance(args[0], int):
            return
        path = os.path.abspath(os.fsdecode(args[0]))
        # Libraries make caches as they are imported.
        caches = [os.environ.get(name) for name in ("TMPDIR", "XDG_CACHE_HOME", "MPLCONFIGDIR")]
        caches += [os.devnull, os.path.expanduser("~/.cache"), os.path.expanduser("~/.config")]
        if not any(cache and within(path, cache) for cache in caches):
            raise PermissionError(f"restoring it would change {path}")
