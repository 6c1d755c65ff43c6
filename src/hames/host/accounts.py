"""For a user who comes back: how one session stands, and what has happened in all of them.

Both read stored state alone, need no host, and block.
"""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from hames.config import HamesError, Home, UsageError
from hames.features.worktree.children import UnmergedChild, unmerged_children
from hames.harness import Harness
from hames.host.fleet import watched_roots
from hames.host.result import ChangedFiles, Result, result_from
from hames.journal import Folder, State, catalog, load
from hames.journal import events as e
from hames.journal.catalog.rows import NEEDS_PERSON
from hames.journal.reading import parse
from hames.models import Usage

_NOT_NEWS = ("new", "working", "asking", "paused", "interrupted", "unreadable")
_AT_FIRST = 7 * 86400  # how far back the first look goes
_MOST_ENDED = 20


class Account(Struct, frozen=True, kw_only=True, tag="account", tag_field="type"):
    session: str
    root: str
    name: str
    title: str
    status: str  # as in `catalog.Row`
    has_host: bool
    text: str  # the last run's answer, or what went wrong; empty while one is under way
    updated: float
    usage: Usage  # with its descendants
    seconds: float
    gates: tuple[str, ...]  # those that last ran
    gates_passed: bool | None
    gate_warnings: tuple[str, ...]
    outage: str  # why it waits for its provider
    changed: dict[str, str] | None  # by all its finished runs; None if that is not known
    changed_note: str
    tampered: dict[str, str]
    flagged: dict[str, str]
    questions: list[e.Question]
    plan: e.Plan | None
    tasks: tuple[e.Task, ...]
    worktree: e.Worktree | None
    unmerged: bool  # its worktree may have work that the user's files lack
    ended: float = 0.0  # when its last run did, unless another is under way
    task_answer: str = ""  # its answer to the task, if `text` answers a later scheduled prompt
    unmerged_children: list[UnmergedChild] = []  # descendants at rest, with work in a worktree


class Proposal(Struct, frozen=True):
    """A change to the harness that waits for review."""

    id: str
    summary: str
    cwd: str  # where `hames harness review` shows it


class News(Struct, frozen=True, kw_only=True, tag="news", tag_field="type"):
    asking: list[catalog.Row]  # for as long as they ask
    ended: list[catalog.Row]  # in any way but the user's own stop; failures first
    more: int  # that did not fit in `ended`
    proposals: list[Proposal]
    stranded: list[catalog.Row] = []  # with work or schedules, and no keeper to wake them

    def __bool__(self) -> bool:
        return bool(self.asking or self.ended or self.proposals or self.stranded)


def account_of(home: Home, root: str, session: str | None = None) -> Account:
    session = session or root
    rows = {row.id: row for row in catalog.sessions(home, root=root)}
    if not (row := rows.get(session)):
        raise UsageError(f"Session {session} has been deleted. `hames list` shows the others.")
    path = Folder.of(home, root).journal(session)
    state = load(path).state
    result = _with_all_changes(result_from(state, row.total, row.turns), path)
    questions = [each for each in rows[root].questions if session in (root, each.asker)]
    text = state.outcome.text if state.outcome and not state.has_work else ""
    return Account(
        session=session,
        root=root,
        name=row.name,
        title=row.title,
        status="asking" if questions and row.status != "failed" else row.status,
        has_host=row.state != "inactive",
        text=row.detail if row.status == "failed" else text,
        updated=row.updated,
        ended=row.ended,
        usage=row.total,
        seconds=state.seconds,
        gates=state.verdict.gates if state.verdict else tuple(state.settings.get("gates", ())),
        gates_passed=result.gates_passed,
        gate_warnings=result.gate_warnings,
        outage=row.outage,
        changed=result.changed,
        changed_note=result.changed_note,
        tampered=result.tampered,
        flagged=result.flagged,
        questions=questions,
        plan=state.plan,
        tasks=state.tasks,
        worktree=state.worktree,
        task_answer=state.requests.task_answer if state.requests.answers_a_tick else "",
        unmerged=_has_unmerged_work(state),
        unmerged_children=unmerged_children(Folder.of(home, root), _resting(rows, session)),
    )


def _resting(rows: Mapping[str, catalog.Row], top: str) -> Iterator[tuple[str, str, str]]:
    """The id, name and parent of each child at or under `top` that is not at work."""
    family = {top}
    for row in rows.values():  # each parent comes before its children
        if row.parent and (row.id == top or row.parent in family):
            family.add(row.id)
            if row.state != "running":
                yield row.id, row.name, row.parent


def _has_unmerged_work(state: State) -> bool:
    if not (worktree := state.worktree) or worktree.status == "removed":
        return False
    return worktree.status == "made" or state.last_cell_line > worktree.seq


def _with_all_changes(result: Result, journal: Path) -> Result:
    changed = ChangedFiles()
    rewound = False
    before: dict[int, bool] = {}  # `rewound` at the leaf of each rewind that no work has followed
    with_files = False
    with journal.open("rb") as file:
        for line in file:
            if line.startswith(b'{"type":"forked"'):  # the lines above are the original's
                changed = ChangedFiles()
            elif line.startswith(b'{"type":"changed"') and (event := parse(line, 0)):
                changed(result.session, event)
                if isinstance(event, e.Changed) and event.files:
                    before.clear()
            elif line.startswith((b'{"type":"checkpoint"', b'{"type":"branched"')):
                match parse(line, 0):
                    case e.Checkpointed(undoes=True) as rewind:
                        before[rewind.leaf] = rewound
                        rewound |= rewind.restored > 0
                        with_files = not rewind.partial
                    case e.Branched(leaf=leaf) if with_files:
                        rewound = before.get(leaf, rewound)
                        with_files = False
    result = changed.added_to(result)
    note = f"{result.changed_note} A rewind has put files back since.".strip()
    return replace(result, changed_note=note) if rewound else result


def news(home: Home, env: Mapping[str, str], cwd: Path, *, mark: bool = True) -> News:
    """What has happened since the user last looked. With `mark`, this counts as a look.

    The proposals are those for `cwd` and for the projects of the sessions that it lists.
    """
    now = time.time()
    since = catalog.seen_at(home) or now - _AT_FIRST
    rows = catalog.sessions(home, children=False)
    asking = [row for row in rows if row.status == "asking"]
    endings = (row if _is_news(home, row, since) else _before_tick(row) for row in rows)
    ended = [_without_seen(home, row, since) for row in endings if _is_news(home, row, since)]
    ended.sort(key=lambda row: row.status == "done" and not row.failed_tick)
    shown = ended[:_MOST_ENDED]
    folders = dict.fromkeys([str(cwd), *(row.cwd for row in (*asking, *shown) if row.cwd)])
    proposals: dict[str, Proposal] = {}
    for folder in folders:
        with contextlib.suppress(HamesError, OSError):
            for change in Harness(home, Path(folder), env=env).pending():
                proposals.setdefault(change.id, Proposal(change.id, change.summary, folder))
    if mark:
        catalog.mark_seen(home, at=now)
    more = len(ended) - len(shown)
    asleep = [row for row in rows if _needs_a_host(row) and (row.scheduled or row not in shown)]
    watched = watched_roots(home) if asleep else []
    stranded = [row for row in asleep if row.id not in watched][:_MOST_ENDED]
    return News(
        asking=asking, ended=shown, more=more, proposals=list(proposals.values()), stranded=stranded
    )


def _before_tick(row: catalog.Row) -> catalog.Row:
    """The row as it stood before a scheduled prompt that is at work, if one is."""
    if not (last := row.before_tick):
        return row
    return replace(
        row,
        status=last.status,
        detail=last.text,
        needs_person=last.status in NEEDS_PERSON,
        updated=last.time,
        ended=last.time,
        questions=[],
    )


def _without_seen(home: Home, row: catalog.Row, since: float) -> catalog.Row:
    if row.failed_tick and not _is_unseen(home, row, row.failed_tick.time, since):
        return replace(row, failed_tick=None)
    return row


def _needs_a_host(row: catalog.Row) -> bool:
    """Whether `hames revive` would set it going."""
    was_cut_off = row.status == "unfinished" and time.time() - row.updated < _AT_FIRST
    return row.state == "inactive" and (row.scheduled or was_cut_off)


def _is_news(home: Home, row: catalog.Row, since: float) -> bool:
    when = row.ended
    if row.status in ("failed", "unfinished"):  # no journal says when its host went
        when = row.updated
        with contextlib.suppress(OSError):
            when = max(when, catalog.wake_record_path(home, row.id).stat().st_mtime)
    return row.status not in _NOT_NEWS and _is_unseen(home, row, when, since)


def _is_unseen(home: Home, row: catalog.Row, when: float, since: float) -> bool:
    return when > since and when > catalog.seen_at(home, row.id)
