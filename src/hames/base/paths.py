"""Path helpers on strings, for what runs in every turn: pathlib's own are ten times slower."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]


def within(path: Path | str, folder: Path | str) -> bool:
    """Whether `path` is `folder` or lies beneath it, by their names alone."""
    return f"{path}/".startswith(f"{folder}".rstrip("/") + "/")


def lineage(path: Path | str) -> list[str]:
    """Return an absolute path and each folder above it, deepest first."""
    names = [name := str(path)]
    while name := name.rpartition("/")[0]:
        names.append(name)
    return [*names, "/"]


def up_to_repository(folder: StrPath) -> list[str]:
    """Return `folder` and those above it in its repository. Outside of one, only `folder`."""
    folders = lineage(os.path.abspath(folder))
    for count, each in enumerate(folders, 1):
        if os.access(f"{each}/.git", os.F_OK):
            return folders[:count]
    return folders[:1]
