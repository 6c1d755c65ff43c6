"""Changes to git's hooks and settings, which run outside the sandbox.

The user is told of each as it happens, and sees all that they have not reviewed before a command
runs with their credentials. Those are stored, since a later session may be the one that asks.
"""

import contextlib
import hashlib
from pathlib import Path

import msgspec

from hames.agent import Hames, Session, Tree
from hames.agent.hooks import FinishedCell
from hames.base.parsing import regex
from hames.config import project_root, write_whole
from hames.sandbox import find_repository
from hames.wire.text import clip, encodable
from hames.workspace.git_watch import GitWatch, Versions, differences

_VERSION = 1
# What `git push -u` and `git switch` write. It runs nothing.
_UPSTREAM = regex(r'[+-](\[branch "[^"]+"\]|\s*(remote = [\w-]+|merge = refs/heads/\S+))')


class _Stored(msgspec.Struct):
    version: int
    reviewed: Versions


def setup(hames: Hames) -> None:
    @hames.on_open
    async def start_watching(tree: Tree) -> None:
        tree.part(GitReview)

    @hames.before_kernel
    async def store_for_a_crash(session: Session, setup: object) -> None:
        session.tree.part(GitReview).store()

    @hames.after_cell
    async def report_changes(session: Session, cell: FinishedCell) -> str | None:
        review = session.tree.part(GitReview)
        if not (changed := _able_to_run_code(review.watch.changes())):
            return None
        review.store()
        text = (
            f"{', '.join(changed)} changed. Git's hooks and settings can run programs, outside "
            "the sandbox too."
        )
        advice = f"{text} Review the change before you use git here.{clip(_listed(changed), 2000)}"
        session.notice(encodable(advice), "git")
        return encodable(f"{text} The user has been shown the change, so you need do nothing.")

    @hames.on_close
    async def leave_later_changes_to_the_user(tree: Tree) -> None:
        tree.part(GitReview).close()


class GitReview:
    def __init__(self, tree: Tree) -> None:
        self._cwd = tree.cwd
        self.watch = GitWatch(tree.cwd)
        shared, own = _digest(_git_folder(tree.cwd) or tree.cwd), _digest(project_root(tree.cwd))
        folder = tree.home.data / "git-review"
        self._files = {True: folder / shared, False: folder / f"{shared}-{own}"}  # by `_is_shared`
        self._compared = self.watch.versions
        self._reviewed: Versions = {}
        self._has_stored = False
        for is_shared, file in self._files.items():
            versions = self._compared
            with contextlib.suppress(OSError, ValueError):
                versions = msgspec.msgpack.decode(file.read_bytes(), type=_Stored).reviewed
            self._reviewed |= _part(versions, is_shared)

    def store(self) -> None:
        self._has_stored = True
        for is_shared, file in self._files.items():
            if not file.exists():
                stored = _Stored(_VERSION, _part(self._reviewed, is_shared))
                with contextlib.suppress(OSError):
                    write_whole(file, msgspec.msgpack.encode(stored))

    def unreviewed(self, cwd: Path) -> str:
        """The changes that a command in `cwd` would meet. Of another repository, that is all."""
        self._compared = GitWatch(self._cwd).versions
        changed = differences(self._reviewed, self._compared)
        if _git_folder(cwd) not in (None, _git_folder(self._cwd)):
            other = differences({}, GitWatch(cwd).versions)
            changed |= {f"{cwd}/{name}": diff for name, diff in other.items()}
        return encodable(_listed(_able_to_run_code(changed)))

    def hooks(self) -> list[str]:
        return [
            name for name in self._compared if "/hooks/" in name or name.split("/")[0] != ".git"
        ]

    def accept(self) -> None:
        """The user has seen what `unreviewed` last returned."""
        self._reviewed = self._compared
        self._forget()
        self.store()

    def close(self) -> None:
        if self._has_stored and not self.unreviewed(self._cwd):
            self._forget()

    def _forget(self) -> None:
        for file in self._files.values():
            file.unlink(missing_ok=True)


def _able_to_run_code(changed: dict[str, str]) -> dict[str, str]:
    is_upstream = all(map(_UPSTREAM.fullmatch, changed.get(".git/config", "").split("\n")))
    return {
        name: diff for name, diff in changed.items() if name != ".git/config" or not is_upstream
    }


def _part(versions: Versions, is_shared: bool) -> Versions:
    return {name: each for name, each in versions.items() if _is_shared(name) == is_shared}


def _is_shared(name: str) -> bool:
    """Whether all worktrees of a repository mean the same file by this name."""
    is_own = name in (".git/commondir", ".git/config.worktree")
    return name.startswith((".git/", "/", "~")) and not is_own


def _digest(folder: Path) -> str:
    return hashlib.sha256(bytes(folder)).hexdigest()[:32]


def _git_folder(folder: Path) -> Path | None:
    repository = find_repository(folder)
    return repository.common_dir if repository else None


def _listed(changed: dict[str, str]) -> str:
    return "".join(f"\n{name}:\n{diff}" for name, diff in changed.items())
