"""Watching git's hooks and settings, which run outside any sandbox when the user next calls git."""

import glob
import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hames.base.parsing import regex
from hames.sandbox.repository import find_repository, separate_git_dir, working_tree
from hames.wire.text import encodable
from hames.workspace.folder import SafeFolder, stamp_of

_HOOKS_PATH = regex(rb'^[ \t]*hookspath[ \t]*=[ \t]*"?([^"\r\n\0]+?)"?[ \t\r]*$', re.I | re.M)
_INCLUDED = regex(rb'^[ \t]*path[ \t]*=[ \t]*"?([^"\r\n\0]+?)"?[ \t\r]*$', re.I | re.M)
_SHOWN = 20_000  # bytes of a file that a diff covers


class _Version(NamedTuple):
    digest: bytes = b""
    start: bytes = b""


Versions = dict[str, _Version]  # by the name that the user knows a file by


def differences(old: Versions, new: Versions) -> dict[str, str]:
    pairs = {n: (old.get(n, _Version()), new.get(n, _Version())) for n in sorted(old | new)}
    return {name: _diff(*pair) for name, pair in pairs.items() if pair[0] != pair[1]}


class GitWatch:
    def __init__(self, workspace: Path) -> None:
        self._root = workspace.resolve()
        self._stamps: dict[str, int | None] = {}
        self.versions = self._read()

    def changes(self) -> dict[str, str]:
        """Return a diff for each file that changed since construction or the last call."""
        if all(_stamp_at(path) == stamp for path, stamp in self._stamps.items()):
            return {}
        old, self.versions = self.versions, self._read()
        return differences(old, self.versions)

    def _read(self) -> Versions:
        self._stamps = {}
        versions = {}
        for name, path in self._files().items():
            self._stamps[path] = _stamp_at(path)
            with suppress(OSError):
                mode = os.lstat(path).st_mode
                if not stat.S_ISDIR(mode):
                    real = Path(os.path.realpath(path))  # a hook is often a link to a script
                    self._stamps[str(real)] = _stamp_at(str(real))
                    data = SafeFolder(real.parent).read(real.name)
                    digest = hashlib.sha256(b"%d %b %b" % (mode, bytes(real), data)).digest()
                    versions[encodable(name)] = _Version(digest, data[:_SHOWN])
        return versions

    def _files(self) -> dict[str, str]:
        """Return the paths to watch, by the names that the user knows them by."""
        files = {".git": f"{self._root}/.git"}
        if repository := find_repository(self._root):
            top, own, common = repository.root, repository.git_dir, repository.common_dir
        elif separate := separate_git_dir(top := working_tree(self._root)):
            own = common = separate
        else:
            return files
        files |= {f".git/{name}": f"{own}/{name}" for name in ("config.worktree", "commondir")}
        files[".git/modules"] = f"{common}/modules"
        hook_folders = {}
        for module in ("", *glob.glob("modules/*/", root_dir=common)):
            files[f".git/{module}config"] = f"{common}/{module}config"
            hook_folders[f".git/{module}hooks"] = f"{common}/{module}hooks"
        with suppress(OSError):
            config = SafeFolder(common).read("config")
            for name in map(os.fsdecode, _INCLUDED.findall(config)):
                files[f".git/{name}"] = os.path.join(common, os.path.expanduser(name))
            for name in map(os.fsdecode, _HOOKS_PATH.findall(config)):
                name = os.path.normpath(name)
                # husky's hooks in `.husky/_` call the scripts in `.husky`.
                for folder in {name, name.removesuffix("/_")}:
                    hook_folders[folder] = os.path.join(top, os.path.expanduser(folder))
        for label, folder in hook_folders.items():
            files[label] = folder
            with suppress(OSError):
                hooks = (n for n in os.listdir(folder) if "." not in n)  # as git names them
                files |= {f"{label}/{name}": f"{folder}/{name}" for name in hooks}
        return files


def _diff(old: _Version, new: _Version) -> str:
    import difflib

    before, after = (each.start.decode(errors="replace").splitlines() for each in (old, new))
    lines = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
    lines = [line for line in lines if not line.startswith("@@")]
    if len(new.start) == _SHOWN:
        lines.append(
            f"(Read past its first {_SHOWN:,} bytes yourself. Version {new.digest.hex()}.)"
        )
    return "\n".join(lines)


def _stamp_at(path: str) -> int | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISLNK(status.st_mode):
        with suppress(OSError):
            return stamp_of(status) + stamp_of(os.stat(path))
    return stamp_of(status)
