"""Notice that a file which git tracks was changed while the gates ran.

The pass is then about other code than the user has. Nothing tells their edit from a gate's own
write, so a file counts as the gates' own once it has changed in two runs in a row.
"""

import asyncio
from pathlib import Path

from hames.agent import Tree
from hames.sandbox import find_repository
from hames.workspace import git
from hames.workspace.folder import ctime_of


class EditsDuringGates:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._before: dict[str, int | None] = {}
        self._changed_last_time: set[str] = set()
        self._written_by_gates: set[str] = set()

    async def begin(self) -> None:
        self._before = await asyncio.to_thread(_change_times, self._tree.cwd)

    async def found(self) -> bool:
        """Whether a file has changed since `begin`, other than one that the gates rewrite."""
        changed = await asyncio.to_thread(_changed, self._before)
        self._written_by_gates |= changed & self._changed_last_time
        self._changed_last_time = changed
        return not changed <= self._written_by_gates


def _change_times(workspace: Path) -> dict[str, int | None]:
    if not (repository := find_repository(workspace)):
        return {}
    paths = (f"{repository.root}/{name}" for name in git.tracked(repository))
    return {path: ctime_of(path) for path in paths if path.startswith(f"{workspace}/")}


def _changed(before: dict[str, int | None]) -> set[str]:
    return {path for path, time in before.items() if ctime_of(path) != time}
