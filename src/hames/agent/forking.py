"""Copy a session into a new tree."""

import asyncio
import shutil

from hames.agent.session import Tree
from hames.config import HamesError
from hames.journal import Folder, Journal, load, new_id
from hames.journal import events as e
from hames.journal.catalog import is_open

_SAVED = ("snapshot", "stored", "packages")


async def fork(tree: Tree, root: str, session: str, leaf: int | None) -> None:
    """Fill the tree's new journal from `session` of the tree `root`, to go on from line `leaf`."""
    source = Folder.of(tree.home, root)
    try:
        await asyncio.to_thread(_copy, source, session, tree)
    except OSError as error:
        raise HamesError(f"Cannot copy session {session}: {error}") from None
    journal = Journal(tree.folder.journal(tree.folder.root), tree.redactor)
    news = []
    if len(source.journals()) > 1 or journal.state.schedules:
        news.append("Other agents, heartbeats and schedules stayed with the original.")
    journal.append(e.Forked(session))
    if leaf is not None:
        journal.append(e.Branched(leaf))
        if journal.state.cells:
            news.append("Variables and files were not moved back to this point.")
    if news:
        text = " ".join(["The user has copied this conversation into a new session.", *news])
        journal.append(e.Received(new_id(), "host", text, delivery="passive", label="hames"))


def _copy(source: Folder, session: str, tree: Tree) -> None:
    """Copy the conversation, the inputs and the variables, but not the children or the spend."""
    target, id = tree.folder, tree.folder.root
    with source.journal(session).open("rb") as old, target.journal(id).open("ab") as new:
        old.readline()
        shutil.copyfileobj(old, new)
    kept = [(source.files(session), target.files(id))]
    kept += [(source.scratch(session) / part, target.scratch(id) / part) for part in _SAVED]
    if session == source.root:
        # With the baseline of the protected paths, which a run that was killed may have changed.
        kept.append((source.private, target.private))
    for old_folder, new_folder in kept:
        # A kernel wrote these, so a link is copied as a link and never followed.
        if old_folder.is_dir() and not old_folder.is_symlink():
            shutil.copytree(old_folder, new_folder, symlinks=True)
    if is_open(tree.home, source.root):  # it has not crashed, and records its own changes
        target.at_work.unlink(missing_ok=True)
    for part in load(source.journal(session)).state.all_inputs:
        original = source.path / part.file
        copy = target.path / part.file
        if original.resolve() == original and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            moved = target.files(id) / original.name
            moved.rename(copy) if moved.exists() else shutil.copyfile(original, copy)
