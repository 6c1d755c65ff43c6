"""Move files out of the workspace instead of deleting them."""

import errno
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hames.config import HamesError, make_private
from hames.workspace.folder import SafeFolder, ancestors, cause_of, is_file_or_link, join, stamp_of
from hames.workspace.store import digest

# Another file system, or a read-only folder, which cannot be given a new parent.
_NEEDS_COPY = (errno.EXDEV, errno.EACCES)


def move_aside(folder: SafeFolder, paths: Iterable[str], into: Path) -> Path:
    """Move files, links or whole folders into a new subfolder of `into`, and return that.

    They keep their relative paths, and one that does not exist is passed over. On failure, raises
    HamesError with nothing removed.
    """
    kept = into / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    try:
        make_private(into)
        kept.mkdir(mode=0o700)
        move(folder, paths, SafeFolder(kept, force=True))
    except OSError as error:
        _remove_empty_folders(kept)
        raise HamesError(
            f"Cannot move files aside to {kept}: {cause_of(error)}. Nothing was removed. "
            "Check the free space and the permissions of both folders."
        ) from None
    return kept


def move(source: SafeFolder, paths: Iterable[str], target: SafeFolder) -> None:
    """Move all of `paths` to the same places in `target`, or none. Nothing is overwritten."""
    old, new = _Mover(source.root, force=source.force), _Mover(target.root, force=target.force)
    wanted = set(paths)
    renamed: list[str] = []
    copied: list[str] = []
    try:
        for path in sorted(path for path in wanted if wanted.isdisjoint(ancestors(path))):
            if {"", ".", ".."} & set(path.split("/")):
                raise OSError(errno.EINVAL, "the path is not inside the folder", path)
            if old.status(path) is None:
                continue
            if new.status(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
            try:
                old.rename_into(new, path)
                renamed.append(path)
            except OSError as error:
                if error.errno not in _NEEDS_COPY:
                    raise
                copied.append(path)
                old.copy_into(new, path)
        for path in copied:
            old.remove(path, contents=True)
    except BaseException:
        for path in renamed:
            with suppress(OSError):
                new.rename_into(old, path)
        for path in copied:
            with suppress(OSError):  # the copy goes only once the original is whole again
                new.copy_into(old, path)
                new.remove(path, contents=True)
        raise


class _Mover(SafeFolder):
    def rename_into(self, target: "_Mover", path: str) -> None:
        parent, _, name = path.rpartition("/")
        with (
            self._opened(parent) as here,
            target._opened(parent, create=True) as there,
            self._writable(here),
            target._writable(there),
        ):
            os.rename(name, name, src_dir_fd=here, dst_dir_fd=there)

    def copy_into(self, target: "_Mover", top: str) -> None:
        """Copy what `target` lacks of `top`, and check each file's copy."""
        for path, status in self._contents_first(top):
            if stat.S_ISDIR(status.st_mode):
                target.put(path, status.st_mode)
            elif target.status(path) is None:
                self._copy_file(target, path, status)

    def _contents_first(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        if (status := self.status(path)) is None:
            return
        for name in self.list(path) if stat.S_ISDIR(status.st_mode) else ():
            yield from self._contents_first(join(path, name))
        yield path, status

    def _copy_file(self, target: "_Mover", path: str, status: os.stat_result) -> None:
        parent, _, name = path.rpartition("/")
        with target._opened(parent, create=True) as there:
            if not is_file_or_link(status.st_mode):
                os.mknod(name, status.st_mode, status.st_rdev, dir_fd=there)
                return
            target.put(path, status.st_mode, self.chunks(path))
            before = self.status(path)
            same = digest(self.chunks(path)) == digest(target.chunks(path))
            after = self.status(path)
            if not (same and before and after and stamp_of(before) == stamp_of(after)):
                raise OSError(errno.EBUSY, "the file changed while it was copied", path)
            times = status.st_atime_ns, status.st_mtime_ns
            os.utime(name, ns=times, dir_fd=there, follow_symlinks=False)
            if stat.S_ISREG(status.st_mode):
                file = target._open(name, os.O_RDONLY | os.O_NOFOLLOW, there)
                try:
                    os.fsync(file)
                finally:
                    os.close(file)


def _remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)
