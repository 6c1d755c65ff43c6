"""A root session in a git worktree and branch of its own, so the user's checkout stays theirs.

`tree.cwd` is then in the worktree. `tree.project`, which is the folder that the journal names,
stays the user's: settings, trust, grants and learned entries belong to it.
"""

from hames.agent import Hames
from hames.features.worktree import lifetime, merging


def setup(hames: Hames) -> None:
    lifetime.setup(hames)
    merging.setup(hames)
