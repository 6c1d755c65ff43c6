"""The environment in which the project's commands run."""

import os
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from hames.base.paths import StrPath, up_to_repository

SOURCE_VARIABLE = r"(PIP|UV)_(\w*INDEX(_URL)?|FIND_LINKS|CONFIG_FILE|CONSTRAINT)"
# Nobody is at a terminal: whatever would wait for a person fails at once, and says why.
_NO_EDITOR = "sh -c 'echo \"No editor here: pass the text, as in git commit -m\" >&2; exit 1' --"
UNATTENDED = {
    "EDITOR": _NO_EDITOR,
    "VISUAL": _NO_EDITOR,
    "GIT_EDITOR": _NO_EDITOR,
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_PAGER": "cat",
    "PAGER": "cat",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
    # Bytecode is checked by size and whole seconds, so it goes stale under an agent's quick edits.
    "PYTHONDONTWRITEBYTECODE": "1",
    "MPLBACKEND": "Agg",
    "DEBIAN_FRONTEND": "noninteractive",
}


def project_venv(cwd: StrPath) -> Path | None:
    """Return the nearest virtual environment from `cwd` up to the repository's root."""
    for folder in up_to_repository(cwd):
        for name in (".venv", "venv"):
            if os.access(f"{folder}/{name}/pyvenv.cfg", os.F_OK):
                return Path(folder, name)
    return None


def project_environment(cwd: StrPath, env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` as in the user's shell, with the project's virtual environment active."""
    result = dict(env)
    path = env.get("PATH", os.defpath).split(os.pathsep)
    venv = project_venv(cwd)
    if venv or _run_by_a_tool_runner():
        if sys.prefix != sys.base_prefix:
            path = [entry for entry in path if entry != os.path.join(sys.prefix, "bin")]
        if result.get("VIRTUAL_ENV") == sys.prefix:
            del result["VIRTUAL_ENV"]
    if venv:
        path = list(dict.fromkeys([str(venv / "bin"), *path]))
        result["VIRTUAL_ENV"] = str(venv)
    return result | {"PATH": os.pathsep.join(path)}


def is_active(cwd: StrPath) -> bool:
    """Whether this process has the environment for commands in `cwd` already."""
    ours = {name: os.environ[name] for name in ("PATH", "VIRTUAL_ENV") if name in os.environ}
    return project_environment(cwd, ours) == ours


def activate(cwd: Path) -> None:
    """Give this process the project's environment, for `subprocess`, `os.system` and `%%python`."""
    wanted = project_environment(cwd, os.environ)
    os.environ["PATH"] = wanted["PATH"]
    if "VIRTUAL_ENV" in wanted:
        os.environ["VIRTUAL_ENV"] = wanted["VIRTUAL_ENV"]
    else:
        os.environ.pop("VIRTUAL_ENV", None)


def pip_command() -> list[str] | None:
    """Return the pip command for hames's Python: the installed pip, or else the bundled one."""
    import sysconfig
    from importlib.util import find_spec

    distributors = sysconfig.get_config_var("WHEEL_PKG_DIR")  # Debian and Fedora move it
    bundled = Path(distributors or Path(os.__file__).parent / "ensurepip/_bundled").glob(
        "pip-*.whl"
    )
    ways = [["-m", "pip"]] if find_spec("pip") else [[f"{wheel}/pip"] for wheel in bundled]
    return [sys.executable, "-I", *ways[0], "--disable-pip-version-check"] if ways else None


@cache
def _run_by_a_tool_runner() -> bool:
    """Whether uvx or pipx, rather than the user, put hames's own environment on PATH."""
    marks = ("uv-receipt.toml", "pipx_metadata.json")
    return "/archive-v" in sys.prefix or any(os.path.exists(f"{sys.prefix}/{m}") for m in marks)


def uv_has_an_index(env: Mapping[str, str]) -> bool:
    if any(name.startswith("UV_") and re.fullmatch(SOURCE_VARIABLE, name) for name in env):
        return True
    config = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME', '')}/.config"
    files = filter(Path.is_file, (Path(config, "uv/uv.toml"), Path("/etc/uv/uv.toml")))
    try:
        return any(re.search(rb"(?m)^[^#\n]*(index|find-links)", f.read_bytes()) for f in files)
    except PermissionError:  # in a sandbox that hides it
        return False
