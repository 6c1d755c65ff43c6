"""What a result depends on, besides its settings and tasks."""

import hashlib
import platform
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from hames.version import __version__

_PACKAGES = ("ipython", "xllamacpp", "pydantic-ai-slim", "arc-agi")
_PROGRAMS = ("git", "bash", "python3")
_NOT_RUN_BY_TRIALS = ("ui/", "integrations/", "lab/verdicts/", "lab/imports/")


@cache
def code_hash() -> str:
    """Hash the source, since a checkout can change without its version changing."""
    top = Path(__file__).parents[1]
    summed = hashlib.sha256()
    for path in sorted(top.rglob("*")):
        name = path.relative_to(top)
        if path.suffix in (".py", ".md") and not name.as_posix().startswith(_NOT_RUN_BY_TRIALS):
            summed.update(bytes(name) + b"\0" + path.read_bytes())
    return summed.hexdigest()[:12]


def surroundings(env: Mapping[str, str], files: Iterable[str]) -> dict[str, str]:
    """Describe the software in use. `files`, programs and local models, go by size and mtime."""
    found = {
        "hames": f"{__version__} ({code_hash()})",
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "locale": env.get("LC_ALL") or env.get("LANG") or "C",
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    for name in _PROGRAMS:
        if program := shutil.which(name, path=env.get("PATH")):
            found[name] = _version(program, env)
    for path in map(Path, files):
        if path.is_file():
            found[str(path)] = f"{path.stat().st_size} bytes, changed {path.stat().st_mtime:.0f}"
    return found


def _version(program: str, env: Mapping[str, str]) -> str:
    try:
        done = subprocess.run(
            [program, "--version"], env=env, cwd="/", capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return "unknown"
    return done.stdout.decode(errors="replace").partition("\n")[0][:80]
