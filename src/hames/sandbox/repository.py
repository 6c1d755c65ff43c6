"""Find a folder's git repository without running git, and without trusting a `.git` file."""

import os
import re
import stat
from pathlib import Path

import msgspec


class Repository(msgspec.Struct, frozen=True):
    root: Path  # the top of the working tree
    git_dir: Path  # its HEAD and index
    common_dir: Path  # objects, branches, hooks and config; differs in a linked worktree
    is_separate: bool = False  # made with `git init --separate-git-dir`

    @property
    def project(self) -> Path:
        """The main working tree, as far as it can be told."""
        return self.root if self.is_separate else self.common_dir.parent

    def working_trees(self) -> list[Path]:
        """The main working tree and each linked one."""
        links = (each for each in self.common_dir.glob("worktrees/*/gitdir") if _read(each))
        found = (find_repository(_follow(each.parent, _read(each)).parent) for each in links)
        linked = [each.root for each in found if each and each.common_dir == self.common_dir]
        return [self.project if self.common_dir.name == ".git" else self.root, *linked]

    @property
    def branch(self) -> str:
        """The start of the commit's id if HEAD is detached. Empty with reftable."""
        head = _read(self.git_dir / "HEAD").strip()
        if re.fullmatch(r"[0-9a-f]{40,64}", head):
            return head[:8]
        named = re.fullmatch(r"ref: refs/heads/([^.].*)", head)
        return named[1] if named else ""


def find_repository(folder: Path) -> Repository | None:
    """The repository around `folder`, which must be free of links.

    A cell can write a `.git` file that points anywhere. It counts only if the folder that it
    names points back, which a cell can arrange only where it may write already.
    """
    for root in (folder, *folder.parents):
        try:
            mode = os.lstat(f"{root}/.git").st_mode
        except OSError:
            continue
        marker = root / ".git"
        if stat.S_ISDIR(mode):
            return Repository(root, marker, marker)
        text = _read(marker)
        if not text.startswith("gitdir: "):
            return None
        git_dir = _follow(root, text.removeprefix("gitdir: "))
        if not os.path.isfile(git_dir / "HEAD"):
            return None
        # Not the `commondir` file: the cell can write that one.
        common = git_dir.parent.parent
        if git_dir.parent.name == "worktrees" and os.path.isfile(common / "HEAD"):
            linked = _follow(git_dir, _read(git_dir / "gitdir")) == marker
            return Repository(root, git_dir, common) if linked else None
        back = re.search(r"^\s*worktree = (.+)$", _read(git_dir / "config"), re.M)  # a submodule
        owned = back and _follow(git_dir, back[1]) == root
        return Repository(root, git_dir, git_dir) if owned else None
    return None


def working_tree(folder: Path) -> Path:
    """Return the nearest folder with a `.git`, or `folder` if there is none."""
    return next(
        (top for top in (folder, *folder.parents) if os.path.lexists(f"{top}/.git")), folder
    )


def separate_git_dir(root: Path) -> Path | None:
    """Return the folder that `root/.git` names, if it belongs to no other working tree."""
    text = _read(root / ".git") if os.path.isfile(root / ".git") else ""
    if not text.startswith("gitdir: "):
        return None
    git_dir = _follow(root, text.removeprefix("gitdir: "))
    config = _read(git_dir / "config")
    is_free = "bare = false" in config and "worktree =" not in config and git_dir.name != ".git"
    return git_dir if is_free and os.path.isfile(git_dir / "HEAD") else None


def _follow(base: Path, pointer: str) -> Path:
    return Path(os.path.realpath(base / pointer.rstrip("\r\n").replace("\0", "")))


def _read(path: Path) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(1 << 16) or b"")
    except OSError:
        return ""
