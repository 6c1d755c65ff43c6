"""The little that the host needs of git. None of it runs anything from a repository."""

import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hames.config import HamesError, UsageError
from hames.sandbox import Repository, find_program
from hames.workspace.folder import SafeFolder
from hames.workspace.store import text

_TIMEOUT = 60
_LARGEST_INDEX = 1 << 28
_ISOLATED = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch, through a command of its choice
    "GIT_NO_LAZY_FETCH": "1",
    "LC_ALL": "C",
}


def run(
    arguments: Sequence[str], git_dir: Path, distrusted: Sequence[Path], **env: str
) -> tuple[int, bytes]:
    """Exit status and output. `distrusted` folders do not supply the program."""
    import subprocess

    if not (program := find_program("git", distrusted)):
        raise UsageError('A worktree needs git. Install it, or use workspace="shared".')
    try:
        done = subprocess.run(
            [program, "--no-pager", *arguments],
            env=_ISOLATED | env | {"GIT_DIR": str(git_dir)},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise HamesError(f"git {arguments[0]} hung for {_TIMEOUT} s. Check {git_dir}.") from None
    return done.returncode, done.stdout or done.stderr


def object_format(repository: Repository) -> str:
    config = SafeFolder(repository.common_dir).read("config")
    return "sha256" if re.search(rb"(?i)objectformat\s*=\s*sha256", config) else "sha1"


def index_files(repository: Repository) -> Iterator[tuple[str, bytes]]:
    """The index, and the shared parts of a split one."""
    folder = SafeFolder(repository.git_dir)
    with suppress(OSError):
        for name in folder.list():
            wanted = name == "index" or name.startswith("sharedindex.")
            if wanted and (data := folder.read(name, _LARGEST_INDEX)):
                yield name, data


def tracked(repository: Repository) -> set[str]:
    """The paths in the index (gitformat-index, versions 2 to 4). Git would run its fsmonitor."""
    fixed = 40 + (32 if object_format(repository) == "sha256" else 20) + 2
    paths: set[str] = set()
    for _, data in index_files(repository):
        with suppress(ValueError, IndexError, struct.error):
            version, count = struct.unpack_from(">II", data, 4)
            at, name = 12, b""
            for _ in range(count):
                start = at + fixed + (2 if data[at + fixed - 2] & 0x40 else 0)  # extended flags
                if version == 4:  # how much to cut from the last name, then what to append
                    cut = data[start] & 0x7F
                    while data[start] & 0x80 and cut < 1 << 16:
                        start += 1
                        cut = (cut + 1) << 7 | data[start] & 0x7F
                    end = data.index(0, start + 1)
                    name, at = (name[: len(name) - cut] + data[start + 1 : end])[:4096], end + 1
                else:
                    end = data.index(0, start)
                    name, at = data[start:end], at + (end - at + 8 & ~7)
                paths.add(text(name))
    return paths


def merge_text(
    ours: bytes, base: bytes, theirs: bytes, beside: Path, distrusted: Sequence[Path]
) -> bytes | None:
    """The three-way merge; None on a conflict. Works in a new folder in the host-only `beside`."""
    import tempfile

    with tempfile.TemporaryDirectory(dir=beside) as folder:
        files = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for file, content in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(content)
        status, _ = run(["merge-file", "-q", *map(str, files)], Path(folder, "none"), distrusted)
        return None if status else files[0].read_bytes()
