"""Notice, cheaply, that files have changed."""

import hashlib
import stat
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from pathlib import Path

from hames.sandbox import find_repository
from hames.workspace.folder import SafeFolder, relative, stamp_of
from hames.workspace.patterns import CACHES
from hames.workspace.store import raw

MOST_FILES = 200_000
NOISE = CACHES | {".git", ".coverage", ".DS_Store"}


def path_filter(
    root: Path, without: Sequence[Path], names: Set[str] = NOISE
) -> Callable[[str], bool]:
    """Make a test that passes relative paths, except those in `without` or with one of `names`."""
    skipped = relative(without, root)
    return lambda path: path.rpartition("/")[2] not in names and path not in skipped


def fingerprint(workspace: Path, without: Sequence[Path] = ()) -> str | None:
    """Hash the state of all files, ignored ones included. Return None if there are too many."""
    root = workspace.resolve()
    rows = []
    walks = [SafeFolder(root).walk(path_filter(root, without))]
    try:
        if repository := find_repository(root):
            common = SafeFolder(repository.common_dir)
            walks.append(common.walk(lambda _: True, "refs"))
            walks.append(common.walk(lambda _: True, "reftable"))
            rows += [SafeFolder(repository.git_dir).read("HEAD"), common.read("packed-refs")]
        for walk in walks:
            for path, status in walk:
                if path.rpartition("/")[2] not in NOISE:
                    # A folder's times move with the noise in it.
                    stamp = status.st_mode if stat.S_ISDIR(status.st_mode) else stamp_of(status)
                    rows.append(raw(f"{path}\0{stamp}"))
                if len(rows) > MOST_FILES:
                    return None
    except OSError:
        return None
    return hashlib.sha256(b"\0".join(sorted(rows))).hexdigest()


def changed_since(workspace: Path, time: float, without: Sequence[Path] = ()) -> bool:
    """Whether any file was written since `time`. True if there are too many to tell."""
    root = workspace.resolve()
    counts = path_filter(root, without)
    with suppress(OSError):
        for count, (path, status) in enumerate(SafeFolder(root).walk(counts)):
            is_file = counts(path) and not stat.S_ISDIR(status.st_mode)
            if count > MOST_FILES or (is_file and status.st_ctime > time - 0.02):
                return True
    return False
