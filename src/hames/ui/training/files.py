"""Write an export to disk. A target of None is stdout."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from hames.config import UsageError
from hames.ui.training.atif import Trajectories
from hames.ui.training.episodes import Episode


def write_trajectory(episode: Episode, target: Path | None) -> None:
    """Write a trajectory to a file, with its images in a folder beside it, or as a line to a
    stream.
    """
    file = None if target is None or is_stream(target) else target
    whole = Trajectories(episode, f"{file.stem}.images" if file else None)
    data = msgspec.json.encode(whole.of(episode.top))
    if file:
        data = msgspec.json.format(data, indent=1)
        for name, image in whole.images.items():
            make_folder((file.parent / name).parent)
            write(file.parent / name, [image])
    write(target, [data, b"\n"])


def write(target: Path | None, chunks: Iterable[bytes]) -> None:
    """Replace a file atomically, or write directly to a pipe or device."""
    if target is None:
        sys.stdout.buffer.writelines(chunks)
        return
    try:
        if is_stream(target):
            with target.open("wb") as stream:
                stream.writelines(chunks)
        else:
            _replace(target.resolve(), chunks)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Name another path.") from None


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"This export needs a folder, and cannot make {path}: {error.strerror}. "
            "Name another path."
        ) from None
    return path


def is_stream(path: Path) -> bool:
    return os.path.exists(path) and not (path.is_file() or path.is_dir())


def _replace(path: Path, chunks: Iterable[bytes]) -> None:
    draft = path.with_name(f".hames-{os.urandom(4).hex()}")
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.writelines(chunks)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
