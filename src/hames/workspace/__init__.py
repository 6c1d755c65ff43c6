"""The host's work on the agent's files: checkpoints, protected paths and worktrees.

The host is not sandboxed and the agent writes these files. So every access goes through
`SafeFolder`, which follows no link, and git is never asked to read or write a working tree: no
hook, filter, monitor or merge driver can run. All functions block; call them in a thread.
"""

from typing import TYPE_CHECKING

from hames.base.imports import on_first_use

if TYPE_CHECKING:
    from hames.workspace.aside import move_aside
    from hames.workspace.checkpoints import Checkpoints, NoCheckpoint
    from hames.workspace.flags import Flags
    from hames.workspace.folder import Files
    from hames.workspace.git_watch import GitWatch
    from hames.workspace.guard import Guard
    from hames.workspace.judging import Change, Review
    from hames.workspace.planning import Past, Plan
    from hames.workspace.protected import ProtectedPaths
    from hames.workspace.records import Reach
    from hames.workspace.snapshot import Skipped
    from hames.workspace.watch import changed_since, fingerprint
    from hames.workspace.worktrees import (
        Cleared,
        bulky_paths,
        clear_worktree,
        create_worktree,
        hand_over_conflicts,
        inherit_base,
        is_cleared,
        merge_worktree,
        refresh_worktree,
        remove_worktree,
        source_of,
        start_branch,
        unmerged_paths,
        worktree_diff,
    )
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "aside": ["move_aside"],
            "checkpoints": ["Checkpoints", "NoCheckpoint"],
            "flags": ["Flags"],
            "folder": ["Files"],
            "git_watch": ["GitWatch"],
            "guard": ["Guard"],
            "judging": ["Change", "Review"],
            "planning": ["Past", "Plan"],
            "protected": ["ProtectedPaths"],
            "records": ["Reach"],
            "snapshot": ["Skipped"],
            "watch": ["changed_since", "fingerprint"],
            "worktrees": [
                "inherit_base",
                "source_of",
                "start_branch",
                "unmerged_paths",
                "Cleared",
                "bulky_paths",
                "clear_worktree",
                "create_worktree",
                "hand_over_conflicts",
                "refresh_worktree",
                "is_cleared",
                "merge_worktree",
                "remove_worktree",
                "worktree_diff",
            ],
        },
    )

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
    "inherit_base",
    "is_cleared",
    "merge_worktree",
    "move_aside",
    "refresh_worktree",
    "remove_worktree",
    "source_of",
    "start_branch",
    "unmerged_paths",
    "worktree_diff",
]
