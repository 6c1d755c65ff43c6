"""Make a folder a git worktree by writing git's own records, so that no hook or filter runs."""

import os
import re
import stat
from pathlib import Path

from hames.config import HamesError, UsageError
from hames.sandbox import Repository, find_repository
from hames.workspace import git
from hames.workspace.folder import SafeFolder

_FILE = stat.S_IFREG | 0o644


def register(repository: Repository, name: str, path: Path) -> None:
    """Register a worktree as gitrepository-layout describes: HEAD detached, the parent's index."""
    files = dict(git.index_files(repository)) | _head(repository, path)
    files |= {"commondir": b"../..\n", "gitdir": bytes(path / ".git") + b"\n"}
    common = SafeFolder(repository.common_dir)
    # The lock keeps a concurrent `git gc` from pruning a half-made entry.
    for file, content in ({"locked": b""} | files).items():
        common.put(f"worktrees/{name}/{file}", _FILE, [content])
    pointer = bytes(repository.common_dir / "worktrees" / name)
    SafeFolder(path).put(".git", _FILE, [b"gitdir: " + pointer + b"\n"])
    common.remove(f"worktrees/{name}/locked")


def link_submodule(repository: Repository, name: str, path: Path, folder: str) -> None:
    """Give a submodule's copy a repository of its own, which borrows the original's objects."""
    original = find_repository(repository.root / folder)
    if not (original and original.git_dir.is_relative_to(repository.git_dir / "modules")):
        return
    own = f"worktrees/{name}/{original.git_dir.relative_to(repository.git_dir)}"
    place = os.fsencode(os.path.relpath(path / folder, repository.common_dir / own))
    config = SafeFolder(original.git_dir).read("config")
    files = dict(git.index_files(original)) | _head(original, path / folder)
    files["config"] = re.sub(rb"(?m)^\s*worktree = .*", lambda _: b"\tworktree = " + place, config)
    files["objects/info/alternates"] = bytes(original.git_dir / "objects") + b"\n"
    files["refs/.keep"] = b""
    for file, content in files.items():
        SafeFolder(repository.common_dir).put(f"{own}/{file}", _FILE, [content])
    pointer = b"gitdir: " + bytes(repository.common_dir / own) + b"\n"
    SafeFolder(path).put(f"{folder}/.git", _FILE, [pointer])


def _head(repository: Repository, path: Path) -> dict[str, bytes]:
    distrusted = [repository.root, repository.common_dir.parent]
    status, output = git.run(
        ["rev-parse", "-q", "--verify", "HEAD"], repository.git_dir, distrusted
    )
    commit = output.strip().decode(errors="replace")
    if status not in (0, 1) or (not status and not re.fullmatch(r"[0-9a-f]{40,64}", commit)):
        raise UsageError(f"git cannot read the repository at {repository.root}: {commit}")
    unborn = "refs/worktree/start"  # before the first commit: a ref that goes with the worktree
    if not SafeFolder(repository.common_dir).status("reftable"):
        return {"HEAD": f"ref: {unborn}\n".encode() if status else f"{commit}\n".encode()}
    # Refs are in a binary table. Git writes one in an empty repository, which has no hooks.
    import tempfile

    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        formats = ["--ref-format=reftable", f"--object-format={git.object_format(repository)}"]
        point = (
            ["symbolic-ref", "HEAD", unborn]
            if status
            else ["update-ref", "--no-deref", "HEAD", commit]
        )
        objects = {"GIT_OBJECT_DIRECTORY": str(repository.common_dir / "objects")}
        for command, env in ((["init", "--bare", "--template=", *formats], {}), (point, objects)):
            failed, output = git.run(command, Path(scratch), distrusted, **env)
            if failed:
                raise HamesError(f"git {command[0]} failed: {output.decode(errors='replace')}")
        made = SafeFolder(Path(scratch))
        names = ["HEAD", "refs/heads", *(f"reftable/{name}" for name in made.list("reftable"))]
        return {name: made.read(name) for name in names}
