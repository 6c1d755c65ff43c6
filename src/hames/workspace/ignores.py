"""Which paths git ignores: its rules from every source, and the index that overrides them."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

import msgspec

from hames.sandbox import Repository
from hames.workspace import git
from hames.workspace.folder import SafeFolder, folders_of, join, stamp_of
from hames.workspace.patterns import Ignore, as_git_compares, ignore_file


class GitConfig:
    """The user's settings for each repository, read once, and its index, read when it changes."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._env = os.environ if env is None else env
        self._known: dict[Repository, git.IgnoreSettings] = {}
        self._indexes: dict[Path, tuple[object, Tracked]] = {}

    def of(self, repository: Repository) -> git.IgnoreSettings:
        if repository not in self._known:
            self._known[repository] = git.ignore_settings(repository, self._env)
        return self._known[repository]

    def tracked(self, root: Path, top: str, repository: Repository) -> "Tracked":
        any_case = self.of(repository).any_case
        try:
            stamp = stamp_of(os.lstat(repository.git_dir / "index"))
        except OSError:
            stamp = None
        state = (root, repository, any_case, stamp)
        known = self._indexes.get(root / top)
        if not known or known[0] != state:
            known = self._indexes[root / top] = state, Tracked(root, top, repository, (), any_case)
        return known[1]

    def forget(self) -> None:
        self._known = {}
        self._indexes = {}


class Rules(msgspec.Struct, frozen=True):
    """The ignore files that apply in one folder."""

    # Strongest first, each with what turns our path into its own: text to put before, and how
    # many characters to cut.
    files: tuple[tuple[Ignore, str, int], ...] = ()
    any_case: bool = False

    @classmethod
    def above(cls, root: Path, top: str, repository: Repository, config: GitConfig) -> "Rules":
        """Return the rules that apply to the folder `top` of `root` from outside it."""
        here = root / top
        (excludes, any_case) = config.of(repository)
        sources = [
            (SafeFolder(parent).read(".gitignore"), parent)
            for parent in here.parents
            if parent.is_relative_to(repository.root)
        ]
        # Git follows a link to these two, but not to a .gitignore.
        for file in filter(None, [repository.common_dir / "info/exclude", excludes]):
            real = Path(os.path.realpath(file))
            sources.append((SafeFolder(real.parent).read(real.name), repository.root))
        cut = len(as_git_compares(join(top, ""), any_case))
        files = []
        for content, base in sources:
            if any(line.strip() and line[:1] != b"#" for line in content.splitlines()):
                before = "".join(f"{name}/" for name in here.relative_to(base).parts)
                files.append(
                    (ignore_file(content, any_case), as_git_compares(before, any_case), cut)
                )
        return cls(tuple(files), any_case)

    def adding(self, gitignore: bytes, prefix: str) -> "Rules":
        """Return these rules plus the .gitignore of the folder whose paths start with `prefix`."""
        cut = len(as_git_compares(prefix, self.any_case))
        return Rules(((ignore_file(gitignore, self.any_case), "", cut), *self.files), self.any_case)

    def may_match(self, names: Collection[str]) -> Collection[str]:
        """Return the names in one folder that some rule might match."""
        if not self.files:
            return ()
        if not self.any_case and "".join(names).isascii():
            return {name for ignore, _, _ in self.files for name in ignore.may_match(names)}
        keys = {name: as_git_compares(name, self.any_case) for name in names}
        found = {key for ignore, _, _ in self.files for key in ignore.may_match(keys.values())}
        return {name for name, key in keys.items() if key in found}

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Return True if ignored, False if re-included with `!`, and None if no rule matches."""
        path = as_git_compares(path, self.any_case)
        name = path.rpartition("/")[2]
        for ignore, before, cut in self.files:
            if (found := ignore.verdict(before + path[cut:], name, is_folder)) is not None:
                return found
        return None


class Tracked:
    """The paths that no ignore rule can drop. The index is read only when something is ignored."""

    def __init__(
        self,
        root: Path,
        top: str,
        repository: Repository | None,
        also: Collection[str],
        any_case: bool,
    ) -> None:
        self._root, self._top, self._repository = root, top, repository
        self._also, self._any_case = also, any_case

    def __contains__(self, path: str) -> bool:
        return (as_git_compares(path, True) if self._any_case else path) in self._paths

    @cached_property
    def _paths(self) -> set[str]:
        paths = set(self._also)
        if repository := self._repository:
            parts = (self._root / self._top).relative_to(repository.root).parts
            inner = "".join(f"{name}/" for name in parts)
            known = git.tracked(repository)
            top = join(self._top, "")
            if inner or top:
                known = {top + path[len(inner) :] for path in known if path.startswith(inner)}
            paths |= known
        paths |= folders_of(paths)
        return {as_git_compares(path, True) for path in paths} if self._any_case else paths
