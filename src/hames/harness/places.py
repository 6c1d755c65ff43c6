"""Where people keep instructions, skills, commands and specs, and which the host may read.

The host reads these files for the model, outside the sandbox. A cell can write a project's, so
those lead only to what a cell could read itself.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from hames.base.paths import lineage, within
from hames.config import Home, Settings, project_root
from hames.harness.entries import Scope
from hames.harness.skill_file import FILE_LIMIT, as_text
from hames.sandbox import Policy, policy_for
from hames.sandbox.paths import resolve
from hames.sandbox.stores import credential_stores, skill_folders, user_folder
from hames.wire.text import user_path
from hames.workspace.folder import SafeFolder

_MOST_ENTRIES = 2000  # that one search of a folder looks at
_DEEPEST = 5


class Places:
    """One search for such files, from a working folder. It collects what the user should know."""

    def __init__(
        self,
        home: Home,
        cwd: Path,
        env: Mapping[str, str],
        settings: Settings | None = None,
        project: Path | None = None,
    ) -> None:
        self.home, self.cwd, self.env = home, cwd, env
        self.settings = settings or Settings(sandbox="off")
        self.root = project_root(cwd)
        # It differs in a worktree.
        self.project = project_root(project) if project and project != cwd else self.root
        self.user = Path(user_folder(env))
        self.claude = Path(env.get("CLAUDE_CONFIG_DIR") or self.user / ".claude").absolute()
        self.codex = Path(env.get("CODEX_HOME") or self.user / ".codex").absolute()
        self.problems: list[str] = []  # files that were skipped; a session warns of these
        self.remarks: list[str] = []  # what is hidden or not honoured; `hames doctor` lists these

    @cached_property
    def up_to_root(self) -> list[Path]:
        """The working folder and those above it in the project, nearest first."""
        return [Path(each) for each in lineage(self.cwd) if within(each, self.root)]

    def in_project(self, *names: str) -> dict[Path, Scope]:
        return {folder / name: "project" for folder in self.up_to_root for name in names}

    def of_other_agents(self, *paths: Path) -> dict[Path, Scope]:
        return dict.fromkeys(paths if self.settings.other_agents_files else (), "user")

    @cached_property
    def policy(self) -> Policy:
        """What cells may read. With no sandbox, credentials still count as hidden."""
        home, settings = self.home, self.settings
        worktree = [self.root] if home.sessions in self.root.parents else []
        if settings.sandbox != "off":
            return policy_for(
                settings, home, self.env, workspace=self.cwd, own=[], readable=worktree
            )
        stores = (Path(os.path.realpath(path)) for path in credential_stores(self.env))
        return Policy(
            "workspace",
            self.cwd,
            readable=(self.cwd, *worktree, *self._allowed, *map(Path, skill_folders(self.env))),
            hidden=(home.config, home.data, *stores, *self._denied),
        )

    @cached_property
    def _allowed(self) -> list[Path]:
        named = (resolve(user_path(path), [self.root]) for path in self.settings.allow_read)
        return list(filter(None, named))

    @cached_property
    def _denied(self) -> list[Path]:
        named = filter(None, (*self.settings.deny_read, self.settings.held_out))
        return [Path(os.path.realpath(user_path(path))) for path in named]

    @cached_property
    def _agent_folders(self) -> list[Path]:
        folders = (self.home.config, self.claude, self.codex, self.user / ".prime/agent")
        return [Path(os.path.realpath(folder)) for folder in folders]

    def check(self, path: Path, scope: Scope) -> Path:
        """Return the path without links, or raise ValueError if the model may not be shown it."""
        real = Path(os.path.realpath(path))
        if scope == "project" and not any(map(real.is_relative_to, (self.root, *self._allowed))):
            raise ValueError(f"it leads out of the project. To allow it, add {real} to allow_read")
        if not (self.policy.can_read(real) or (scope == "user" and self._is_users(path, real))):
            raise ValueError("it leads to a hidden path")
        return real

    def _is_users(self, path: Path, real: Path) -> bool:
        """Whether a hidden file is one of the user's instructions, and not a key beside them."""
        if path.suffix.lower() != ".md" or any(map(real.is_relative_to, self._denied)):
            return False
        folder = Path(os.path.realpath(path.parent))
        if folder in self._agent_folders and path.is_symlink():  # as dotfile managers make
            return resolve(folder / path.readlink(), self.policy.writable) == real
        return real.suffix.lower() == ".md" and any(map(real.is_relative_to, self._agent_folders))

    def read(self, path: Path, scope: Scope, *, cut: bool = False) -> str:
        """Read a file that passes `check`. With `cut`, a huge one gives its start."""
        if not (real := self.check(path, scope)).is_file():
            raise ValueError("it is not a file")
        # No link is followed from here on, as a cell could have made one since the check.
        top = self.root if real.is_relative_to(self.root) else real.parent
        data = next(SafeFolder(top).chunks(str(real.relative_to(top))), b"")
        if cut and len(data) > FILE_LIMIT:
            data = data[: data.rfind(b"\n", 0, FILE_LIMIT) + 1 or FILE_LIMIT]
        return as_text(data, path)

    @contextmanager
    def skipping(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            self.problems.append(f"Skipping {what}: {why}.")

    def note_hidden(self, path: Path, by: Path) -> None:
        if os.path.realpath(path) != os.path.realpath(by):
            self.remarks.append(f"{path} is hidden by {by}.")

    def note_ignored(self, path: Path, fields: Mapping[str, str], *names: str) -> None:
        if present := [name for name in names if fields.get(name.lower())]:
            self.remarks.append(f"Not honoured in {path}: {', '.join(present)}.")

    def markdown_files(self, top: Path, scope: Scope) -> list[Path]:
        """Find the Markdown files in a folder and its subfolders, which may be links."""
        found = []
        todo = [(top, 0)] if os.path.isdir(top) else []
        seen = set()
        left = _MOST_ENTRIES
        while todo and left > 0:
            folder, depth = todo.pop()
            with self.skipping(f"the folder {folder}"):
                real = self.check(folder, scope) if scope == "project" else folder.resolve()
                names = [] if real in seen else sorted(os.listdir(folder))[:left]
                seen.add(real)
                left -= len(names)
                for path in (folder / name for name in names if name[0] != "."):
                    if os.path.isdir(path):
                        todo += [(path, depth + 1)] if depth < _DEEPEST else []
                    elif path.suffix.lower() == ".md":
                        found.append(path)
        return sorted(found)
