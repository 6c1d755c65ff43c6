"""Merge a child's worktree, remove it, and make it again when the child has more to do."""

import asyncio
from functools import partial
from pathlib import Path

from hames import workspace
from hames.agent import Session
from hames.config import HamesError, Home, UsageError
from hames.wire.text import first_few

_NAMED = 10


def folder_of(child: Session) -> Path:
    if child.state.start.workspace != "worktree":
        raise UsageError(f"{child.name!r} has no worktree: it works in your own folder.")
    return child.tree.folder.worktree(child.id)


async def diff(child: Session) -> str:
    async with child.part(_lock):
        if not _has_files(child):
            return ""
        return await asyncio.to_thread(workspace.worktree_diff, folder_of(child))


async def merge(child: Session, into: Path, keep: list[str], take: list[str]) -> list[str]:
    async with child.part(_lock):
        if not _has_files(child):
            return []
        return await asyncio.to_thread(workspace.merge_worktree, folder_of(child), into, keep, take)


def is_idle(child: Session) -> bool:
    """Whether nothing works in the child's folder, or is about to."""
    return not any(
        each.runner.task or each.runner.side_tasks or each.state.jobs or each.status == "paused"
        for each in child.subtree()
    )


async def clear(child: Session) -> str:
    """Remove a merged worktree whose kernels are unloaded. Returns a note for the parent."""
    async with child.part(_lock):
        has_kernel = any(
            each.kernel.current or each.kernel.lock.locked() for each in child.subtree()
        )
        if has_kernel or not is_idle(child) or not _has_files(child):
            return ""
        try:
            cleared = await asyncio.to_thread(workspace.clear_worktree, folder_of(child))
        except HamesError as error:  # the merge itself stands
            return str(error)
    if not cleared:
        return ""
    notes = [f"The worktree of {child.name!r} is removed; more work gets a new one."]
    if cleared.commit:
        notes.append(f"Its commits, up to {cleared.commit[:12]}, are merged as changes to files.")
    if cleared.kept:
        tops = first_few(sorted({name.partition("/")[0] for name in cleared.names}), _NAMED)
        notes.append(
            f"What it wrote in ignored paths ({tops}) was not merged, and is kept in "
            f"{cleared.kept}."
        )
    child.tell(
        "Your changes were merged, and your folder is a new copy of your parent's."
        + (f" The ignored files that you wrote are in {cleared.kept}." if cleared.kept else ""),
        "passive",
    )
    return " ".join(notes)


async def remove(child: Session) -> None:
    async with child.part(_lock):
        await asyncio.to_thread(workspace.remove_worktree, folder_of(child))


async def ensure(session: Session) -> None:
    """Make the session's folder again, from its parent's present files, if it was cleared."""
    for each in reversed(list(session.lineage())):
        if each.parent and each.state.start.workspace == "worktree":
            async with each.part(_lock):
                if each.state.removed:
                    return
                remake = partial(
                    _remake, each.parent.cwd, folder_of(each), each.tree.hidden, each.tree.home
                )
                await each.tree.tasks.in_thread(remake)


def _remake(source: Path, folder: Path, hidden: tuple[Path, ...], home: Home) -> None:
    if workspace.is_cleared(folder):
        workspace.remove_worktree(folder, with_kept=False)
        workspace.create_worktree(source, folder, hidden, home)


async def prepare(child: Session) -> str:
    """Get the child's folder ready for a message from its parent. Returns a note to go with it."""
    if child.state.start.workspace != "worktree":
        return ""
    await ensure(child)
    async with child.part(_lock):
        conflicts = await asyncio.to_thread(workspace.hand_over_conflicts, folder_of(child))
    if not conflicts:
        return ""
    found = "\n".join(f"{path} {what}" for path, what in conflicts.items())
    return (
        f"[Your changes conflict with your parent's:\n{found}\nEdit each so that it serves both "
        "of you, with no markers left. What you write there replaces your parent's version.]"
    )


async def what_is_missing(folder: Path) -> str:
    """A note for a new child, if its worktree lacks some of the parent's ignored files."""
    bulky = await asyncio.to_thread(workspace.bulky_paths, folder)
    if not bulky:
        return ""
    names = first_few([str(path) for path in bulky], _NAMED)
    return f"[Too large to copy into your worktree; read them where they are: {names}]"


def _has_files(child: Session) -> bool:
    return folder_of(child).exists()


def _lock(child: Session) -> asyncio.Lock:
    """Held while a worktree is made or removed."""
    return asyncio.Lock()
