"""Access the files beneath one folder without following any link.

Paths are relative, with "/" between names. A file is never written in place, so a hard link
carries no write outside either.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hames.config import HamesError

CHUNK = 1 << 22
MANY_FILES = 5000  # a workspace with more is followed by notices, where the system gives them
_DEEPEST = 200
_BACKDATED_TIME = 400_000_000  # after 1980, the earliest time that a zip archive can hold
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

Listing = dict[str, os.stat_result]
Files = dict[str, tuple[int, bytes] | None]  # mode and content; None for no file


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders above `path`, nearest first, without the top."""
    while path := path.rpartition("/")[0]:
        yield path


def covers(paths: set[str], path: str) -> bool:
    """Whether `path` is one of `paths`, or lies beneath one."""
    return bool(paths) and (path in paths or not paths.isdisjoint(ancestors(path)))


def folders_of(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found


def is_file_or_link(mode: int) -> bool:
    return stat.S_ISREG(mode) or stat.S_ISLNK(mode)


def stamp_of(status: os.stat_result) -> int:
    """Identify one state of one file. A process can set a file's mtime, but not its ctime."""
    # The slice is mode, inode, device, links, owner, group and size.
    return hash((status[:7], status.st_ctime_ns, status.st_mtime_ns))


def ctime_of(path: str) -> int | None:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return None


def relative(paths: Iterable[Path], root: Path) -> set[str]:
    """Return those of `paths` that lie beneath `root`, relative to it."""
    top = f"{root}".rstrip("/") + "/"
    return {name.removeprefix(top) for name in map(str, paths) if name.startswith(top)}


def cause_of(error: OSError) -> str:
    where = f" ({error.filename})" if isinstance(error.filename, str) else ""
    return f"{error.strerror or error}{where}"


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HamesError(f"Cannot {action}: {cause_of(error)}.") from None


class SafeFolder:
    """File operations that follow no link. With `force`, missing owner permissions are added.

    `draft` is the name that a file has while it is written, in place of a random one. No other
    writer may use that name at the same time.
    """

    def __init__(self, root: Path, *, force: bool = False, draft: str = "") -> None:
        self.root, self.force, self._draft = root, force, draft

    @contextmanager
    def _opened(self, path: str, *, create: bool = False) -> Iterator[int]:
        names = path.split("/") if path else []
        if len(names) > _DEEPEST:
            raise OSError(errno.ENAMETOOLONG, f"folders are nested over {_DEEPEST} deep", names[0])
        folder = self._open(str(self.root), _FOLDER, None)
        try:
            for name in names:
                if name == "..":
                    raise OSError(errno.EINVAL, "the path leaves the workspace", path)
                try:
                    inner = self._open(name, _FOLDER, folder)
                except FileNotFoundError:
                    if not create:
                        raise
                    with suppress(FileExistsError), self._writable(folder):
                        os.mkdir(name, dir_fd=folder)
                    inner = self._open(name, _FOLDER, folder)
                os.close(folder)
                folder = inner
            yield folder
        finally:
            os.close(folder)

    def _open(self, name: str, flags: int, folder: int | None) -> int:
        try:
            opened = os.open(name, flags, dir_fd=folder)
        except PermissionError:
            if not self.force:
                raise
            mode = os.lstat(name, dir_fd=folder).st_mode
            needed = 0o500 if stat.S_ISDIR(mode) else 0o400
            os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=folder, follow_symlinks=False)
            return os.open(name, flags, dir_fd=folder)
        if self.force and flags == _FOLDER and not (mode := os.fstat(opened).st_mode) & 0o100:
            with suppress(PermissionError):
                os.fchmod(opened, stat.S_IMODE(mode) | 0o100)
        return opened

    @contextmanager
    def _writable(self, folder: int) -> Iterator[None]:
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        if locked := self.force and not mode & 0o200:
            os.fchmod(folder, mode | 0o200)
        try:
            yield
        finally:
            if locked:
                os.fchmod(folder, mode)

    def list(self, path: str = "") -> Listing:
        """Return a folder's entries with their status. A missing folder is empty."""
        found: Listing = {}
        try:
            with self._opened(path) as folder:
                for name in os.listdir(folder):
                    try:  # noqa: SIM105  (once a file: suppress would double the cost)
                        found[name] = os.lstat(name, dir_fd=folder)
                    except FileNotFoundError:
                        pass
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
        return found

    def walk(
        self, enter: Callable[[str], bool], top: str = ""
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Yield every entry of `top`, and of the readable folders that `enter` accepts."""
        pending = [top]
        while pending:
            folder = pending.pop()
            with suppress(PermissionError):
                for name, status in self.list(folder).items():
                    yield (path := join(folder, name)), status
                    if stat.S_ISDIR(status.st_mode) and enter(path):
                        pending.append(path)

    def status(self, path: str) -> os.stat_result | None:
        parent, _, name = path.rpartition("/")
        try:
            with self._opened(parent) as folder:
                return os.lstat(name, dir_fd=folder)
        except OSError as error:
            if error.errno not in (*_ABSENT, errno.ENAMETOOLONG):
                raise
            return None

    def chunks(self, path: str) -> Iterator[bytes]:
        """Yield a file's bytes, or a link's target."""
        parent, _, name = path.rpartition("/")
        with self._opened(parent) as folder:
            try:
                file = self._open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, folder)
            except OSError as error:
                if error.errno != errno.ELOOP:
                    raise
                yield os.readlink(os.fsencode(name), dir_fd=folder)
                return
        try:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise FileNotFoundError(errno.ENOENT, "not a file", path)
            left = status.st_size  # a file that keeps growing still ends
            while left > 0 and (chunk := os.read(file, min(left, CHUNK))):
                left -= len(chunk)
                yield chunk
        finally:
            os.close(file)

    def read(self, path: str, limit: int = CHUNK) -> bytes:
        """Read a regular file.

        Return b"" if it is missing, unreadable, of another kind or too large.
        """
        with suppress(OSError):
            status = self.status(path)
            if status and stat.S_ISREG(status.st_mode) and status.st_size <= limit:
                return b"".join(self.chunks(path))
        return b""

    def put(self, path: str, mode: int, chunks: Iterable[bytes] = ()) -> None:
        """Make `path` a file, link or folder, as `mode` says. A file or link replaces another."""
        if stat.S_ISDIR(mode):
            with self._opened(path, create=True) as folder:
                if os.fstat(folder).st_mode != mode:
                    os.fchmod(folder, stat.S_IMODE(mode))
            return
        parent, _, name = path.rpartition("/")
        draft = self._draft or f".hames-{os.urandom(6).hex()}"
        with self._opened(parent, create=True) as folder, self._writable(folder):
            try:
                if stat.S_ISLNK(mode):
                    os.symlink(b"".join(chunks), draft, dir_fd=folder)
                else:
                    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                    with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                        file.writelines(chunks)
                        file.flush()
                        _inherit_owner(file.fileno(), folder)
                        os.fchmod(file.fileno(), stat.S_IMODE(mode))
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=folder)
                raise

    def remove_drafts(self, paths: Iterable[str]) -> None:
        """Remove what a killed writer with the same `draft` has left beside these paths."""
        for parent in {path.rpartition("/")[0] for path in paths} if self._draft else ():
            with suppress(OSError):
                self.remove(join(parent, self._draft))

    def backdate(self, path: str) -> None:
        parent, _, name = path.rpartition("/")
        with self._opened(parent) as folder:
            os.utime(name, (_BACKDATED_TIME, _BACKDATED_TIME), dir_fd=folder, follow_symlinks=False)

    def remove(self, path: str, *, contents: bool = False) -> bool:
        """Remove a path, and return whether it is gone. A folder with files needs `contents`."""
        if (status := self.status(path)) is None:
            return True
        is_folder = stat.S_ISDIR(status.st_mode)
        for name in self.list(path) if is_folder else ():
            if not contents:
                return False
            self.remove(join(path, name), contents=True)
        parent, _, name = path.rpartition("/")
        with self._opened(parent) as folder, self._writable(folder):
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)
        return True


def remove_whole(path: Path) -> None:
    """Remove a path and all that is beneath it, whatever their permissions."""
    SafeFolder(path.parent, force=True).remove(path.name, contents=True)


def _inherit_owner(file: int, folder: int) -> None:
    """Give a new file its folder's owner, since root in a container works on a user's files."""
    if os.geteuid() == 0 and (owner := os.fstat(folder)).st_uid:
        with suppress(OSError):
            os.fchown(file, owner.st_uid, owner.st_gid)
