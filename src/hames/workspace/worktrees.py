"""A git worktree for a child: a copy of its parent's present files that shares the repository.

The host copies the files and registers the worktree itself, because `git worktree add` runs the
repository's hooks and filters. Beside the worktree, out of the child's reach, a store holds the
files as they were at the start or the last merge.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from hames.config import HamesError, Home, UsageError, make_private
from hames.sandbox import find_repository, trusted_repository
from hames.workspace import branches, git
from hames.workspace.conflicts import PARENT, Choices, Conflict
from hames.workspace.diff import changed_files, file_at, render
from hames.workspace.folder import (
    SafeFolder,
    explained,
    is_file_or_link,
    join,
    relative,
    remove_whole,
)
from hames.workspace.ignored import copy_ignored, is_cache
from hames.workspace.merge import Conflicted, give_conflict_to_child, merge, write_files
from hames.workspace.origins import Origin, files_of, opened, origin_of, snapshot_of, store_of
from hames.workspace.registration import link_submodule, register
from hames.workspace.store import Entries, Entry, open_store, raw, text

_BEGUN = "begun"  # the origin as it is known before any file is copied
_TICK = 0.02  # seconds after which a file system's clock has moved


class Cleared(NamedTuple):
    """What is left of a merged worktree."""

    kept: Path | None  # the folder with the files that the child wrote and git ignores
    names: list[str]  # of those files
    commit: str  # the last one, if the child made any
    branch: str = ""  # that has it


def create_worktree(
    repo_cwd: Path, path: Path, hidden: Sequence[Path] = (), home: Home | None = None
) -> Path:
    """Make the worktree at `path` and return the child's folder in it. `hidden` is not copied.

    A separate git folder counts only with `home`, which records the ones to trust.
    """
    repo_cwd, path = repo_cwd.resolve(), path.resolve()
    repository = trusted_repository(repo_cwd, home) if home else find_repository(repo_cwd)
    if not repository:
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
            places = bytes(repository.root), bytes(repository.common_dir)
            origin = Origin(*places, name, [*map(raw, left_out)], b"")
            with open_store(store_of(path)) as store:  # so that a kill can be cleaned up after
                store.set(_BEGUN, origin)
            with open_store(store_of(path)) as store:
                found = snapshot_of(repository.root, store, left_out, {})
                entries = found.entries
                copy = SafeFolder(path, force=True)
                for file, entry in sorted(entries.items()):
                    copy.put(file, entry.mode, store.chunks(entry.content))
                bulky = copy_ignored(repository.root, path, found.left_out, left_out)
                cwd = path / repo_cwd.relative_to(repository.root)
                cwd.mkdir(parents=True, exist_ok=True)
                register(repository, name, path)
                for marker in found.unstored:
                    if marker.endswith("/.git"):
                        link_submodule(repository, name, path, marker.removesuffix("/.git"))
                origin.base = store.add_entries(entries)
                origin.bulky = [*map(raw, bulky)]
                origin.head = _head_of(path)[1]
                origin.made = time.time_ns()
                time.sleep(_TICK)
                origin.save(store)
        except BaseException:
            _delete(path, repository.common_dir, name)
            raise
    return cwd


def start_branch(path: Path, name: str) -> str:
    """Put a new worktree on a branch of its own. Returns its name; see `switch_to_new_branch`."""
    with explained(f"make a branch for {path}"), open_store(store_of(path)) as store:
        origin: Origin = store.get("origin", Origin)
        if repository := find_repository(path):
            origin.branch = branches.switch_to_new_branch(repository, name, origin.head)
        origin.save(store)
        return origin.branch


def inherit_base(path: Path, original: Path) -> None:
    """Have a new copy of the worktree `original` merge as that would, with its changes so far."""
    with open_store(store_of(original)) as old, open_store(store_of(path)) as store:
        theirs, origin = old.get("origin", Origin), store.get("origin", Origin)
        base = old.entries(theirs.base)
        for entry in base.values():
            if entry.is_file and not store.has(entry.content):
                store.add(old.chunks(entry.content))
        origin.root, origin.hidden, origin.bulky = theirs.root, theirs.hidden, theirs.bulky
        origin.save(store, base)


def source_of(path: Path) -> Path:
    """The top of the working tree that a worktree merges into."""
    if not (origin := origin_of(path)):
        raise HamesError(f"The worktree {path} has been removed.")
    return Path(text(origin.root))


def unmerged_paths(path: Path) -> list[str]:
    """List the files that have changed since the start or the last merge."""
    if is_cleared(path):
        return []
    with opened(path, "compare") as (_, _, base, present):
        return changed_files(base, present)


def ignored_work(path: Path) -> list[str]:
    """List what the child wrote in ignored paths, in the worktree or kept from an earlier one."""
    kept = path.with_name(f"{path.name}.kept")
    folder = SafeFolder(kept)
    found = [name.partition("/")[2] for name in _unmerged(folder, {}, 0)] if kept.is_dir() else []
    if not is_cleared(path):
        with opened(path, "compare") as (_, origin, _, present):
            found += _unmerged(SafeFolder(path), present, origin.made)
    return sorted(set(found))


def worktree_diff(path: Path) -> str:
    """Return the diff of the child's changes, committed or not, since its start or the last
    merge.
    """
    with opened(path, "compare") as (store, _, base, present):
        return render(store, base, present)


def merge_worktree(
    path: Path,
    into: Path,
    keep: Sequence[str] = (),
    take: Sequence[str] = (),
    kept: Path | None = None,
) -> list[str]:
    """Apply the child's changes to the files of `into`: all, or on a conflict none.

    At `keep` the parent's file stays, and at `take` the child's replaces it. These and the
    changed paths, which are returned, are relative to `into`. `kept` gets what would be lost.
    """
    with opened(path, "merge") as (store, origin, base, present):
        root = Path(text(origin.root))
        into = into.absolute() if into.absolute().is_relative_to(root) else into.resolve()
        if not into.is_relative_to(root):
            raise HamesError(f"This worktree was made from {root}, so it cannot merge into {into}.")
        scope = "/".join(into.relative_to(root).parts)
        choices = Choices(*([os.path.relpath(into / p, root) for p in ps] for ps in (keep, take)))
        earlier = {text(file): conflict for file, conflict in origin.conflicts.items()}
        # A worktree's merges take turns, so a draft with its name is that of one that was killed.
        target = SafeFolder(root, draft=f".{origin.name}")
        try:
            changed = merge(store, base, present, target, scope, path, earlier, choices, kept)
        except Conflicted as error:
            failure = error
            for file, ours in error.ours.items():
                known, now = earlier.get(file), file_at(present, file)
                if known and known.is_dropped(store, now):
                    _set_entry(base, file, known.base)
                if not (known and known.is_open(store, now)):
                    origin.conflicts[raw(file)] = Conflict(ours)
            origin.save(store, base)
        else:
            origin.conflicts = {}
            origin.save(store, present)
            return [file.removeprefix(join(scope, "")) for file in changed]
    raise failure  # after the transaction, which an exception would undo


def hand_over_conflicts(path: Path, owner: str = PARENT) -> dict[Path, str]:
    """Give the child its parent's side of the last merge's conflicts.

    What the child then makes of such a file builds on the parent's version, and merges cleanly.
    Returns each file with what the child finds there.
    """
    if not (origin := origin_of(path)) or not origin.conflicts:
        return {}
    with opened(path, "show the conflicts in") as (store, origin, base, present):
        parent = SafeFolder(Path(text(origin.root)))
        told = {}
        for name, conflict in list(origin.conflicts.items()):
            if not conflict.handed_over:
                file = text(name)
                conflict, told[path / file] = give_conflict_to_child(
                    store, base, present, parent, file, path, owner
                )
                origin.conflicts[name] = conflict
                if conflict.handed_over:
                    _set_entry(base, file, conflict.ours)
        origin.save(store, base)
        return told


def _set_entry(entries: Entries, file: str, entry: Entry | None) -> None:
    entries.pop(file, None)
    entries |= {file: entry} if entry else {}


def refresh_worktree(path: Path) -> list[str]:
    """If all its work is merged, give a worktree its parent's later changes, and list those."""
    with opened(path, "update") as (store, origin, base, present):
        if changed_files(base, present) or not (root := Path(text(origin.root))).is_dir():
            return []
        theirs = files_of(root, store, set(map(text, origin.hidden)), base)
        changed = {file: file_at(theirs, file) for file in changed_files(base, theirs)}
        write_files(store, SafeFolder(path, force=True), changed)
        origin.save(store, theirs)
        return list(changed)


def bulky_paths(path: Path) -> list[Path]:
    """List the parent's ignored files and folders that were too large to copy."""
    origin = origin_of(path)
    return [Path(text(origin.root), text(each)) for each in origin.bulky] if origin else []


def is_cleared(path: Path) -> bool:
    """Whether the worktree has to be made again before its child can work."""
    return not path.exists() or (store_of(path).exists() and not origin_of(path))


def clear_worktree(path: Path) -> Cleared | None:
    """Remove a fully merged worktree. Return None, and keep it, if it has changed since."""
    with opened(path, "clean up") as (_, origin, base, present):
        if changed_files(base, present):
            return None
        names = sorted(_unmerged(SafeFolder(path), present, origin.made))
        branch, commit = _head_of(path)
        kept = _keep(path, origin, names)
        # Half a worktree would read as the child's deletions, so it goes in one step.
        trash = path.rename(path.with_name(f"{path.name}.{origin.name}"))
    remove_worktree(path, with_kept=False)
    remove_whole(trash)
    commit = "" if commit == origin.head else commit
    return Cleared(kept, names, commit, branch)


def clear_abandoned_worktree(path: Path) -> Cleared | None:
    """Like `clear_worktree`, for one that a killed host may have left half made.

    Of a half-made one, each file that its source lacks, or has otherwise, is kept.
    """
    if origin_of(path):
        return clear_worktree(path)
    with explained(f"clean up the worktree {path}"):
        folder, cleared = SafeFolder(path), Cleared(None, [], "")
        if origin := _begun_as(path):
            source = SafeFolder(Path(text(origin.root)))
            names = sorted(n for n in _unmerged(folder, {}, 0) if not _is_ours(n, folder, source))
            cleared = Cleared(_keep(path, origin, names), names, "")
        elif folder.list(""):  # nothing says that hames wrote it
            return None
    remove_worktree(path, with_kept=False)
    return cleared


def _begun_as(path: Path) -> Origin | None:
    if not store_of(path).exists():
        return None
    with open_store(store_of(path)) as store:
        origin: Origin | None = store.get(_BEGUN, Origin)
        return origin


def _is_ours(name: str, folder: SafeFolder, source: SafeFolder) -> bool:
    """Whether a file is a submodule's pointer, the draft of a copy, or a whole copy."""
    if re.search(r"/\.git$|(^|/)\.hames-[0-9a-f]{12}$", name):
        return True
    with suppress(OSError):
        return all(a == b for a, b in zip_longest(folder.chunks(name), source.chunks(name)))
    return False


def _keep(path: Path, origin: Origin, names: list[str]) -> Path | None:
    """Copy these files to a folder beside the worktree, and return it."""
    if not names:
        return None
    kept = make_private(path.with_name(f"{path.name}.kept") / origin.name)
    source, keeping = SafeFolder(path), SafeFolder(kept)
    for name in names:
        if status := source.status(name):
            keeping.put(name, status.st_mode, source.chunks(name))
    return kept


def _unmerged(folder: SafeFolder, merged: Entries, made: int) -> Iterator[str]:
    """Yield the files that the child wrote and no merge carries, other than caches."""
    for name, status in folder.walk(lambda top: not is_cache(top, folder.list(top))):
        is_new = status.st_ctime_ns > made and is_file_or_link(status.st_mode)
        if is_new and name not in merged and name != ".git":
            yield name


def _head_of(path: Path) -> tuple[str, str]:
    """The branch and the commit. Either can be empty."""
    repository = find_repository(path)
    branch, _, commit = (git.head(repository) if repository else "").partition(" ")
    return branch.removeprefix("refs/heads/"), commit


def remove_worktree(path: Path, *, with_kept: bool = True) -> None:
    """Remove a worktree, even one that is already partly or wholly gone."""
    path = path.resolve()
    origin = None
    with suppress(HamesError):
        origin = origin_of(path) or _begun_as(path)
    with explained(f"remove the worktree {path}"):
        common_dir = Path(text(origin.common_dir)) if origin else None
        _delete(path, common_dir, origin.name if origin else "")
        if origin and common_dir and origin.branch:
            with suppress(OSError):
                branches.remove_if_unused(SafeFolder(common_dir), origin.branch, origin.head)
        for rest in list(path.parent.glob(f"{path.name}.*")) if with_kept else ():
            remove_whole(rest)


def _delete(path: Path, common_dir: Path | None, name: str) -> None:
    if common_dir:
        with suppress(OSError):  # `git worktree prune` can finish this
            SafeFolder(common_dir).remove(f"worktrees/{name}", contents=True)
    remove_whole(path)
    store_of(path).unlink(missing_ok=True)
    Path(f"{store_of(path)}-journal").unlink(missing_ok=True)  # SQLite's, after a kill
