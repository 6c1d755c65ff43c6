"""Common packages for `tools = "shell"`, so that the lab's baseline has what the kernel has."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from hames.guest import origins, packages
from hames.guest.link import HostError
from hames.wire.packages import USUAL

_IMPORT = re.compile(r"\bfrom +(\w+)[\w.]* +import\b|\bimport +([\w., ]+)")
_SCRIPT = re.compile(r"[\w./-]+\.py\b")
_LONGEST = 100_000  # characters that are read of a script


def with_packages(command: str) -> str:
    """Point `command` at the kernel's Python if it imports a common package that its own lacks.

    A project with a virtual environment keeps it, as it does in a kernel's commands.
    """
    wanted = [name for name in _usual_imports(command) if not origins.project_source(name)]
    if not wanted or os.environ.get("VIRTUAL_ENV") or _has_all(wanted):
        return command
    for name in wanted:
        with contextlib.suppress(HostError):  # the command's own import error tells the model
            packages.provide(name)
    store = os.pathsep.join(filter(packages.is_in_store, sys.path))
    programs = shlex.quote(os.path.dirname(sys.executable))
    return f'export PATH={programs}:"$PATH" PYTHONPATH={shlex.quote(store)}; {command}'


def _usual_imports(command: str) -> list[str]:
    """Return the common packages imported by the command, or by a script that it names."""
    texts = [command]
    for path in map(Path, _SCRIPT.findall(command[:_LONGEST])):
        if os.path.isfile(path):
            with contextlib.suppress(OSError), path.open(errors="replace") as file:
                texts.append(file.read(_LONGEST))
    clauses = (module or modules for module, modules in _IMPORT.findall("\n".join(texts)))
    names = (re.split(r"[. ]", each.strip())[0] for text in clauses for each in text.split(","))
    return sorted(USUAL.keys() & set(names))


def _has_all(names: list[str]) -> bool:
    if not (python := shutil.which("python3")):
        return False
    probe = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {names})))"
    return subprocess.run([python, "-c", probe], capture_output=True).returncode == 0
