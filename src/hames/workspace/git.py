"""The few git operations that the host needs. None of them runs code from a repository."""

import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hames.config import HamesError, UsageError
from hames.sandbox import Repository, find_program
from hames.workspace.folder import SafeFolder
from hames.workspace.store import raw, text

_TIMEOUT = 60
_LARGEST_INDEX = 1 << 28
_ISOLATED = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch, through a command of its choice
    "GIT_NO_LAZY_FETCH": "1",
    "LC_ALL": "C",
}
_FINDS_CONFIG = ("HOME", "XDG_CONFIG_HOME")


class IgnoreSettings(NamedTuple):
    excludes_file: Path | None
    any_case: bool


def run(
    arguments: Sequence[str], git_dir: Path, distrusted: Sequence[Path], **env: str
) -> tuple[int, bytes]:
    """Run git, and return its exit status and output.

    It is never taken from a `distrusted` folder.
    """
    if not (program := find_program("git", distrusted)):
        raise UsageError('A worktree needs git. Install it, or use workspace="shared".')
    return _run(program, arguments, git_dir, _ISOLATED | env)


def _run(
    program: str, arguments: Sequence[str], git_dir: Path, env: dict[str, str]
) -> tuple[int, bytes]:
    import subprocess

    try:
        done = subprocess.run(
            [program, "--no-pager", *arguments],
            env=env | {"GIT_DIR": str(git_dir)},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise HamesError(f"git {arguments[0]} hung for {_TIMEOUT} s. Check {git_dir}.") from None
    return done.returncode, done.stdout or done.stderr


def _program_for(repository: Repository) -> str | None:
    return find_program("git", [repository.root, repository.common_dir.parent])


def ignore_settings(repository: Repository, env: Mapping[str, str]) -> IgnoreSettings:
    """Read core.excludesFile and core.ignoreCase as the user's git does.

    `git config` reads configuration files and nothing else. Without git, the defaults hold.
    """
    found: dict[str, str] = {}
    if program := _program_for(repository):
        own = {k: v for k, v in env.items() if k in _FINDS_CONFIG or k.startswith("GIT_CONFIG_")}
        query = ["config", "-z", "--get-regexp", r"^core\.(excludesfile|ignorecase)$"]
        failed, output = _run(program, query, repository.git_dir, own)
        for item in () if failed else os.fsdecode(output).split("\0"):
            key, has_value, value = item.partition("\n")
            found[key] = value if has_value else "true"
    default = os.path.join(env.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    file = found.get("core.excludesfile", default)
    if file.startswith("~/"):
        file = f"{env['HOME']}/{file[2:]}" if "HOME" in env else ""
    any_case = found.get("core.ignorecase", "").lower() not in ("", "0", "false", "no", "off")
    return IgnoreSettings(repository.root / os.path.expanduser(file) if file else None, any_case)


def head(repository: Repository) -> str:
    """Return HEAD's branch and commit, separated by a space. Either can be empty."""
    common = SafeFolder(repository.common_dir)
    if common.status("reftable") and (program := _program_for(repository)):
        asked = (["symbolic-ref", "-q", "HEAD"], ["rev-parse", "-q", "--verify", "HEAD"])
        answers = [_run(program, each, repository.git_dir, _ISOLATED) for each in asked]
        return " ".join("" if failed else text(output.strip()) for failed, output in answers)
    branch, commit = _head_file(repository)
    if branch and not (commit := text(common.read(branch).strip())):
        line = rb"^([0-9a-f]+) %b$" % re.escape(raw(branch))
        packed = re.search(line, common.read("packed-refs", _LARGEST_INDEX), re.M)
        commit = packed[1].decode() if packed else ""
    return f"{branch} {commit if re.fullmatch('[0-9a-f]{40,64}', commit) else ''}"


def head_files(repository: Repository) -> list[Path]:
    """List the files of which at least one changes when HEAD moves."""
    own, common = repository.git_dir, repository.common_dir
    files = [own / "HEAD", own / "reftable/tables.list", common / "reftable/tables.list"]
    branch = _head_file(repository)[0]
    return [*files, common / branch, common / "packed-refs"] if branch else files


def _head_file(repository: Repository) -> tuple[str, str]:
    """Return (branch, "") if HEAD names a branch, or else ("", commit)."""
    content = text(SafeFolder(repository.git_dir).read("HEAD", 4096).strip())
    branch = re.fullmatch(r"ref:\s*(refs/[^\x00-\x20]+)", content)
    return (branch[1], "") if branch else ("", content)


def object_format(repository: Repository) -> str:
    config = SafeFolder(repository.common_dir).read("config")
    return "sha256" if re.search(rb"(?i)objectformat\s*=\s*sha256", config) else "sha1"


def index_files(repository: Repository) -> Iterator[tuple[str, bytes]]:
    """Yield the index, and the shared parts of a split one."""
    folder = SafeFolder(repository.git_dir)
    with suppress(OSError):
        for name in folder.list():
            wanted = name == "index" or name.startswith("sharedindex.")
            if wanted and (data := folder.read(name, _LARGEST_INDEX)):
                yield name, data


def tracked(repository: Repository) -> set[str]:
    """Read the paths in the index (format versions 2 to 4). Git itself would run its fsmonitor."""
    fixed = 40 + (32 if object_format(repository) == "sha256" else 20) + 2
    paths: set[str] = set()
    for _, data in index_files(repository):
        with suppress(ValueError, IndexError, struct.error):
            version, count = struct.unpack_from(">II", data, 4)
            at = 12
            name = b""
            for _ in range(count):
                start = at + fixed + (2 if data[at + fixed - 2] & 0x40 else 0)  # extended flags
                if version == 4:  # how much to cut from the last name, then what to append
                    cut = data[start] & 0x7F
                    while data[start] & 0x80 and cut < 1 << 16:
                        start += 1
                        cut = (cut + 1) << 7 | data[start] & 0x7F
                    end = data.index(0, start + 1)
                    name = (name[: len(name) - cut] + data[start + 1 : end])[:4096]
                    at = end + 1
                else:
                    end = data.index(0, start)
                    name = data[start:end]
                    at = at + (end - at + 8 & ~7)
                paths.add(text(name))
    return paths
