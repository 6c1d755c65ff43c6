"""One row for each session, brought up to date from the journals whenever it is asked for.

Hosts never write the catalog. Each host appends to its root's journal as it opens, so a tree that
was closed when last read, and whose root journal is unchanged, costs one `stat`.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec

from hames.config import Home
from hames.journal import events as e
from hames.journal.catalog.database import using
from hames.journal.catalog.presence import WakeRecord, is_open, wake_records
from hames.journal.events import Question, Task, Worktree
from hames.journal.questions import headline
from hames.journal.reading import Folded, JournalError, load, read_back
from hames.journal.state import Schedule
from hames.models import Usage

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_SCHEMA = """
CREATE TABLE IF NOT EXISTS trees (root TEXT PRIMARY KEY, stamp TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS sessions (
    root TEXT, id TEXT, stamp TEXT, name TEXT, cwd TEXT, updated REAL, data BLOB,
    PRIMARY KEY (root, id)
)
"""
NEEDS_PERSON = ("asking", "error", "limit", "gate_failed", "blocked", "failed", "unreadable")
# What a host may record as it opens or closes a session, or while the session rests.
_NOT_WORK = (
    e.Opened,
    e.Closed,
    e.Configured,
    e.Renamed,
    e.Worktree,
    e.Equipped,
    e.Prefaced,
    e.Versioned,
    e.Tampered,
    e.Flagged,
    e.JobEnded,
    e.Withdrawn,
    e.Custom,
)
_REVISION = 5  # of how a row is worked out. It is in each stamp, so older rows are read again


class Row(msgspec.Struct, kw_only=True, gc=False):
    """A session's summary.

    `status` is `new`, `working`, `asking`, `paused`, how the last run ended, `unfinished` (its host
    died mid-run), `failed` (its host kept crashing) or `unreadable` (see `detail`).
    """

    id: str
    root: str
    parent: str | None = None
    name: str = ""
    title: str = ""
    cwd: str = ""
    model: str = ""
    state: Literal["running", "idle", "inactive"] = "inactive"
    status: str = "new"
    detail: str = ""  # the start of the last answer, or of what went wrong
    needs_person: bool = False
    usage: Usage = Usage()
    total: Usage = Usage()  # with its descendants, deleted ones too
    turns: int = 0
    lines: int = 0
    created: float = 0.0
    updated: float = 0.0  # when it last worked; opening and closing it do not count
    ended: float = 0.0  # when its last run did, unless another is under way
    before_tick: e.Ended | None = None  # the last run's end, while a scheduled prompt is at work
    failed_tick: e.Ended | None = None  # the last scheduled prompt that failed, if another followed
    schedules: list[Schedule] = []
    held_back: list[str] = []  # the ids of those that wait for a message, as after a spent limit
    removed: bool = False
    outage: str = ""  # why it, or a descendant, waits for its provider
    ended_by_provider: bool = False  # `hames revive` resumes it
    questions: list[Question] = []  # the open ones of a root's whole tree
    plan: str = ""  # the status of a root's plan, if it has one
    tasks: tuple[Task, ...] = ()
    worktree: Worktree | None = None  # a root's own

    @property
    def empty(self) -> bool:
        """Whether the session was opened but never used."""
        return not (self.title or self.name or self.status != "new")

    @property
    def scheduled(self) -> bool:
        events = (each.event for each in self.schedules)
        return any(not (each.paused or each.id in self.held_back) for each in events)


_decode = msgspec.msgpack.Decoder(Row).decode


def sessions(
    home: Home, *, root: str | None = None, cwd: Path | None = None, children: bool = True
) -> list[Row]:
    """List sessions: the most recently active tree first, and each parent before its children.

    `cwd` keeps the trees whose root works there. This blocks: from an event loop, use a thread.
    """

    def read(database: Connection, live: set[str]) -> tuple[list[Row], set[str]]:
        found = database.execute(
            "SELECT data FROM sessions WHERE ?1 IS NULL OR root = ?1", (root,)
        ).fetchall()
        return [_decode(data) for (data,) in found], live

    rows, live = _query(home, read)
    marks = wake_records(home)
    roots: list[Row] = []
    families: dict[str, list[Row]] = {}
    for row in rows:
        _set_live_status(row, row.root in live, marks.get(row.root))
        (families.setdefault(row.root, []) if row.parent else roots).append(row)
    wanted = None if cwd is None else str(cwd)
    trees = [
        _arrange(row, families[row.id]) if row.id in families else [row]
        for row in roots
        if wanted in (None, row.cwd)
    ]
    trees.sort(key=lambda tree: tree[0].updated, reverse=True)
    return [row for tree in trees for row in (tree if children else tree[:1])]


def select(home: Home, sql: str, *values: object) -> list[Any]:
    return _query(home, lambda database, _: database.execute(sql, values).fetchall())


def _query(home: Home, read: Callable[[Connection, set[str]], T]) -> T:
    """Refresh the catalog, then call `read` with it and the set of open roots."""
    path = catalog_path(home) if home.sessions.is_dir() else None
    return using(path, _SCHEMA, lambda database: read(database, _refresh(home, database)))


def catalog_path(home: Home) -> Path:
    return home.cache / "catalog-4.db"


def _set_live_status(row: Row, live: bool, wake_record: WakeRecord | None) -> None:
    row.total = row.usage
    row.outage = row.outage if live else ""
    if live:
        row.state = "running" if row.status in ("working", "asking") else "idle"
    elif wake_record and wake_record.state == "failed" and not row.parent:
        row.status = "failed"
        row.detail = wake_record.why
    elif row.status == "working":
        row.status = "unfinished"
    # A child's failure goes to its parent, not to the user.
    row.needs_person = not row.parent and row.status in NEEDS_PERSON


def _arrange(root: Row, descendants: list[Row]) -> list[Row]:
    known = {row.id for row in descendants}
    children: dict[str | None, list[Row]] = {}
    for row in sorted(descendants, key=lambda row: row.created, reverse=True):
        children.setdefault(row.parent if row.parent in known else root.id, []).append(row)
    ordered, todo = [], [root]
    while todo:
        ordered.append(row := todo.pop())
        todo += children.get(row.id, [])
    for row in reversed(ordered):
        for child in children.get(row.id, []):
            row.total += child.total
            row.updated = max(row.updated, child.updated)
            row.outage = row.outage or child.outage
            row.state = "running" if child.state == "running" else row.state
    return [row for row in ordered if not row.removed]


def _refresh(home: Home, database: Connection) -> set[str]:
    known = dict(database.execute("SELECT root, stamp FROM trees"))
    folder = str(home.sessions)
    live = set()
    changed: list[tuple[str, str]] = []
    for root in _listed(folder):
        if not (stamp := _stamp(f"{folder}/{root}/{root}.jsonl")):
            continue
        if known.pop(root, None) != stamp:
            # Asked before the journals are read, so that no later write goes unnoticed.
            if is_open(home, root):
                live.add(root)
            changed.append((root, "" if root in live else stamp))
    for at in range(0, len(changed), 200):  # short transactions keep nobody waiting
        batch = changed[at : at + 200]
        read = [_read_tree(database, home.sessions / root) for root, _ in batch]
        with database:
            for fresh, gone in read:
                database.executemany("REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)", fresh)
                database.executemany("DELETE FROM sessions WHERE root = ? AND id = ?", gone)
            database.executemany(
                "INSERT INTO trees VALUES (?, ?) ON CONFLICT (root) DO UPDATE "
                "SET stamp = excluded.stamp WHERE stamp != excluded.stamp",
                batch,
            )
    if known:
        with database:
            database.execute("PRAGMA secure_delete = ON")
            for table in ("trees", "sessions"):
                database.executemany(f"DELETE FROM {table} WHERE root = ?", zip(known))
    return live


def _read_tree(
    database: Connection, folder: Path
) -> tuple[list[tuple[object, ...]], list[tuple[str, str]]]:
    root = folder.name
    known = dict(database.execute("SELECT id, stamp FROM sessions WHERE root = ?", (root,)))
    fresh: list[tuple[object, ...]] = []
    for file in _listed(str(folder)):
        id = file.removesuffix(".jsonl")
        if id != file and (stamp := _stamp(f"{folder}/{file}")) != known.pop(id, None):
            row = _summary(root, folder / file)
            name, used = (None, None) if row.removed else (row.name, row.title and row.cwd)
            fresh.append((root, id, stamp, name, used, row.updated, msgspec.msgpack.encode(row)))
    return fresh, [(root, id) for id in known]


def _summary(root: str, path: Path) -> Row:
    row = Row(id=path.stem, root=root, parent=None if path.stem == root else root)
    try:
        folded = load(path)
    except JournalError as error:
        return _unreadable(row, path, str(error))
    state = folded.state
    if not (state.cwd or state.title or row.parent):
        return _unreadable(row, path, f"{path} is empty or damaged. Restore it, or delete it.")
    if state.questions:
        row.status = "asking"
        row.questions = list(state.questions.values())
        row.detail = headline(row.questions[0])[:300]
    elif state.has_work:
        row.status = "working"
        row.outage = state.retrying.text if state.retrying else ""
    elif outcome := state.outcome:
        row.status = state.status
        row.detail = state.outcome_text[:300]
        row.ended = outcome.time
        row.ended_by_provider = state.ended_by_provider
    if last := state.outcome_before_tick:
        row.before_tick = e.Ended(last.status, state.outcome_text[:300], time=last.time)
    if (failed := state.requests.failed_tick) and failed != state.outcome:
        row.failed_tick = e.Ended(failed.status, failed.text[:300], time=failed.time)
    row.parent = row.parent and (state.start.parent or root)
    row.name, row.title, row.cwd, row.removed = state.name, state.title, state.cwd, state.removed
    row.model = state.start.model or str(state.settings.get("model") or state.model)
    row.plan = state.plan.status if state.plan else ""
    row.tasks = state.tasks
    row.worktree = state.worktree
    row.usage = state.usage
    row.turns = state.turns
    row.schedules = list(state.schedules.values())
    row.held_back = [id for id, each in state.schedules.items() if state.holds_back(each.event)]
    row.created, row.lines = state.start.time, state.lines
    row.updated = _last_worked(path, folded)
    return row


def _last_worked(path: Path, folded: Folded) -> float:
    with contextlib.suppress(OSError):
        for event in read_back(path, folded.size, folded.state.lines):
            if _is_work(event, folded.state.active):
                return event.time
    return folded.state.updated


def _is_work(event: e.Event, in_run: bool) -> bool:
    if isinstance(event, e.Notice):
        return in_run and event.kind == "retry"
    if isinstance(event, e.Charged):  # hames makes these calls by itself, also after the work
        return event.purpose not in ("refine", "tidy")
    if isinstance(event, e.Received):
        return event.delivery != "passive"
    return not isinstance(event, _NOT_WORK)


def _unreadable(row: Row, path: Path, why: str) -> Row:
    row.status = "unreadable"
    row.detail = why
    with contextlib.suppress(OSError):
        row.updated = path.stat().st_mtime
    return row


def _listed(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.isprintable()]
    except OSError:
        return []


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_ctime_ns} {_REVISION}"
