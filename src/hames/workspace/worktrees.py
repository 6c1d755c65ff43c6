"""A git worktree for a child: a copy of its parent's present files that shares the repository.

The host copies the files and registers the worktree itself, because `git worktree add` runs the
repository's hooks and filters. Beside the worktree, out of the child's reach, a store holds the
files as they were at the start or the last merge.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from hames.config import HamesError, UsageError, make_private
from hames.sandbox import Repository, find_repository
from hames.workspace import git
from hames.workspace.diff import render
from hames.workspace.folder import SafeFolder, explained, join, relative
from hames.workspace.merge import merge
from hames.workspace.snapshot import Bounds, Skipped, take_snapshot
from hames.workspace.store import Entries, Store, open_store, raw, text

_BOUNDS = Bounds(files=500_000, total=10_000_000_000, file_size=10_000_000_001)
_FILE = stat.S_IFREG | 0o644


class _Origin(msgspec.Struct):
    root: bytes
    common_dir: bytes
    name: str  # under .git/worktrees
    hidden: list[bytes]
    base: bytes


def create_worktree(repo_cwd: Path, path: Path, hidden: Sequence[Path] = ()) -> Path:
    """Make the worktree at `path` and return the child's folder in it. `hidden` is not copied."""
    repo_cwd, path = repo_cwd.resolve(), path.resolve()
    if not (repository := find_repository(repo_cwd)):
        raise UsageError(
            f"A worktree needs a git repository, and {repo_cwd} is not in one. "
            'Run `git init` there, or use workspace="shared".'
        )
    name = f"hames-{os.urandom(6).hex()}"
    left_out = relative([*hidden, path, path.parent], repository.root)
    with explained(f"create a worktree at {path}"):
        make_private(path.parent)
        path.mkdir(mode=0o700)
        try:
            with open_store(_store_of(path)) as store:
                entries = _files(repository.root, store, left_out, {})
                copy = SafeFolder(path, force=True)
                for file, entry in sorted(entries.items()):
                    copy.put(file, entry.mode, store.chunks(entry.content))
                cwd = path / repo_cwd.relative_to(repository.root)
                cwd.mkdir(parents=True, exist_ok=True)
                _register(repository, name, path)
                places = bytes(repository.root), bytes(repository.common_dir)
                base = store.add_entries(entries)
                store.set("origin", _Origin(*places, name, [*map(raw, left_out)], base))
        except BaseException:
            _delete(path, repository.common_dir, name)
            raise
    return cwd


def worktree_diff(path: Path) -> str:
    """All that the child changed, committed or not, since its start or the last merge."""
    with _opened(path, "compare") as (store, _, base, present):
        return render(store, base, present)


def merge_worktree(path: Path, into: Path) -> list[str]:
    """Apply the child's changes to the files of `into`: all, or on a conflict none.

    Returns the changed paths, relative to `into`.
    """
    with _opened(path, "merge") as (store, origin, base, present):
        root = Path(text(origin.root))
        into = into.absolute() if into.absolute().is_relative_to(root) else into.resolve()
        if not into.is_relative_to(root):
            raise HamesError(f"This worktree was made from {root}, so it cannot merge into {into}.")
        scope = "/".join(into.relative_to(root).parts)
        changed = merge(store, base, present, SafeFolder(root), scope, path)
        origin.base = store.add_entries(present)
        store.set("origin", origin)
        return [file.removeprefix(join(scope, "")) for file in changed]


def remove_worktree(path: Path) -> None:
    """Also when it is partly or wholly gone already."""
    path, origin = path.resolve(), None
    if _store_of(path).exists():
        with suppress(HamesError), open_store(_store_of(path)) as store:
            origin = store.get("origin", _Origin)
    with explained(f"remove the worktree {path}"):
        _delete(path, origin and Path(text(origin.common_dir)), origin.name if origin else "")


def _store_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.base.db")


def _delete(path: Path, common_dir: Path | None, name: str) -> None:
    if common_dir:
        with suppress(OSError):  # `git worktree prune` can finish this
            SafeFolder(common_dir).remove(f"worktrees/{name}", contents=True)
    SafeFolder(path.parent, force=True).remove(path.name, contents=True)
    _store_of(path).unlink(missing_ok=True)


@contextmanager
def _opened(path: Path, verb: str) -> Iterator[tuple[Store, _Origin, Entries, Entries]]:
    path = path.resolve()
    if not (path.is_dir() and _store_of(path).exists()):
        raise HamesError(f"Cannot {verb} the worktree {path}: it has been removed.")
    with explained(f"{verb} the worktree {path}"), open_store(_store_of(path)) as store:
        if (origin := store.get("origin", _Origin)) is None:
            raise HamesError(f"The worktree {path} was never finished. Start a new child.")
        base = store.entries(origin.base)
        yield store, origin, base, _files(path, store, set(map(text, origin.hidden)), base)


def _files(root: Path, store: Store, hidden: set[str], base: Entries) -> Entries:
    try:
        found = take_snapshot(SafeFolder(root), store, _BOUNDS, hidden, base)
    except Skipped as reason:
        raise HamesError(
            f"{reason}, too much for a worktree. List bulky folders in .gitignore."
        ) from None
    # A file that cannot be read now has not been deleted.
    unknown = tuple(f"{path}/" for path in found.left_out & base.keys())
    return {p: e for p, e in base.items() if f"{p}/".startswith(unknown)} | found.entries


def _register(repository: Repository, name: str, path: Path) -> None:
    """Write what gitrepository-layout describes: HEAD detached, the index as the parent has it."""
    files = dict(git.index_files(repository)) | _head(repository, path)
    files |= {"commondir": b"../..\n", "gitdir": bytes(path / ".git") + b"\n"}
    common = SafeFolder(repository.common_dir)
    # The lock keeps a concurrent `git gc` from pruning a half-made entry.
    for file, content in ({"locked": b""} | files).items():
        common.put(f"worktrees/{name}/{file}", _FILE, [content])
    pointer = bytes(repository.common_dir / "worktrees" / name)
    SafeFolder(path).put(".git", _FILE, [b"gitdir: " + pointer + b"\n"])
    common.remove(f"worktrees/{name}/locked")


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
