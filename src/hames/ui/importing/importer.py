"""Write imported sessions and entries. A tree is staged, then moved into place in one step."""

import hashlib
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from hames.config import Home, UsageError, make_private
from hames.harness import Entry, Harness, Scope, kind_of
from hames.harness.entries import validated
from hames.journal import Folder, Journal, new_id, read
from hames.journal import events as e
from hames.ui.importing import prime
from hames.ui.importing.events import NOTE, Conversion
from hames.version import __version__

_AUTHOR, _TRIGGER = "import", "imported from Prime Agent"


class Imported(Struct):
    source: str
    session: str | None = None  # None for the user's harness state
    new: bool = True
    title: str = ""
    children: int = 0
    entries: int = 0  # applied in their own session
    proposals: int = 0
    notes: list[str] = []
    error: str | None = None


def import_tree(
    home: Home, env: Mapping[str, str], source: prime.Source, path: Path, cwd: Path | None
) -> Imported:
    root = prime.read_session(path)
    folder = Folder.of(home, _id(root))
    report = Imported(str(path), folder.root, new=not folder.path.exists())
    if not report.new:
        report.notes += _since_import(root, folder)
        return report
    cwd = cwd or Path(root.header.cwd.replace("\0", "") or ".").absolute()
    if not os.path.isdir(cwd):
        report.notes.append(f"Its folder {cwd} is not on this machine. Resume it with --cwd DIR.")
    staging = Path(tempfile.mkdtemp(prefix="import-", dir=make_private(home.cache)))
    try:
        staged = Harness(Home(home.config, staging), cwd, tree=folder.root, env=env)
        _TreeWriter(source, staged, report, cwd).write(root, None)
        if not report.children and root.had_children:
            report.notes.append(
                "It had children, whose files were not found. To get them: `hames delete` it, "
                "and import the folder that holds both sessions/ and session-artifacts/."
            )
        make_private(home.sessions)
        Folder.of(staged.home, folder.root).path.rename(folder.path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return report


def import_state(home: Home, env: Mapping[str, str], path: Path) -> Imported:
    """Import the user's harness state as proposals, which wait for approval."""
    report = Imported(str(path))
    harness = Harness(home, Path.cwd(), env=env)
    entries = _entries(path, harness, report, "user", "")
    # What was offered before is not offered again, even if it was rejected.
    known = {change.after.substance for change in harness.log("user") if change.after}
    fresh = [entry for entry in entries if entry.substance not in known]
    report.proposals = len(harness.propose(fresh, _AUTHOR, _TRIGGER))
    report.new = bool(fresh)
    return report


class _TreeWriter:
    def __init__(self, source: prime.Source, harness: Harness, report: Imported, cwd: Path) -> None:
        self._source = source
        self._harness = harness
        self._report = report
        self._cwd = str(cwd)
        self._folder = Folder.of(harness.home, str(harness.tree))
        self._written: set[str] = set()
        self._tokens = 0

    def write(self, session: prime.Session, parent: str | None) -> Journal:
        id = _id(session)
        report = self._report
        self._written.add(id)
        made = Conversion(session, parent)
        for child in map(prime.read_session, self._source.children(session)):
            if _id(child) in self._written:
                continue
            state = self.write(child, id).state
            report.children += 1
            if state.outcome:  # mark its answer as already read by the parent
                heard = e.Received(new_id(), "answer", "", "passive", state.start.id)
                made.add(msgspec.structs.replace(heard, answer_seq=state.outcome.seq))
                made.add(e.Withdrawn(heard.id))
        calls = (event for event in made.events if isinstance(event, e.Replied | e.Charged))
        self._tokens += sum(call.usage.tokens for call in calls)
        if not parent:
            self._goal(made)
        made.add(e.Received(new_id(), "host", NOTE, "passive", label="hames"))
        made.add(e.Removed() if session.deleted and parent else e.Closed())
        name = made.name or (f"child-{id[:6]}" if parent else "")
        start = e.Started(e.VERSION, id, self._cwd, __version__, name, parent, time=made.began)
        path = self._folder.journal(id)
        redactor = self._harness.redactor
        journal = Journal.create(path, redactor, start, *made.events)
        os.utime(path, (made.time, made.time))  # `hames -c` goes by this
        report.title = name or journal.state.title
        report.notes += session.notes
        self._import_entries(session, id)
        return journal

    def _goal(self, made: Conversion) -> None:
        goal = made.goal
        if goal.objective and goal.status == "active":
            before = max(self._tokens - goal.tokens_used, 0)
            made.add(e.Goal(goal.objective, max_tokens=goal.token_budget, tokens_before=before))
            self._report.notes.append(f"Its goal continues with the next prompt: {goal.objective}")
        elif goal.objective and goal.status not in ("complete", "idle"):
            self._report.notes.append(
                f"To resume its goal ({goal.status}): --goal {goal.objective!r}"
            )

    def _import_entries(self, session: prime.Session, id: str) -> None:
        """Import a session's entries.

        Skills with code become proposals, as checking would run it.
        """
        if not (path := self._source.state_of(session)):
            return
        harness, report = self._harness, self._report
        if harness.settings.frozen:
            report.notes.append(f"{path} is left out: the setting `frozen` is on.")
            return
        for entry in _entries(path, harness, report, "session", id):
            if entry.code:
                report.proposals += len(harness.propose([entry], _AUTHOR, _TRIGGER))
            else:
                harness.put(entry, _AUTHOR, _TRIGGER)
                report.entries += 1


def _since_import(root: prime.Session, folder: Folder) -> list[str]:
    """Return a note if the session has continued in Prime Agent since it was imported."""
    events = read(folder.journal(folder.root))
    ends = (event.time for event in events if isinstance(event, e.Received) and event.text == NOTE)
    imported = next(ends, math.inf)
    latest = next((line.time for line in reversed(root.entries) if line.message), None)
    if (latest or 0) <= imported:
        return []
    return [
        "It has continued in Prime Agent since. To replace hames's copy, with all that was done "
        f"in it here: hames delete {folder.root}, and import again."
    ]


def _id(session: prime.Session) -> str:
    """Derive a stable session id. It starts like Prime Agent's, so the same prefix finds it."""
    old = session.header.id
    start = old[:8] if re.match("[0-9a-f]{8}", old) and not session.header.rlm_depth else ""
    return (start + hashlib.sha256(old.encode()).hexdigest())[: 16 if start else 12]


def _entries(path: Path, harness: Harness, report: Imported, scope: Scope, id: str) -> list[Entry]:
    """Read harness entries. An invalid one, such as one with a secret, is skipped with a note."""
    entries: dict[tuple[str, str], Entry] = {}
    for kind, old in prime.read_state(path):
        try:
            code = _code(old) if kind == "skill" else ""
            usage = f"\n\nArguments: {json.dumps(old.arguments)}" if code and old.arguments else ""
            entry = Entry(kind_of(kind), old.title, old.content + usage, "", scope, id, code=code)
            entry = validated(entry, harness.redactor)
            copy = 1
            while (entry.kind, entry.name or entry.title) in entries:  # titles may repeat
                copy += 1
                entry = msgspec.structs.replace(entry, title=f"{copy} {old.title[:190]}")
            entries[entry.kind, entry.name or entry.title] = entry
        except UsageError as error:
            report.notes.append(f"The {kind:.20} {old.title!r:.80} is left out. {error}")
    return list(entries.values())


def _code(skill: prime.HarnessEntry) -> str:
    """Return a module that imports the function which a skill refers to, or "" if it has none."""
    reference = skill.reference or {}
    module, function = reference.get("import"), reference.get("callable")
    if not (isinstance(module, str) and isinstance(function, str)):
        return ""
    if not all(name.isidentifier() for name in (*module.split("."), function)):
        return ""
    return f"from {module} import {function} as run"
