"""Find the project's editable installs in a Python environment that a worktree has no copy of."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hames.guest.environment import project_venv
from hames.workspace.folder import SafeFolder

_MAPPING = re.compile(r"^MAPPING\b.*", re.M)  # setuptools: each package's name and its folder
_NAMED = re.compile(r"""(?<![^\s'"=(;&|])(~|\$HOME|\$\{HOME\})?(/[^\s'";&|]+)/bin/""")
_MAPPED = re.compile(r": '([^']+)'")


def editable_folders(
    top: Path, cwd: Path, env: Mapping[str, str], commands: Sequence[str] = ()
) -> list[Path]:
    """The folders, relative to `top`, from which a command in `cwd` would import the project.

    Besides the active environment, it looks in those whose programs `commands` name by path.
    """
    python = shutil.which("python3", path=env.get("PATH"))
    active = env.get("VIRTUAL_ENV") or env.get("CONDA_PREFIX") or (python and f"{python}/../..")
    prefixes = [active] if active and not project_venv(cwd) else []
    for home, named in _NAMED.findall(" ".join(commands)):
        prefixes.append(env.get("HOME", "") + named if home else named)
    sites = (
        site
        for prefix in prefixes
        for site in Path(os.path.normpath(prefix)).glob("lib/python*/site-packages")
    )
    found = (Path(os.path.realpath(each)) for site in sites for each in _import_paths(site))
    return list(dict.fromkeys(each.relative_to(top) for each in found if each.is_relative_to(top)))


def _import_paths(site: Path) -> Iterator[str]:
    folder = SafeFolder(site.resolve())
    for file in sorted(site.glob("*.pth")):
        lines = os.fsdecode(folder.read(file.name)).splitlines()
        yield from (line.strip() for line in lines if line.startswith("/") and "\0" not in line)
    for file in sorted(site.glob("__editable__*_finder.py")):
        for line in _MAPPING.findall(os.fsdecode(folder.read(file.name))):
            yield from map(os.path.dirname, _MAPPED.findall(line))
