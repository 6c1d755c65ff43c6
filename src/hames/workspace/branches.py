"""Make and remove a branch as files, since `git branch` would run the repository's hooks."""

import itertools
import re
import stat

from hames.sandbox import Repository
from hames.workspace.folder import SafeFolder

_FILE = stat.S_IFREG | 0o644
_LARGEST_LIST = 1 << 28


def switch_to_new_branch(worktree: Repository, name: str, commit: str) -> str:
    """Start a branch at `commit`, which is empty before the first one. Returns its free name.

    Where refs are in a binary table, it returns "" and HEAD stays detached.
    """
    common = SafeFolder(worktree.common_dir)
    if common.status("reftable"):
        return ""
    packed = common.read("packed-refs", _LARGEST_LIST)

    def is_free(branch: str) -> bool:
        is_packed = re.search(rb" refs/heads/%b(/|$)" % branch.encode(), packed, re.M)
        return not (is_packed or common.status(f"refs/heads/{branch}"))

    numbered = (f"{name}-{number}" for number in itertools.count(2))
    branch = next(filter(is_free, itertools.chain([name], numbered)))
    if commit:
        common.put(f"refs/heads/{branch}", _FILE, [f"{commit}\n".encode()])
    SafeFolder(worktree.git_dir).put("HEAD", _FILE, [f"ref: refs/heads/{branch}\n".encode()])
    return branch


def remove_if_unused(common: SafeFolder, branch: str, start: str) -> None:
    """Remove a branch that is still at the commit where it started."""
    if start and common.read(f"refs/heads/{branch}").strip() == start.encode():
        common.remove(f"refs/heads/{branch}")
        common.remove(f"logs/refs/heads/{branch}")
