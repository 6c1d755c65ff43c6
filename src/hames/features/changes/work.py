"""A session's changes, or one turn's, read from its journal and the workspace's checkpoints."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from hames.config import Home, Settings, UsageError
from hames.features.changes.comparing import Comparison
from hames.features.changes.listing import LAST_TURN, Listing
from hames.journal import Folder
from hames.journal import events as e
from hames.journal.catalog.presence import is_open
from hames.journal.reading import parse
from hames.wire.text import counted, first_few
from hames.workspace import Checkpoints, Past, records
from hames.workspace.changes import NetChange, net_changes, without_ignored
from hames.workspace.store import Store

_RELEVANT_LINES = tuple(
    b'{"type":"%b"' % kind
    for kind in b"session configured worktree forked checkpoint ended changed".split()
)
_CELL_LINE, _OUTPUT_LINE = b'{"type":"cell"', b'{"type":"output"'


class _History:
    """What a root's journal says about its turns."""

    def __init__(self, journal: Path) -> None:
        self.cwd = ""
        self._is_in_worktree = False
        self.origins: dict[str, float] = {}
        self.first_checkpoint = ""
        self.ended = 0
        self.cell_is_open = False
        self.with_cells: set[int] = set()  # the turns that ran any
        self.lists: dict[int, e.Changed] = {}
        self.folders: dict[int, str] = {}  # where each turn ended
        with journal.open("rb") as file:
            for line in file:
                if line.startswith(_CELL_LINE):
                    self.with_cells.add(self.ended + 1)
                    self.cell_is_open = True
                elif line.startswith(_OUTPUT_LINE):
                    self.cell_is_open = False
                elif line.startswith(_RELEVANT_LINES):
                    self._add(parse(line, 0))

    def _add(self, event: e.Event | None) -> None:
        match event:
            case e.Started() | e.Configured() if not self._is_in_worktree:
                self.cwd = event.cwd or self.cwd
            case e.Worktree():
                self.cwd, self._is_in_worktree = event.cwd, True
            case e.Forked():
                self.origins[event.origin] = event.time
            case e.Checkpointed():
                self.first_checkpoint = self.first_checkpoint or event.id
            case e.Ended():
                self.ended += 1
                self.folders[self.ended] = self.cwd
            case e.Changed():
                self.lists[event.turn] = event

    @property
    def last_turn(self) -> int:
        """The one under way if it has run a cell, or else the last one that ended."""
        return max([self.ended, *self.with_cells])


class Work:
    """The changes that `opened` has found."""

    def __init__(self, home: Home, root: str, turn: int | None) -> None:
        self._history = history = _History(Folder.of(home, root).existing(root))
        self._has_host = is_open(home, root)
        self._past = Past(root, history.origins)
        if turn and not 1 <= turn <= history.last_turn:
            had = counted(history.last_turn, "turn")
            raise UsageError(f"There is no turn {turn}. This session has had {had}.")
        self.turn = max(history.last_turn, 1) if turn == LAST_TURN else turn
        self.cwd = Path(history.folders.get(self.turn or 0, history.cwd))
        self.checkpoints = Checkpoints(home, self.cwd, Settings())
        self.changes: list[NetChange] = []
        self.gaps: list[str] = []  # why other files may have changed too
        self.remarks: list[str] = []
        self._store: Store | None = None

    def read(self, store: Store | None) -> None:
        self._store = store
        history = self._history
        if self.turn is None:
            self._read_session()
        elif listed := history.lists.get(self.turn):
            self._read_turn(listed)
        elif self.turn == 1:
            self._read_session(only_turn=1)
        else:
            self._read_open_turn(self.turn)
        self._add_listed_doubts()
        for turn, listed in history.lists.items():
            if listed.unknown and self.turn in (None, turn):
                self.gaps.append(f"The changes of turn {turn} are not all known. {listed.unknown}")
        if history.last_turn > history.ended and self.turn in (None, history.last_turn):
            if self._has_host:
                self.remarks.append(
                    "The turn has not ended. A cell's changes show once it has run."
                )
            elif history.cell_is_open:
                self.gaps.append(
                    "A cell was cut off. Its changes show once the session is resumed."
                )
            else:
                self.remarks.append("The turn has not ended.")
        others = [str(turn) for turn, listed in history.lists.items() if listed.files]
        if self.turn and others and not (self.changes or self.gaps):
            self.remarks.append(f"Turns that changed files: {first_few(others[::-1], 10)}.")

    def _add_listed_doubts(self) -> None:
        """Only a turn's list knows of the user's edits to protected files while a cell ran."""
        unsure = {
            name
            for turn, listed in self._history.lists.items()
            for name, doubt in listed.doubts.items()
            if doubt == "unsure" and self.turn in (None, turn)
        }
        self.changes = [
            each._replace(doubt="unsure") if each.name in unsure and each.doubt != "both" else each
            for each in self.changes
        ]

    def _read_session(self, only_turn: int | None = None) -> None:
        history, store = self._history, self._store
        if only_turn and history.last_turn > only_turn:
            self.gaps.append(f"The changes of turn {only_turn} were not recorded apart.")
            return
        starts = [listed.steps[0] for listed in history.lists.values() if listed.steps]
        first = store and records.load(store, records.CHECKPOINT + history.first_checkpoint)
        if store:
            since = min([*starts, first.number]) if first else 0
            changes = net_changes(store, self._past, since, one_turn=False)
            self.changes = without_ignored(store, self._past.session, changes)
        if not history.with_cells:
            return
        if first and first.version == 1:
            self.gaps.append("An older hames began this session, and did not record its changes.")
        elif history.first_checkpoint and not first:
            self.gaps.append(
                "This session's earliest changes are no longer kept (checkpoint_space), or were "
                "made in another folder."
            )
        elif not (first or history.lists):
            self.gaps.append("This session has no checkpoints, so its changes were not recorded.")

    def _read_turn(self, listed: e.Changed) -> None:
        if self._store and len(listed.steps) == 2:
            since, until = listed.steps
            changes = net_changes(self._store, self._past, since, until, one_turn=True)
            self.changes = [each for each in changes if listed.more or each.name in listed.files]
        if lost := sorted(listed.files.keys() - {change.name for change in self.changes}):
            self.gaps.append(
                f"The changes to {first_few(lost, 10)} are no longer kept (checkpoint_space)."
            )

    def _read_open_turn(self, turn: int) -> None:
        """Read a turn that has no list, which it gets after its end."""
        previous = self._history.lists.get(turn - 1)
        if self._store and previous and previous.steps and turn == self._history.last_turn:
            changes = net_changes(self._store, self._past, previous.steps[-1], one_turn=True)
            self.changes = without_ignored(self._store, self._past.session, changes)
        else:
            self.gaps.append(f"The changes of turn {turn} were not recorded apart.")

    def narrow(self, paths: Sequence[str]) -> None:
        """Keep the changes at or beneath these paths, or that match them as globs."""
        if paths := [path.removeprefix("./").rstrip("/") for path in paths]:
            self.changes = [
                change for change in self.changes if any(_matches(change, each) for each in paths)
            ]

    def compare(self, change: NetChange) -> Comparison:
        assert self._store
        return Comparison(self._store, self.checkpoints.folder, change)

    def listing(self, offset: int = 0, limit: int | None = None) -> Listing:
        files = [self.compare(change).row(quick=True) for change in self.changes[offset:][:limit]]
        notes = self.gaps + self.remarks
        return Listing(self.turn, len(self.changes), files, not self.gaps, notes)


def _matches(change: NetChange, path: str) -> bool:
    is_beneath = path in ("", ".") or f"{change.path}/".startswith(f"{path}/")
    return is_beneath or change.name == path or fnmatchcase(change.path, path)


@contextmanager
def opened(home: Home, root: str, turn: int | None = None) -> Iterator[Work]:
    """Read a session's changes, or one turn's. It blocks, needs no host and writes nothing."""
    work = Work(home, root, turn)
    if work.checkpoints.exists:
        with work.checkpoints.reading() as store:
            work.read(store)
            yield work
    else:
        work.read(None)
        yield work
