"""Path helpers that stay safe when a cell has rearranged links."""

import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from hames.base.paths import within

_MOST_LINKS = 40


def within_any(path: Path | str, folders: Iterable[Path | str]) -> bool:
    """Whether `path` is one of `folders` or lies beneath one."""
    return any(within(path, folder) for folder in folders)


def any_within(paths: Iterable[str], folder: Path | str) -> bool:
    """Whether one of many paths is `folder` or lies beneath it."""
    start = str(folder).rstrip("/") + "/"
    return any(f"{path}/".startswith(start) for path in paths)


def resolve(path: Path | str, distrusted: Sequence[Path] = ()) -> Path | None:
    """Resolve links in `path`. Return None if one of them is in a `distrusted` folder."""
    done = ""
    rest = os.path.abspath(path).split("/")[::-1]
    links = 0
    while rest:
        name = rest.pop()
        if name in ("", ".", ".."):
            done = done.rpartition("/")[0] if name == ".." else done
            continue
        try:
            target = os.readlink(f"{done}/{name}")
        except OSError:
            done = f"{done}/{name}"
            continue
        links += 1
        if links > _MOST_LINKS or within_any(done, distrusted):
            return None
        done = "" if target.startswith("/") else done
        rest += target.split("/")[::-1]
    return Path(done or "/")


@cache
def installation() -> tuple[Path, ...]:
    """Return the folders of the code that the host runs: hames, its packages and its Python."""
    folders = (Path(__file__).parents[1], sys.prefix, sys.base_prefix)
    return tuple(dict.fromkeys(Path(folder).resolve() for folder in folders))


def find_program(name: str, distrusted: Iterable[Path], first: Sequence[str] = ()) -> str | None:
    """Find a program outside `distrusted` folders.

    PATH often starts with the workspace's .venv/bin.
    """
    avoided = [*distrusted]
    for folder in (*first, *os.get_exec_path(), "/usr/bin", "/usr/local/bin"):
        found = os.path.join(folder, name)
        if os.path.isabs(found) and os.path.isfile(found) and os.access(found, os.X_OK):
            real = resolve(found, avoided)
            if real and not within_any(real, avoided):
                return found
    return None
