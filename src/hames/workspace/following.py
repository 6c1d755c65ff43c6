"""Bring the record of a large workspace up to date by looking only at what has changed."""

from hames.workspace import git
from hames.workspace.checkpoints import Checkpoints
from hames.workspace.folder import covers, ctime_of
from hames.workspace.notices import Notices
from hames.workspace.records import Record
from hames.workspace.snapshot import DECIDING_NAMES, Survey, read_files
from hames.workspace.store import Store


class Follower:
    """Follows the folders that its surveys list, and the HEAD of each repository among them."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.notices = Notices(checkpoints.folder.root)
        self._heads: dict[str, dict[str, int | None]] = {}  # files' ctimes, by the path of `.git`

    def survey(self, checkpoints: Checkpoints, within: set[str] | None = None) -> Survey:
        listed = checkpoints.survey(within=within, before_listing=self.notices.add)
        for path, repository in listed.repositories.items():
            files = map(str, git.head_files(repository))
            self._heads[path] = {file: ctime_of(file) for file in files}
        return listed

    def is_quiet(self) -> bool:
        return self.notices.is_quiet() and not self._moved_heads()

    def updated(
        self, checkpoints: Checkpoints, store: Store, last: Record, started: int, *, storing: bool
    ) -> Record | None:
        """Return `last` with the changes since, or None if only a whole scan can find them."""
        if (named := self.notices.take()) is None:
            return None
        paths = {_affected_by(path) for path in named} | self._moved_heads()
        if "" in paths:
            return None
        emptied = self.notices.drop(paths)
        self._heads = {path: each for path, each in self._heads.items() if not covers(paths, path)}
        listed = self.survey(checkpoints, paths)
        new = read_files(checkpoints.folder, store, listed, started, storing=storing, is_part=True)
        old = last.snapshot({})
        new.left_out |= {path for path in old.left_out if not covers(paths, path)}
        kept = {path: entry for path, entry in old.unstored.items() if not covers(paths, path)}
        new.unstored = kept | new.unstored
        entries = {path: entry for path, entry in new.entries.items() if covers(paths, path)}
        listing = store.replace_entries(last.entries, paths, emptied, entries)
        return Record.listed(listing, new, last.session)

    def _moved_heads(self) -> set[str]:
        return {
            path
            for path, ctimes in self._heads.items()
            if any(ctime_of(file) != ctime for file, ctime in ctimes.items())
        }


def _affected_by(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return folder if name in DECIDING_NAMES else path
