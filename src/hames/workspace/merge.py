"""Apply a child's changes to its parent's files: three-way, and all or nothing."""

import stat
from pathlib import Path

from hames.config import HamesError
from hames.workspace import git
from hames.workspace.diff import changed_files, file_at, quoted
from hames.workspace.folder import SafeFolder, ancestors, folders_of
from hames.workspace.store import Entries, Entry, Store

_Files = dict[str, Entry | None]
_NAMED = 20


def merge(
    store: Store, base: Entries, theirs: Entries, target: SafeFolder, scope: str, worktree: Path
) -> list[str]:
    """The paths that changed. Only those beneath `scope` may: the parent can write no others."""
    paths = changed_files(base, theirs)
    if outside := [path for path in paths if scope and not path.startswith(f"{scope}/")]:
        raise HamesError(
            f"Nothing was merged: the child changed {_listed(outside)}, outside your folder "
            f"{scope}. Ask it to undo that, then merge again."
        )
    before: _Files = {}
    after: _Files = {}
    conflicts = []
    for path in paths:
        old, new, ours = file_at(base, path), file_at(theirs, path), _present(store, target, path)
        result = new
        if ours not in (old, new):
            result = _combine(store, ours, old, new, worktree, target.root)
            if not result:
                conflicts.append(path)
        if result != ours:
            before[path], after[path] = ours, result
    conflicts += [path for path, entry in after.items() if entry and _blocked(target, path, after)]
    if conflicts:
        raise HamesError(
            f"Nothing was merged: your files and the child's conflict in {_listed(conflicts)}. "
            "Read the child's diff and make those changes yourself, or send the child your "
            "version of these files to build on, then merge again."
        )
    try:
        _apply(store, target, after)
    except BaseException:
        _apply(store, target, {p: e for p, e in before.items() if _present(store, target, p) != e})
        raise
    for folder in sorted(folders_of(after) - theirs.keys(), reverse=True):
        status = target.status(folder)
        if status and stat.S_ISDIR(status.st_mode) and len(folder) > len(scope):
            target.remove(folder)
    return sorted(after)


def _present(store: Store, target: SafeFolder, path: str) -> Entry | None:
    status = target.status(path)
    if status is None or stat.S_ISDIR(status.st_mode):
        return None
    readable = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return Entry(status.st_mode, store.add(target.chunks(path)) if readable else b"")


def _combine(
    store: Store,
    ours: Entry | None,
    base: Entry | None,
    theirs: Entry | None,
    worktree: Path,
    root: Path,
) -> Entry | None:
    """A file that both sides changed; None if they conflict."""
    if not (ours and theirs):
        return None
    mode = theirs.mode if base and ours.mode == base.mode else ours.mode
    if not all(stat.S_ISREG(entry.mode) for entry in (ours, theirs, base or ours)):
        return None
    if theirs.content == ours.content or (base and theirs.content == base.content):
        return Entry(mode, ours.content)
    if not base:
        return None
    if ours.content == base.content:
        return Entry(mode, theirs.content)
    mine, old, new = (store.read(entry.content) for entry in (ours, base, theirs))
    merged = git.merge_text(mine, old, new, worktree.parent, [root, worktree])
    return None if merged is None else Entry(mode, store.add([merged]))


def _blocked(target: SafeFolder, path: str, after: _Files) -> bool:
    """Whether something that stays is in the way: a file or link above, or a folder at `path`."""
    staying = (above for above in ancestors(path) if not (above in after and not after[above]))
    if any((s := target.status(above)) and not stat.S_ISDIR(s.st_mode) for above in staying):
        return True
    inside = target.walk(lambda _: True, path)
    return any(not stat.S_ISDIR(status.st_mode) and inner not in after for inner, status in inside)


def _apply(store: Store, target: SafeFolder, files: _Files) -> None:
    for path, entry in sorted(files.items(), key=lambda item: item[1] is not None):
        status = target.status(path)
        if entry is None:
            target.remove(path)
            continue
        if status and stat.S_ISDIR(status.st_mode):  # emptied just now
            target.remove(path, contents=True)
        target.put(path, entry.mode, store.chunks(entry.content))


def _listed(paths: list[str]) -> str:
    names = sorted(set(paths))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(quoted, names[:_NAMED])) + more
