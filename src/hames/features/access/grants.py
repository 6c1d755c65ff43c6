"""What the user has allowed: in the root's journal, or for a project in hames's own folder."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hames.agent import Tree, sandboxes
from hames.base import jsonl
from hames.base.paths import within
from hames.config import UsageError
from hames.config.paths import project_root
from hames.journal import events as e
from hames.sandbox.paths import resolve

_VERSION = 1


class _Header(msgspec.Struct):
    version: int
    project: str


class Grants:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._project = project_root(tree.project)
        self._top = project_root(tree.cwd)  # it differs in a worktree
        name = hashlib.sha256(bytes(self._project)).hexdigest()[:32]
        self._file = tree.home.config / "allowed" / f"{name}.jsonl"
        self._size = 0
        self._for_project: dict[e.Access, e.Scope] = {}

    def all(self) -> dict[e.Access, e.Scope]:
        self._read_project()
        own = {each.access: each.scope for each in self._tree.root.state.grants}
        return own | self._for_project

    def add(self, access: e.Access, scope: e.Scope) -> None:
        if access.kind == "write":
            _create(Path(access.target))
        event = e.Granted(access, scope)
        if scope == "project":
            self._append(event)
        self._tree.root.record(event)
        self.apply()

    def revoke(self, access: e.Access, *, used: bool = False) -> None:
        event = e.Revoked(access, used)
        if self.all().get(access) == "project":
            self._append(event)
        self._tree.root.record(event)
        self.apply()

    def apply(self) -> None:
        """Pass the paths and hosts on to the sandbox. Other sessions can change a project's."""
        granted = tuple(access for access in self.all() if access.kind != "command")
        if granted != self._tree.granted:
            self._tree.granted = granted
            sandboxes.changed(self._tree)

    def _append(self, event: e.Granted | e.Revoked) -> None:
        header = _Header(_VERSION, str(self._project))
        event = _moved(event, self._top, self._project)
        jsonl.append(self._file, event, header=header, durable=True)

    def _read_project(self) -> None:
        size = 0
        with contextlib.suppress(OSError):
            size = os.stat(self._file).st_size
        if size == self._size:
            return
        self._size, self._for_project = size, {}
        header = next(jsonl.read(self._file, _Header), None)
        if header and header.version > _VERSION:
            text = f"{self._file} has format version {header.version}. Upgrade hames to use it."
            self._tree.root.notice(text, "warning", once=True)
            return
        for stored in jsonl.read(self._file, e.Granted | e.Revoked):
            event = _moved(stored, self._project, self._top)
            self._for_project.pop(event.access, None)
            if isinstance(event, e.Granted):
                self._for_project[event.access] = "project"


def _moved(event: e.Granted | e.Revoked, old: Path, new: Path) -> e.Granted | e.Revoked:
    """A command that is allowed in the project is allowed at the same place in a worktree."""
    access = event.access
    if not (access.cwd and within(Path(access.cwd), old)):
        return event
    return replace(event, access=replace(access, cwd=str(new / Path(access.cwd).relative_to(old))))


def real_path(path: str) -> Path:
    real = None if "\0" in path else resolve(path)
    if not (real and str(real).isprintable()):
        raise UsageError(f"{path!r} is not a path that can be allowed.")
    return real


def checked_path(tree: Tree, path: str) -> Path:
    """The real path to grant. Raises UsageError for one that no grant can open."""
    real = real_path(path)
    sealed = (tree.home.config, tree.home.data, tree.settings.held_out)
    if any(folder and within(real, folder) for folder in sealed):
        refusal = f"{real} is hames's own or held out, so nobody can allow it."
        if within(real, tree.folder.worktree(tree.folder.root).parent):
            refusal += f" A worktree lies apart from the user's {tree.project}: give a full path."
        raise UsageError(refusal)
    return real


def to_be_made(path: Path) -> str:
    """What a grant to write a missing path will create, as a rule needs something to hold on to."""
    if os.path.lexists(path):
        return ""
    return "an empty file" if path.suffix else "a folder"


def _create(path: Path) -> None:
    if resolve(path) != path:
        raise UsageError(f"{path} has become a link since it was asked for. Deny the request.")
    try:
        if to_be_made(path):
            (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
        if to_be_made(path):
            path.touch(exist_ok=False)
    except OSError as error:
        raise UsageError(f"Cannot create {path}: {error.strerror}.") from None
