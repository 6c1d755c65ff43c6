"""Checkpoints of the workspace, and going back: in the files, in the conversation, or both."""

import asyncio
import os
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from hames.agent.session import Session
from hames.config import HamesError, UsageError
from hames.journal import JournalError, read
from hames.journal import events as e
from hames.wire.text import one_line

Scope = Literal["files", "conversation", "both"]


def checkpoint_soon(root: Session, label: str) -> None:
    """Taken while the model thinks. The next cell waits for it."""
    tree = root.tree
    if root.settings.checkpoints and root.settings.sandbox != "read-only":
        leaf = root.state.lines - 1
        tree.checkpointing = tree.own(checkpoint(root, label, leaf))


async def checkpoint(
    root: Session,
    label: str,
    leaf: int | None = None,
    *,
    undoes: bool = False,
    also: Collection[str] = (),
) -> str | None:
    if not root.settings.checkpoints or root.tree.checkpoints_fail:
        return None
    leaf, label = root.state.lines - 1 if leaf is None else leaf, one_line(label)
    try:
        id = await asyncio.to_thread(root.tree.checkpoints.take, label, also)
    except JournalError:
        raise
    except (HamesError, OSError) as error:
        root.tree.checkpoints_fail = True
        root.notice(str(error), "warning")
        return None
    root.record(e.Checkpointed(id, leaf, label, undoes))
    return id


def checkpoints(journal: Path) -> list[e.Checkpointed]:
    """Oldest first. People name one by its place in this list, from 1."""
    return [event for event in read(journal) if isinstance(event, e.Checkpointed)]


def numbered(taken: list[e.Checkpointed], number: int) -> e.Checkpointed:
    if not 1 <= number <= len(taken):
        raise UsageError(f"There is no checkpoint {number}. `hames rewind` lists them.")
    return taken[number - 1]


async def rewind(root: Session, number: int, scope: Scope) -> dict[str, object]:
    """Returns the changed paths, those now gone, and which checkpoint undoes this."""
    taken = await asyncio.to_thread(checkpoints, root.journal.path)
    target, changed = numbered(taken, number), []
    _require_rest(root)
    root.tree.checkpoints_fail = False
    if not await checkpoint(root, f"the rewind to {number}", undoes=True):
        raise HamesError("Nothing was rewound: the present files could not be checkpointed first.")
    if scope != "conversation":
        changed = await asyncio.to_thread(root.tree.checkpoints.restore, target.id)
    if scope != "files":
        branch(root, target.leaf, files_too=scope == "both")
    elif changed:
        listed = one_line(", ".join(changed), 1000)
        root.tell(f"The user put these files back as they were earlier: {listed}", "passive")
    removed = [path for path in changed if not os.path.lexists(root.cwd / path)]
    return {"changed": changed, "removed": removed, "undo": len(taken) + 1}


def branch(session: Session, leaf: int, *, files_too: bool = False) -> None:
    """Go on from an earlier line of the journal. Nothing is deleted."""
    _require_rest(session)
    if not 0 <= leaf < session.state.lines:
        raise UsageError(f"The journal has no line {leaf}.")
    session.record(e.Branched(leaf))
    if session.state.cells:
        files = "The files were put back to that point." if files_too else "So are the files."
        session.tell(
            "The user has moved the conversation to this point from another. The kernel was not "
            f"moved: it is as the last cell left it, which you may not see above. {files}",
            "passive",
        )


def _require_rest(session: Session) -> None:
    if any(each.task for each in session.subtree()):
        raise UsageError(f"{session.name} is at work. Interrupt or stop it first.")
