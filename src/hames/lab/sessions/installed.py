"""Find what a folder's gates need that no checkpoint holds: its installed packages."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hames.config import project_root, read_small
from hames.guest.environment import project_venv
from hames.lab.tasks.task import Checkout, digest
from hames.workspace.editable import editable_folders
from hames.workspace.folder import SafeFolder
from hames.workspace.ignored import holds_packages, is_cache
from hames.workspace.snapshot import ignored_paths

_GENERATED = "_version.py"  # build tools write it, and the package does not import without it
_SITES = "lib/python*/site-packages"


def checkout_of(
    folder: Path, env: Mapping[str, str], also: Sequence[Path]
) -> tuple[Checkout, list[str]]:
    """Describe the folder for trials. Also return the ignored paths that they do not get.

    Those may be secret, or built from a later solution. `also` names some to copy all the same.
    """
    files = SafeFolder(folder)
    packages, others = list[str](), list[str]()
    for path in sorted(ignored_paths(files)):
        with suppress(PermissionError):
            if not is_cache(path, listing := files.list(path)):
                (packages if holds_packages(path, listing) else others).append(path)
    extra = [str(path.relative_to(folder)) for path in also if path.is_relative_to(folder)]
    extra += [path for path in others if os.path.basename(path) == _GENERATED]
    venv = project_venv(folder)
    outside = venv.resolve() if venv and not venv.resolve().is_relative_to(folder) else None
    active = venv.resolve() if venv else _active_environment(env)
    places = [*(folder / path for path in packages), *([active] if active else [])]
    sites = sorted({site for place in places for site in place.glob(_SITES)})
    top = project_root(folder)
    hidden = [path for site in sites for path in _own_copies(site, folder, top)]
    hidden += [place / ".cache" for place in places if place.name == "node_modules"]
    imports = []
    if active and not active.is_relative_to(folder):  # a copy's own paths are rewritten
        imports = editable_folders(folder, Path("/"), {"VIRTUAL_ENV": str(active)})
    checkout = Checkout(
        folder=str(folder),
        copied=tuple(sorted({*packages, *extra})),
        readable=tuple(sorted({str(p) for p in places if outside == p or p.is_relative_to(top)})),
        hidden=tuple(sorted(set(map(str, hidden)))),
        venv=str(outside or ""),
        imports=tuple(map(str, imports)),
        version=_version([*sites, *(folder / path for path in (*packages, *extra))]),
    )
    return checkout, [path for path in others if path not in extra]


def _active_environment(env: Mapping[str, str]) -> Path | None:
    python = shutil.which("python3", path=env.get("PATH"))
    prefix = (
        env.get("VIRTUAL_ENV") or env.get("CONDA_PREFIX") or (python and Path(python).parents[1])
    )
    return Path(prefix).resolve() if prefix else None


def _own_copies(site: Path, folder: Path, top: Path) -> Iterator[Path]:
    """Yield what a plain install of the project put there. It may be of a later version."""
    name = _project_name(folder)
    for info in site.glob("*.dist-info"):
        with suppress(ValueError, AttributeError, OSError):
            source = json.loads(read_small(info / "direct_url.json") or b"{}")
            if source.get("dir_info", {}).get("editable"):
                continue
            is_local = Path(unquote(urlsplit(source.get("url", "")).path)).is_relative_to(top)
            if is_local or _plain(info.name.partition("-")[0]) == name:
                paths = (row.split(",")[0] for row in (info / "RECORD").read_text().splitlines())
                tops = {
                    path if "__pycache__/" in path[:12] else path.split("/")[0] for path in paths
                }
                yield from (site / each for each in tops - {"", "..", info.name})


def _project_name(folder: Path) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return _plain(
            tomllib.loads(read_small(folder / "pyproject.toml").decode())["project"]["name"]
        )
    return ""


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _version(paths: list[Path]) -> str:
    """A digest that changes when a package is installed, removed or upgraded."""
    facts: list[object] = []
    for path in paths:
        with suppress(OSError):
            if path.is_dir():
                names = os.listdir(os.fsencode(path))
                facts.append(sorted(n for n in names if not n.startswith((b".", b"__pycache__"))))
                path = path / ".package-lock.json"  # npm's record of what it installed
            facts.append((path.stat().st_size, path.stat().st_mtime_ns))
    return digest(facts)
