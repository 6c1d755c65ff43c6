"""The host's work on the agent's files: checkpoints, protected paths and worktrees.

The host is not sandboxed and the agent writes these files. So every access goes through
`SafeFolder`, which follows no link, and git is never asked to read or write a working tree: no
hook, filter, monitor or merge driver can run. All functions block; call them in a thread.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from hames.workspace.aside import move_aside
from hames.workspace.checkpoints import Checkpoints, NoCheckpoint
from hames.workspace.folder import Files
from hames.workspace.git_watch import GitWatch
from hames.workspace.planning import Past, Plan, Reach
from hames.workspace.protected import ProtectedPaths
from hames.workspace.snapshot import Skipped
from hames.workspace.watch import changed_since, fingerprint
from hames.workspace.worktrees import (
    Cleared,
    bulky_paths,
    clear_worktree,
    create_worktree,
    hand_over_conflicts,
    is_cleared,
    merge_worktree,
    remove_worktree,
    worktree_diff,
)

if TYPE_CHECKING:
    from hames.workspace.flags import Flags
    from hames.workspace.guard import Change, Guard, Review
else:  # most runs have no gate, and protect no path

    def __getattr__(name):
        if name in ("Change", "Flags", "Guard", "Review"):
            module = "flags" if name == "Flags" else "guard"
            return getattr(import_module(f"hames.workspace.{module}"), name)
        raise AttributeError(f"module 'hames.workspace' has no attribute {name!r}")


__all__ = [
    "Change",
    "Checkpoints",
    "Cleared",
    "Files",
    "Flags",
    "GitWatch",
    "Guard",
    "NoCheckpoint",
    "Past",
    "Plan",
    "ProtectedPaths",
    "Reach",
    "Review",
    "Skipped",
    "bulky_paths",
    "changed_since",
    "clear_worktree",
    "create_worktree",
    "fingerprint",
    "hand_over_conflicts",
    "is_cleared",
    "merge_worktree",
    "move_aside",
    "remove_worktree",
    "worktree_diff",
]
