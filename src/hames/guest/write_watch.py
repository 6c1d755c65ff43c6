"""Refuse the agent's changes to the user's protected files, and log what it does among them.

This runs in the fork server, which `write_filter` asks before each change. So whatever happens to
a protected file without a line in the log was done by someone else. A line is written before its
call goes on, and survives a crash.
"""

import contextlib
import errno
import filecmp
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator

from hames.guest.write_filter import WRITING, Attempt
from hames.wire.writes import LOG, UNSEEN, Rules, Write, WriteAction, Writer, encode

_RENAME_EXCHANGE = 2


class WriteWatch:
    def __init__(self, rules: Rules) -> None:
        self._writer = Writer(0, "agent")  # of the call that is being decided
        self._logged: set[tuple[WriteAction, str, Writer]] = set()  # since the last report
        self._touched: set[str] = set()  # files of the user's that may hold the agent's bytes
        self._held: set[str] = set()  # open for writing at the last report
        self.follow(rules)

    def follow(self, rules: Rules) -> None:
        self._rules, self._root = rules, os.fsdecode(rules.root)
        self._folder = os.fsdecode(rules.folder)
        self._covers = re.compile(os.fsdecode(rules.pattern), re.S).fullmatch
        self._writable = set(map(os.fsdecode, rules.writable))
        self._added = set(map(os.fsdecode, rules.added))
        self._touched = set(map(os.fsdecode, rules.open_for_writing))
        # The host does not know yet what was done since the last report.
        self._added |= {path for action, path, _ in self._logged if action == "made"}
        self._touched |= {path for action, path, _ in self._logged if action == "touched"}

    def report(self, pids: Callable[[], Iterable[int]]) -> tuple[int, list[bytes]]:
        """Return the log's size, and the protected files that these processes have open to
        write.
        """
        written = {path for action, path, _ in self._logged if action in ("made", "touched")}
        self._logged.clear()
        size = 0
        with contextlib.suppress(OSError):
            size = os.stat(f"{self._folder}/{LOG}").st_size
        if written or self._held:
            self._held = set(filter(None, map(self._protected, _open_for_writing(pids()))))
        return size, [os.fsencode(path) for path in self._held]

    def decide(self, writer: Writer, attempt: Attempt | None) -> int:
        """Return the errno with which to refuse the call, or 0 to allow it.

        A gate is refused no write to a file, since some tests rewrite their fixtures. The host
        compares the files afterwards.
        """
        self._writer = writer
        try:
            if attempt:
                refusal: int = getattr(self, f"_{attempt.action}")(attempt)
                return refusal
        except OSError as error:  # the log cannot be written, so the change must not be made
            return error.errno or errno.EIO
        with contextlib.suppress(OSError):
            open(f"{self._folder}/{UNSEEN}", "x").close()
        return 0

    def _open(self, attempt: Attempt) -> int:
        path = self._protected(attempt.paths[0])
        if path is None or not attempt.flags & WRITING:
            return 0
        if not self._is_users(path):
            return self._make(attempt)
        if attempt.flags & os.O_CREAT and attempt.flags & os.O_EXCL:
            return errno.EEXIST
        # SQLite and others open a file read-write, and may then only read it.
        updates = attempt.flags & os.O_WRONLY or attempt.flags & (os.O_TRUNC | os.O_APPEND)
        return self._change([path], "edited", allowed=self._writer.is_gate or not updates)

    def _remove(self, attempt: Attempt) -> int:
        if (path := self._protected(attempt.paths[0])) is None:
            return 0
        if self._is_users(path):
            return self._change([path], "deleted", allowed=self._writer.is_gate)
        self._added.discard(path)
        return 0

    def _rename(self, attempt: Attempt) -> int:
        source, target = attempt.paths
        if f"{self._root}/".startswith(f"{source}/"):
            return errno.EBUSY
        moves = [(source, target)]
        if attempt.flags & _RENAME_EXCHANGE:
            moves.append((target, source))
        leaving: list[str] = []
        arriving: list[str] = []
        for old, new in moves:
            if old.startswith(f"{self._root}/") or new.startswith(f"{self._root}/"):
                for inner in _files_at(old):
                    leaving += filter(None, [self._protected(old + inner)])
                    arriving += filter(None, [self._protected(new + inner)])
        lost = [path for path in leaving if self._is_users(path)]
        replaced = [path for path in arriving if self._is_users(path)]
        # `sed -i` replaces a file even where nothing matched.
        harmless = self._writer.is_gate or bool(replaced and _are_equal(source, target))
        refusal = self._change(lost, "deleted", allowed=self._writer.is_gate)
        if refusal := refusal or self._change(replaced, "edited", allowed=harmless):
            return refusal
        for path in set(arriving).difference(replaced):
            self._note_made(path)
        return 0

    def _link(self, attempt: Attempt) -> int:
        if (source := self._protected(attempt.paths[0])) is not None:
            if self._is_users(source):
                return errno.EXDEV  # a hard link would be unprotected. On EXDEV, programs copy
            self._note_made(source)
        return self._make(attempt)

    def _make(self, attempt: Attempt) -> int:
        path = self._protected(attempt.paths[-1])
        if path is not None and not self._is_users(path):
            self._note_made(path)
        return 0

    def _mkdir(self, attempt: Attempt) -> int:
        return 0

    def _chmod(self, attempt: Attempt) -> int:
        place = attempt.paths[0]
        status = _status(place) if place.startswith(f"{self._root}/") else None
        if not status or stat.S_IMODE(status.st_mode) == stat.S_IMODE(attempt.flags):
            return 0
        if stat.S_ISDIR(status.st_mode) and attempt.flags & 0o500 == 0o500:
            return 0  # what is in it can still be read
        beneath = (self._protected(place + inner) for inner in _files_at(place))
        paths = [path for path in beneath if path is not None and self._is_users(path)]
        allowed = self._writer.is_gate and not stat.S_ISDIR(status.st_mode)
        return self._change(paths, "edited", allowed=allowed)

    def _change(self, paths: list[str], action: WriteAction, *, allowed: bool) -> int:
        """Refuse a change to the user's files, or allow it after making sure it can be undone."""
        if refused := [path for path in paths if not (allowed or path in self._writable)]:
            for path in refused if self._writer.role != "hook" else ():  # it is no tampering
                self._log(action, path)
            return errno.EACCES
        for path in paths:
            self._log("touched", path, "" if path in self._touched else self._copy(path))
            self._touched.add(path)
        return 0

    def _copy(self, path: str) -> str:
        """Back up a file that is newer than the host's record of it. Returns the copy's name."""
        status = _status(place := f"{self._root}/{path}")
        if not status or status.st_ctime_ns < self._rules.recorded:
            return ""
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return ""
        name = f"copy-{os.urandom(6).hex()}"
        shutil.copy(place, f"{self._folder}/{name}", follow_symlinks=False)
        return name

    def _note_made(self, path: str) -> None:
        self._log("made", path)
        self._added.add(path)

    def _log(self, action: WriteAction, path: str, copy: str = "") -> None:
        if (key := (action, path, self._writer)) not in self._logged:
            with open(f"{self._folder}/{LOG}", "ab") as log:
                log.write(encode(Write(action, path, self._writer.pid, self._writer.is_gate, copy)))
            self._logged.add(key)

    def _protected(self, place: str) -> str | None:
        """Return the path relative to the workspace, if the protected globs match it."""
        path = place[len(self._root) + 1 :]
        return path if place.startswith(f"{self._root}/") and self._covers(path) else None

    def _is_users(self, path: str) -> bool:
        if path in self._added:
            return False
        status = _status(f"{self._root}/{path}")
        if status and not stat.S_ISDIR(status.st_mode):
            return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        # A file that the agent has just removed is still the user's.
        return path in self._touched


def _status(place: str) -> os.stat_result | None:
    try:
        return os.lstat(place)
    except OSError:
        return None


def _are_equal(one: str, other: str) -> bool:
    modes = [status and status.st_mode for status in map(_status, (one, other))]
    with contextlib.suppress(OSError):
        if modes[0] and modes[0] == modes[1] and stat.S_ISREG(modes[0]):
            filecmp.clear_cache()
            return filecmp.cmp(one, other, shallow=False)
    return False


def _files_at(place: str) -> Iterator[str]:
    """Yield the suffix to append to `place` for each file at or under it."""
    status = _status(place)
    if status and not stat.S_ISDIR(status.st_mode):
        yield ""
    elif status:
        for folder, folders, files in os.walk(place):
            links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
            yield from (f"{folder[len(place) :]}/{name}" for name in files + links)


def _open_for_writing(pids: Iterable[int]) -> Iterator[str]:
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(folder := f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if os.lstat(link := f"{folder}/{descriptor}").st_mode & stat.S_IWUSR:
                        yield os.readlink(link)
