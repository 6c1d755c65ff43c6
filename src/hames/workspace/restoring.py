"""Carry out a rewind's plan. Whatever it replaces or removes is moved aside first."""

from contextlib import suppress
from pathlib import Path

from hames.config import HamesError
from hames.workspace.aside import move, move_aside
from hames.workspace.folder import SafeFolder, covers
from hames.workspace.planning import Plan
from hames.workspace.store import Store


def apply_plan(plan: Plan, store: Store, root: Path, into: Path) -> Path | None:
    """Apply the plan. Return the new folder of `into` that keeps the old files, if any."""
    folder = SafeFolder(root, force=True)
    leaving = plan.clones | {
        path
        for path, (now, goal) in plan.changes.items()
        if (now and not now.is_folder) or (now and goal and not goal.is_folder)
    }
    kept = move_aside(folder, leaving, into) if leaving else None
    written: list[str] = []
    try:
        _write(plan, store, folder, written)
    except BaseException as error:
        where = _roll_back(folder, written, leaving, kept)
        if not isinstance(error, Exception):
            raise
        cause = getattr(error, "strerror", None) or error
        raise HamesError(f"Cannot restore the files of {root}: {cause}. {where}") from None
    for path, (now, goal) in sorted(plan.changes.items(), reverse=True):
        if now and now.is_folder and not goal:
            with suppress(OSError):
                if (status := folder.status(path)) and status.st_mode == now.mode:
                    folder.remove(path)  # only if it is empty
    return kept


def _write(plan: Plan, store: Store, folder: SafeFolder, written: list[str]) -> None:
    fetched = set(plan.from_kept)
    for path, (_, goal) in sorted(plan.changes.items()):
        if goal is None or covers(fetched, path):
            continue
        if not (status := folder.status(path)):
            written.append(path)
        elif not goal.is_folder:
            raise FileExistsError(f"{path} was written during the rewind")
        if not status or status.st_mode != goal.mode:
            folder.put(path, goal.mode, store.chunks(goal.content))
    for path, source in plan.from_kept.items():
        move(SafeFolder(source, force=True), [path], folder)


def _roll_back(folder: SafeFolder, written: list[str], left: set[str], kept: Path | None) -> str:
    """Undo a rewind that has failed halfway. Returns a sentence on where the files are."""
    try:
        for path in reversed(written):
            folder.remove(path)
        if kept:
            move(SafeFolder(kept, force=True), left, folder)
    except OSError:
        return f"What the rewind had moved aside is in {kept}." if kept else "Nothing was removed."
    return "Nothing was removed."
