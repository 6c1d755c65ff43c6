"""Find the work that children have left in their worktrees, and tell the user how to get it."""

import shlex
from collections.abc import Iterable

from msgspec import Struct

from hames import workspace
from hames.config import HamesError
from hames.journal import Folder
from hames.journal.changes import printable
from hames.wire.text import encodable, first_few


class UnmergedChild(Struct, frozen=True):
    id: str
    name: str
    parent: str
    path: str  # of its worktree
    files: list[str]  # from the repository's top

    @property
    def text(self) -> str:
        files = first_few([*map(printable, self.files)], 8)
        request = shlex.quote(f"Merge the work of your child {self.name}.")
        return (
            f"The child {self.name} has work that was not merged: {files}. It is in {self.path}.\n"
            f"To have it merged: hames send {self.parent} {request}"
        )


def unmerged_children(
    folder: Folder, children: Iterable[tuple[str, str, str]]
) -> list[UnmergedChild]:
    """Look at each child, given by id, name and parent. It blocks."""
    found = []
    for id, name, parent in children:
        if not (path := folder.worktree(id)).is_dir():
            continue
        try:
            files = [*map(encodable, workspace.unmerged_paths(path))]
        except HamesError:
            files = ["(its files cannot be compared)"]
        if files:
            found.append(UnmergedChild(id, name, parent, encodable(str(path)), files))
    return found
