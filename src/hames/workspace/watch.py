"""Notice, cheaply, that files have changed."""

import hashlib
import stat
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from itertools import islice
from pathlib import Path

from hames.sandbox import find_repository
from hames.workspace.folder import SafeFolder, stamp_of
from hames.workspace.snapshot import CACHES, DEPENDENCIES
from hames.workspace.store import raw

_MOST_FILES = 200_000
_NOISE = CACHES | {".git", ".coverage", ".DS_Store"}


def _filter(root: Path, without: Sequence[Path], names: Set[str] = _NOISE) -> Callable[[str], bool]:
    """Make a test that passes relative paths, except those in `without` or with one of `names`."""
    skipped = {str(path.relative_to(root)) for path in without if path.is_relative_to(root)}
    return lambda path: path.rpartition("/")[2] not in names and path not in skipped


def fingerprint(workspace: Path, without: Sequence[Path] = ()) -> str | None:
    """Hash the state of all files, ignored ones included. Return None if there are too many."""
    root = workspace.resolve()
    rows = []
    walks = [SafeFolder(root).walk(_filter(root, without))]
    try:
        if repository := find_repository(root):
            common = SafeFolder(repository.common_dir)
            walks.append(common.walk(lambda _: True, "refs"))
            walks.append(common.walk(lambda _: True, "reftable"))
            rows += [SafeFolder(repository.git_dir).read("HEAD"), common.read("packed-refs")]
        for walk in walks:
            for path, status in walk:
                if path.rpartition("/")[2] not in _NOISE:
                    # A folder's times move with the noise in it.
                    stamp = status.st_mode if stat.S_ISDIR(status.st_mode) else stamp_of(status)
                    rows.append(raw(f"{path}\0{stamp}"))
                if len(rows) > _MOST_FILES:
                    return None
    except OSError:
        return None
    return hashlib.sha256(b"\0".join(sorted(rows))).hexdigest()


def file_stamps(workspace: Path, without: Sequence[Path] = ()) -> dict[str, object]:
    """By path, a value that changes with the file. Caches and installed packages are left out."""
    root = workspace.resolve()
    counts = _filter(root, without, _NOISE | DEPENDENCIES)
    with suppress(OSError):
        found = islice(SafeFolder(root).walk(counts), _MOST_FILES)
        return {p: stamp_of(s) for p, s in found if counts(p) and not stat.S_ISDIR(s.st_mode)}
    return {}


def changed_since(workspace: Path, time: float, without: Sequence[Path] = ()) -> bool:
    """Whether any file was written since `time`. True if there are too many to tell."""
    root = workspace.resolve()
    counts = _filter(root, without)
    with suppress(OSError):
        for count, (path, status) in enumerate(SafeFolder(root).walk(counts)):
            is_file = counts(path) and not stat.S_ISDIR(status.st_mode)
            if count > _MOST_FILES or (is_file and status.st_ctime > time - 0.02):
                return True
    return False
