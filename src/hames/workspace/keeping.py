"""Put the user's protected files back, and keep each version that could otherwise be lost."""

import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hames.config import HamesError
from hames.workspace.aside import move_aside
from hames.workspace.folder import (
    Listing,
    SafeFolder,
    ancestors,
    covers,
    explained,
    is_file_or_link,
)
from hames.workspace.judging import Change, Review
from hames.workspace.ownership import Ownership
from hames.workspace.store import Store

_LARGEST_COPIED = 1_000_000
_MOST_COPIED = 200


class Versions:
    """Keeps files beneath `kept`, and notes in the `review` where they are or what went wrong."""

    def __init__(self, root: Path, kept: Path, store: Store, review: Review) -> None:
        self._root, self._kept = root, kept
        self._store, self._review = store, review

    def undo(self, record: Ownership, changes: list[Change]) -> list[Change]:
        """Restore the user's versions. Return the changes that could not be undone."""
        workspace = SafeFolder(self._root, force=True)
        review = self._review
        try:
            with explained("put the protected files back"):
                if in_the_way := _in_the_way(workspace, (change.path for change in changes)):
                    review.kept = move_aside(workspace, in_the_way, self._kept)
                for path in list(record.agents.keys() - record.users.keys()):
                    if covers(in_the_way, path):
                        del record.agents[path]
                for change in changes:
                    entry = record.users[change.path]
                    workspace.put(change.path, entry.mode, self._store.chunks(entry.content))
                    review.undone.append(change)
        except HamesError as error:
            review.problem = str(error)
        return changes[len(review.undone) :]

    def keep_copies(self, files: Listing) -> None:
        """Copy files that are only presumed to be the agent's, since it may now overwrite them."""
        workspace = SafeFolder(self._root)
        small = [path for path, status in files.items() if status.st_size <= _LARGEST_COPIED]
        if paths := [path for path in small if is_file_or_link(files[path].st_mode)]:
            with self._trying("copy new files under the protected paths"):
                copies = self._new_folder()
                for path in paths[:_MOST_COPIED]:
                    with suppress(FileNotFoundError, PermissionError):
                        copies.put(path, files[path].st_mode, workspace.chunks(path))
                self._review.copies = self._kept

    def keep_earlier(self) -> None:
        """Copy out the earlier versions of doubted files, which may be the user's only copies."""
        if self._review.replaced:
            with self._trying("copy the earlier versions of protected files"):
                copies = self._new_folder()
                for path, entry in self._review.replaced.items():
                    copies.put(path, entry.mode, self._store.chunks(entry.content))
                self._review.earlier = copies.root

    def _new_folder(self) -> SafeFolder:
        return SafeFolder(move_aside(SafeFolder(self._root), (), self._kept))

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            with explained(action):
                yield
        except HamesError as error:
            self._review.problem = self._review.problem or str(error)


def _in_the_way(workspace: SafeFolder, paths: Iterable[str]) -> set[str]:
    """Return what exists at these paths, or in place of a folder that leads to one."""
    found = set()
    for path in paths:
        for place in (path, *ancestors(path)):
            if status := workspace.status(place):
                if place == path or not stat.S_ISDIR(status.st_mode):
                    found.add(place)
                break
    return found
