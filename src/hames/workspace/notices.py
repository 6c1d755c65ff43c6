"""Linux's notices of changed files (inotify), which spare a large workspace a scan for each cell.

A notice is queued before the call that caused it returns. Two kinds of write cause none: one
through a memory map, until the file is closed, and one through a hard link that lies elsewhere.
"""

import ctypes
import errno
import os
import select
import struct
import sys
import weakref
from contextlib import suppress
from pathlib import Path

from hames.workspace.folder import covers, join

_CHANGES = 0x3CE  # modify, attrib, close_write, moved_from, moved_to, create, delete
_REAL_FOLDER = 0x3000000  # onlydir, dont_follow
_LOST = 0x6000  # unmount, q_overflow
_REMOVED = 0x8000  # ignored: the watch has ended
_HEADER = struct.Struct("iIII")  # watch, mask, cookie, length of the name
# Only on these does every change pass through this kernel: ext, XFS, Btrfs, ZFS, F2FS, tmpfs and
# overlay. Another machine's write to a network or shared folder would go unnoticed.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0x01021994, 0x794C7630}
_SHARE = 4  # at most a quarter of the user's watches: editors and dev servers need the rest


class Notices:
    """Tells which paths have changed in the folders that were added."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._watches: dict[str, int] = {}  # by folder; -1 for one that could not be read
        self._folders: dict[int, str] = {}
        self.works = False
        with suppress(OSError):
            if sys.platform == "linux":
                limit = Path("/proc/sys/fs/inotify/max_user_watches").read_text()
                self._most = int(limit) // _SHARE
                self._top = os.stat(root)
                self._libc = ctypes.CDLL(None, use_errno=True)
                self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
                self.works = self._queue >= 0
        if self.works:
            self._release = weakref.finalize(self, os.close, self._queue)

    def close(self) -> None:
        if self.works:
            self.works = False
            self._release()

    def add(self, folder: str) -> None:
        """Watch a folder. Call this before listing it, so that no change falls in between."""
        if not self.works:
            return
        path = os.fsencode(f"{self._root}/{folder}".rstrip("/") or "/")
        watch = self._libc.inotify_add_watch(self._queue, path, _CHANGES | _REAL_FOLDER)
        self._watches[folder] = watch
        if watch >= 0:
            self._folders[watch] = folder
            if len(self._folders) > self._most or not self._is_local(path):
                self.close()
        elif ctypes.get_errno() not in (errno.EACCES, errno.ENOENT, errno.ENOTDIR):
            self.close()  # for those three, the folder above tells when they no longer hold

    def drop(self, paths: set[str]) -> set[str]:
        """Stop watching the folders at and beneath these paths, and return them."""
        if paths.isdisjoint(self._watches):
            return set()
        folders = {folder for folder in self._watches if covers(paths, folder)}
        for folder in folders:
            watch = self._watches.pop(folder)
            if self._folders.get(watch) == folder:  # unless it has moved, and was added again
                del self._folders[watch]
                self._libc.inotify_rm_watch(self._queue, watch)
        return folders

    def is_quiet(self) -> bool:
        """Whether `take` would return no path."""
        if not self._is_whole():
            return False
        poller = select.poll()
        poller.register(self._queue, select.POLLIN)
        return not poller.poll(0)

    def take(self) -> set[str] | None:
        """Return the paths that have changed since the last call, or None if any may have.

        A folder stands for all that is beneath it.
        """
        if not self._is_whole():
            return None
        paths = set()
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self._queue, 1 << 20)
        if len(data) > 1 << 19:  # a scan is as quick, and more may wait
            return None
        at = 0
        while at < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            folder = self._folders.get(watch)
            if mask & _LOST or (mask & _REMOVED and folder == ""):
                return None
            if length and folder is not None:
                paths.add(join(folder, os.fsdecode(data[at - length : at].rstrip(b"\0"))))
        return paths

    def _is_whole(self) -> bool:
        """Whether all folders are watched, and the top is still the same one."""
        try:
            return self.works and os.path.samestat(self._top, os.stat(self._root))
        except OSError:
            return False

    def _is_local(self, path: bytes) -> bool:
        status = (ctypes.c_ulong * 32)()  # a `struct statfs` starts with the file system's type
        return self._libc.statfs(path, status) == 0 and status[0] in _LOCAL
