"""A session keeps its tools when it is resumed from a terminal that lacks them.

Without the Python environment that was active, a gate would fail, or test other code.
"""

import contextlib
import os
from collections.abc import Collection

import msgspec
from msgspec import Struct

from hames.agent import Hames, Tree
from hames.base.files import write_whole

_FILE = "tools.json"
_ENVIRONMENTS = ("CONDA_PREFIX", "VIRTUAL_ENV")  # the later one comes first on PATH


class _Tools(Struct):
    variables: dict[str, str]
    version: int = 1


def setup(hames: Hames) -> None:
    hames.before_open(_restore)
    hames.after_open(_save)


async def _restore(tree: Tree, modes: Collection[str]) -> None:
    try:
        stored = (tree.folder.private / _FILE).read_bytes()
        saved = msgspec.json.decode(stored, type=_Tools).variables
    except (OSError, msgspec.DecodeError):
        return
    path = tree.env.get("PATH", os.defpath).split(os.pathsep)
    for name in _ENVIRONMENTS:
        if not tree.env.get(name) and os.path.isdir(prefix := saved.get(name, "")):
            tree.env[name] = prefix
            path.insert(0, os.path.join(prefix, "bin"))
    path += filter(os.path.isabs, saved.get("PATH", "").split(os.pathsep))
    tree.env["PATH"] = os.pathsep.join(dict.fromkeys(path))
    tree.apply(tree.settings)


async def _save(tree: Tree, modes: Collection[str]) -> None:
    if tree.needs_model:  # it is opened to work, not only to be looked at
        found = {name: tree.visible_env.get(name, "") for name in (*_ENVIRONMENTS, "PATH")}
        tools = _Tools({name: value for name, value in found.items() if value.isprintable()})
        with contextlib.suppress(OSError):
            write_whole(tree.folder.private / _FILE, msgspec.json.encode(tools))
