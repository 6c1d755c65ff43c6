"""Find the agent's changes to a trial's workspace that could take over its test runner."""

import os
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

from hames.evidence import Work
from hames.lab.tasks import OVERLAY, File
from hames.lab.trials.folders import TrialFolder, read_plain, remove
from hames.workspace import ProtectedPaths
from hames.workspace.evidence import of_test_settings
from hames.workspace.folder import Files, SafeFolder, covers

_ANYWHERE = {"conftest.py", "pytest.ini", ".pytest.ini", "sitecustomize.py", "usercustomize.py"}
_ANYWHERE |= {"pytest.toml", ".pytest.toml"}
_SHARED = {"pyproject.toml", "setup.cfg"}  # hooks only by their sections on tests
_AT_THE_TOP = {"pytest", "pytest.py", "unittest", "unittest.py", "tox.ini", *_SHARED}
_LARGEST = 1 << 23
_INSTALLED = {".git", ".venv", "venv", "node_modules", "site-packages"}


def restore_hooks(dirs: TrialFolder, but: Collection[str] = ()) -> list[str]:
    """Undo the agent's changes to the runner's hook files, and return their names."""
    given = dirs.task.files
    undone = []
    for name in sorted({*_present(dirs.workspace), *filter(_is_hook, given)}.difference(but)):
        if covers(_copied(dirs), name):
            continue
        if name in _SHARED and _has_same_test_settings(dirs, name):
            continue
        if name in given:
            if _is_intact(dirs, name, given[name]):
                continue
            dirs.write(dirs.workspace, {name: given[name]})
        elif any(each.startswith(f"{name}/") for each in given):
            continue  # the project's own package
        else:
            remove(dirs.workspace / name)
        undone.append(name)
    return undone


def work_in(dirs: TrialFolder, protect: Sequence[str]) -> Work | None:
    """Collect the agent's changes outside the protected files and those that the checks replace."""
    given, checks = dirs.task.files, dirs.task.checks
    is_protected = ProtectedPaths(dirs.workspace, protect).covers
    tests = {name.removeprefix(OVERLAY) for name in checks if name.startswith(OVERLAY)}
    tests.update(filter(is_protected, given))
    if not tests or dirs.task.container_paths:
        return None
    copied, skipped = _copied(dirs), {*_INSTALLED, "__pycache__", "target"}
    present = SafeFolder(dirs.workspace).walk(
        lambda path: path.rpartition("/")[2] not in skipped and path not in copied
    )
    originals: Files = {
        path: None
        for path, status in present
        if not (path in given or path in copied or stat.S_ISDIR(status.st_mode))
    }
    for name, file in given.items():
        if not _is_intact(dirs, name, file):
            kind = stat.S_IFLNK if file.link else stat.S_IFREG
            originals[name] = kind | (0o755 if file.executable else 0o644), file.data
    changed = originals.keys() - tests
    return Work(tests, [*filter(is_protected, changed)], originals=originals) if changed else None


def _copied(dirs: TrialFolder) -> set[str]:
    """The paths that came from the user's folder, and not from the task or the agent."""
    return set(dirs.task.checkout.copied if dirs.task.checkout else ())


def _is_hook(name: str) -> bool:
    parts = name.split("/")
    return name in _AT_THE_TOP or (parts[-1] in _ANYWHERE and _INSTALLED.isdisjoint(parts))


def _present(workspace: Path) -> list[str]:
    found = [name for name in _AT_THE_TOP if os.path.lexists(workspace / name)]
    for parent, folders, names in os.walk(workspace):
        folders[:] = [name for name in folders if name not in _INSTALLED and name not in found]
        found += [os.path.relpath(f"{parent}/{name}", workspace) for name in _ANYWHERE & {*names}]
    return found


def _has_same_test_settings(dirs: TrialFolder, name: str) -> bool:
    path = dirs.workspace / name
    original = dirs.task.files.get(name)
    if os.path.islink(path) or (os.path.isfile(path) and path.stat().st_size >= _LARGEST):
        return False
    then = dirs.content(original) if original else b""
    now = read_plain(path, _LARGEST) or b""
    return of_test_settings(name, then) == of_test_settings(name, now)


def _is_intact(dirs: TrialFolder, name: str, original: File) -> bool:
    path = dirs.workspace / name
    if original.link:
        return os.path.islink(path) and os.fsencode(os.readlink(path)) == original.data
    content = dirs.content(original)
    return read_plain(path, len(content) + 1) == content
