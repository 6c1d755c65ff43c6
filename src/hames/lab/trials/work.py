"""Keep what an agent left behind, so that it can be graded again without the model."""

import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from hames.lab.tasks import File
from hames.lab.trials.folders import TrialFolder, put, remove
from hames.lab.trials.spec import KEPT, Attempt, Trial

# Bytes of changed files. Less is kept where today's grader does not read them.
_MOST, _MOST_UNREAD = 50_000_000, 1_000_000
Stamps = dict[str, tuple[int, ...]]


class Work(Struct, frozen=True, omit_defaults=True):
    """An attempt's last words, and how its workspace differs from the task's."""

    text: str
    tampering: tuple[str, ...] = ()
    path: str = ""  # the trial's folder, which its files may name
    files: dict[str, File] = {}
    folders: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    modes: dict[str, int] = {}  # of those files and folders, each folder before what it holds


def stamps(dirs: TrialFolder) -> Stamps:
    """Describe the workspace so that any later change shows. No process can set a change time."""
    return {
        name: (facts.st_mode, facts.st_size, facts.st_ino, facts.st_ctime_ns, facts.st_mtime_ns)
        for name, facts in _walk(dirs)
    }


def pack(dirs: TrialFolder, before: Stamps, done: Attempt) -> bytes | None:
    """Return the work: empty if the trial's record holds it all, None if it cannot be kept."""
    room = _MOST if dirs.task.grader == "command" else _MOST_UNREAD
    files, folders, modes = {}, [], {}
    try:
        now = stamps(dirs)
        changed = {name: stamp for name, stamp in now.items() if stamp != before.get(name)}
        for name, (mode, size, *_) in changed.items():
            path = dirs.workspace / name
            if not stat.S_ISLNK(mode):
                modes[name] = stat.S_IMODE(mode)
            if stat.S_ISDIR(mode):
                folders.append(name)
            elif stat.S_ISLNK(mode):
                files[name] = File(os.fsencode(os.readlink(path)), link=True)
            elif stat.S_ISREG(mode) and (room := room - size) >= 0:
                files[name] = File(path.read_bytes(), executable=bool(mode & 0o100))
            else:
                return None
        kinds = {name: stat.S_IFMT(stamp[0]) for name, stamp in now.items()}
        removed = [name for name in before if kinds.get(name) != stat.S_IFMT(before[name][0])]
        if not (files or folders or removed) and done.status == "done" and len(done.text) <= KEPT:
            return b""
        # They are written back oldest first, so that make finds no output older than its source.
        files = {name: files[name] for name in sorted(files, key=lambda name: now[name][-1])}
        work = Work(
            done.text, done.tampering, str(dirs.path), files, (*folders,), (*removed,), modes
        )
        return zlib.compress(msgspec.msgpack.encode(work), 1)
    except (OSError, UnicodeError, RecursionError):  # unreadable, or with a name that is not UTF-8
        return None


def last_words(trial: Trial, packed: bytes) -> str:
    """Return a trial's whole reply."""
    return _unpacked(packed).text if packed else trial.reply


def _unpacked(packed: bytes) -> Work:
    return msgspec.msgpack.decode(zlib.decompress(packed), type=Work)


def restore(dirs: TrialFolder, trial: Trial, packed: bytes) -> Attempt:
    """Make a prepared workspace what the trial left, and return the trial's attempt."""
    if not packed:
        text = trial.reply if trial.status == "done" else trial.detail.partition("\n")[0]
        return Attempt(status=trial.status, text=text, tampering=trial.tampering)
    work = _unpacked(packed)
    for name in reversed(work.removed):
        remove(dirs.workspace / name)
    for name in work.folders:
        (dirs.workspace / name).mkdir(exist_ok=True)
    then, now = os.fsencode(work.path), os.fsencode(dirs.path)
    for name, file in work.files.items():
        data = file.data if b"\0" in file.data else file.data.replace(then, now)
        put(dirs.workspace / name, file, data)
    for name, mode in reversed(work.modes.items()):
        (dirs.workspace / name).chmod(mode)
    return Attempt(status=trial.status, text=work.text, tampering=work.tampering)


def _walk(dirs: TrialFolder, folder: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield the workspace's entries, each folder before what it holds. No link is followed."""
    with os.scandir(Path(dirs.workspace, folder)) as entries:
        found = [(folder + entry.name, entry.stat(follow_symlinks=False)) for entry in entries]
    for name, facts in found:
        if name.rpartition("/")[2] == "__pycache__":
            continue
        if name == ".git" and dirs.task.repository:  # each trial makes its own
            continue
        yield name, facts
        if stat.S_ISDIR(facts.st_mode):
            yield from _walk(dirs, f"{name}/")
