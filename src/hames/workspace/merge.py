"""Apply a child's changes to its parent's files: three-way, and all or nothing."""

import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from hames.config import HamesError, UsageError, make_private
from hames.wire.text import first_few
from hames.workspace import git
from hames.workspace.conflicts import CHILD, PARENT, Choices, Conflict, is_merged_by_hand
from hames.workspace.diff import changed_files, file_at, quoted
from hames.workspace.folder import SafeFolder, ancestors, folders_of, is_file_or_link, join
from hames.workspace.store import Entries, Entry, Store

_Files = dict[str, Entry | None]
_NAMED = 20
_MOST_CONFLICTS = 127  # the status of git merge-file counts them; a higher one is an error


class Conflicted(HamesError):
    """Nothing was merged. `ours` has the parent's side of each path that conflicts."""

    def __init__(self, ours: _Files, scope: str) -> None:
        names = [path.removeprefix(join(scope, "")) for path in sorted(ours)]
        some = repr(names) if len(names) <= _NAMED else "[paths]"
        super().__init__(
            f"Nothing was merged: your files and the child's conflict in {listed(names)}. "
            'To have the child resolve it: await child.send("Resolve the conflicts"), which '
            "shows it both versions; then await child.result() and await child.merge(). "
            "Or read await child.diff(), make those changes in your own files, and merge the "
            f"rest with await child.merge(keep={some}). take={some} takes the child's version."
        )
        self.ours = ours


def merge(
    store: Store,
    base: Entries,
    theirs: Entries,
    target: SafeFolder,
    scope: str,
    worktree: Path,
    earlier: Mapping[str, Conflict],
    choices: Choices,
    kept: Path | None = None,
) -> list[str]:
    """Merge, and return the changed paths. Only those beneath `scope`, the parent's, may change.

    The versions that it replaces or leaves out are first copied into `kept`.
    """
    paths = sorted({*changed_files(base, theirs), *earlier})
    target.remove_drafts(paths)
    if unknown := [path for path in (*choices.keep, *choices.take) if path not in paths]:
        raise UsageError(
            f"Nothing was merged: the child did not change {listed(unknown)}. "
            f"It changed {listed(paths) or 'nothing'}."
        )
    paths = [path for path in paths if path not in choices.keep]
    if outside := [path for path in paths if scope and not path.startswith(f"{scope}/")]:
        raise HamesError(
            f"Nothing was merged: the child changed {listed(outside)}, outside your folder "
            f"{scope}. Ask it to undo that, then merge again."
        )
    before: _Files = {}
    after: _Files = {}
    conflicts: _Files = {}
    for path in paths:
        old = file_at(base, path)
        new = file_at(theirs, path)
        ours = _present(store, target, path)
        known = earlier.get(path)
        if known and known.is_dropped(store, new):
            old, known = known.base, None
        if known and known.is_open(store, new):
            result = known.theirs if path in choices.take else ours
            if result != known.theirs:
                conflicts[path] = ours
        elif ours in (old, new) or path in choices.take:
            result = new
        elif (
            known and ours != known.ours and is_merged_by_hand(store, ours, old, new)
        ) or old == new:
            result = ours
        elif not (result := _combine(store, ours, old, new, worktree, target.root)):
            conflicts[path] = ours
        if result != ours:
            before[path], after[path] = ours, result
    blocked = [path for path, entry in after.items() if entry and _blocked(target, path, after)]
    if conflicts := conflicts | {path: before[path] for path in blocked}:
        raise Conflicted(conflicts, scope)
    if kept:
        _keep(store, kept / "yours", before)
        _keep(store, kept / "session", {path: file_at(theirs, path) for path in choices.keep})
    try:
        write_files(store, target, after)
    except BaseException:
        write_files(
            store, target, {p: e for p, e in before.items() if _present(store, target, p) != e}
        )
        raise
    for folder in sorted(folders_of(after) - theirs.keys(), reverse=True):
        status = target.status(folder)
        if status and stat.S_ISDIR(status.st_mode) and len(folder) > len(scope):
            target.remove(folder)
    return sorted(after)


def _keep(store: Store, folder: Path, files: _Files) -> None:
    for path, entry in files.items():
        if entry and entry.is_file:
            SafeFolder(make_private(folder)).put(path, entry.mode, store.chunks(entry.content))


def give_conflict_to_child(
    store: Store,
    base: Entries,
    theirs: Entries,
    target: SafeFolder,
    path: str,
    worktree: Path,
    owner: str,
) -> tuple[Conflict, str]:
    """Put the parent's side of a conflict in the child's file, and describe the result."""
    ours = _present(store, target, path)
    old = file_at(base, path)
    new = file_at(theirs, path)
    left = new
    there = target.root / path
    if ours and new and all(stat.S_ISREG(entry.mode) for entry in (ours, new, old or ours)):
        _, merged = _merge_text(store, (ours, old, new), worktree, target.root, owner)
        if merged is not None:
            left = Entry(new.mode, store.add([merged]))
            SafeFolder(worktree, force=True).put(path, new.mode, [merged])
            what = "holds both versions, between <<<<<<< markers"
            return Conflict(ours, True, new, left, old), what
    if _blocked(target, path, {}):
        return Conflict(ours), f"needs another name, as something is in its way at {there}"
    what = f"is at {there} for {owner}" if ours else f"was deleted by {owner}"
    return Conflict(ours, True, new, left, old), what


def _merge_text(
    store: Store, sides: Sequence[Entry | None], worktree: Path, root: Path, owner: str = PARENT
) -> tuple[bool, bytes | None]:
    """Merge ours, the base and theirs.

    Return whether it is clean, and the text (None if binary).
    """
    import tempfile

    with tempfile.TemporaryDirectory(dir=worktree.parent) as folder:  # only the host writes here
        files = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for file, entry in zip(files, sides, strict=True):
            file.write_bytes(store.read(entry.content) if entry else b"")
        labels = ["-L", f"{owner}'s version", "-L", "base", "-L", CHILD]
        command = ["merge-file", "-q", *labels, *map(str, files)]
        status, _ = git.run(command, Path(folder, "none"), [root, worktree])
        return not status, files[0].read_bytes() if 0 <= status <= _MOST_CONFLICTS else None


def _present(store: Store, target: SafeFolder, path: str) -> Entry | None:
    status = target.status(path)
    if status is None or stat.S_ISDIR(status.st_mode):
        return None
    readable = is_file_or_link(status.st_mode)
    return Entry(status.st_mode, store.add(target.chunks(path)) if readable else b"")


def _combine(
    store: Store,
    ours: Entry | None,
    base: Entry | None,
    theirs: Entry | None,
    worktree: Path,
    root: Path,
) -> Entry | None:
    """Merge a file that both sides changed. Return None if they conflict."""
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
    is_clean, merged = _merge_text(store, (ours, base, theirs), worktree, root)
    return Entry(mode, store.add([merged])) if is_clean and merged is not None else None


def _blocked(target: SafeFolder, path: str, after: _Files) -> bool:
    """Whether something that stays is in the way: a file or link above, or a folder at `path`."""
    staying = (above for above in ancestors(path) if not (above in after and not after[above]))
    if any((s := target.status(above)) and not stat.S_ISDIR(s.st_mode) for above in staying):
        return True
    inside = target.walk(lambda _: True, path)
    return any(not stat.S_ISDIR(status.st_mode) and inner not in after for inner, status in inside)


def write_files(store: Store, target: SafeFolder, files: _Files) -> None:
    for path, entry in sorted(files.items(), key=lambda item: item[1] is not None):
        status = target.status(path)
        if entry is None:
            target.remove(path)
            continue
        if status and stat.S_ISDIR(status.st_mode):  # emptied just now
            target.remove(path, contents=True)
        target.put(path, entry.mode, store.chunks(entry.content))


def listed(paths: list[str]) -> str:
    return first_few([quoted(path) for path in sorted(set(paths))], _NAMED)
