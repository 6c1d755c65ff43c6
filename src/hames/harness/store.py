"""Read and append to the ledgers that apply to one folder.

harness/user.ledger                  under hames's data folder, where no kernel reaches
harness/projects/NAME-HASH.ledger
sessions/ROOT/harness.ledger         the session scopes of one tree
"""

import builtins
import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hames.config import (
    HamesError,
    Home,
    Redactor,
    Settings,
    UsageError,
    load_settings,
    make_private,
    project_root,
)
from hames.config.credentials import redactor_for
from hames.harness.changes import WAITING, Change, Edit, Observation, Status, Use
from hames.harness.entries import Entry, Kind, Scope, fresh_id, slug, validated, version_of
from hames.harness.ledger import Ledger
from hames.harness.ranking import Ranker
from hames.wire.text import did_you_mean

TREE_LEDGER = "harness.ledger"
Entries = list[Entry]
Changes = list[Change]


class Store:
    """The ledgers of one folder. The session scope is that of `tree`, or else the whole project's.

    `env` supplies the secrets to refuse, and the environment of a skill's check.
    """

    def __init__(
        self,
        home: Home,
        cwd: Path,
        *,
        tree: str | None = None,
        env: Mapping[str, str] | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.home = home
        self.cwd = cwd.resolve()
        self.tree = tree
        self.env = os.environ if env is None else env
        self.root = project_root(self.cwd)
        self._folder = home.data / "harness"
        name = f"{slug(self.root.name)[:40]}-{hashlib.sha256(bytes(self.root)).hexdigest()[:12]}"
        self.user = Ledger(self._folder / "user.ledger", None)
        self.project = Ledger(self._folder / "projects" / f"{name}.ledger", self.root)
        self._trees: dict[str, Ledger] = {}
        self._locked = False
        if settings:
            self.settings = settings

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.home, self.cwd, {})[0]

    @cached_property
    def redactor(self) -> Redactor:
        return redactor_for(self.home, self.env, self.settings)

    # Reading

    def of_tree(self, root: str) -> Ledger:
        if root not in self._trees:
            self._trees[root] = Ledger(self.home.sessions / root / TREE_LEDGER, self.root)
        return self._trees[root]

    def ledgers(self, scope: Scope | None = None) -> builtins.list[Ledger]:
        """Return the refreshed ledgers, in the order in which an id is looked up."""
        wider = {"project": self.project, "user": self.user}
        found = [ledger for name, ledger in wider.items() if scope in (None, name)]
        if scope in (None, "session"):
            found += map(self.of_tree, [self.tree] if self.tree else self._roots())
        for ledger in found:
            ledger.refresh()
        return found

    def _roots(self) -> Iterator[str]:
        mine = b'"project":' + msgspec.json.encode(str(self.root))
        for path in sorted(self.home.sessions.glob(f"*/{TREE_LEDGER}")):
            with contextlib.suppress(OSError), path.open("rb") as file:
                if path.parent.name in self._trees or mine in file.readline(10_000):
                    yield path.parent.name

    def list(self, scope: Scope | None = None, kind: Kind | None = None) -> Entries:
        owned = (each for ledger in self.ledgers(scope) for each in ledger.entries.values())
        return [entry for each in owned for entry in each.values() if kind in (None, entry.kind)]

    def get(self, id: str, scope: Scope | None = None) -> Entry:
        """Find an entry by id, unique id prefix or title."""
        return find(self.list(scope), id, "`hames harness list` shows the entries")

    def search(self, query: str, scope: Scope | None = None, kind: Kind | None = None) -> Entries:
        return Ranker(self.list(scope, kind)).best(query)

    def state(self) -> Entries:
        """Return the entries that a new session in this folder starts with."""
        return builtins.list(overlay(self.list("user"), self.list("project")).values())

    def version(self) -> str:
        return version_of(self.state())

    def log(self, scope: Scope | None = None) -> Changes:
        """List every change, oldest first."""
        changes = (change for ledger in self.ledgers(scope) for change in ledger.changes.values())
        return sorted(changes, key=lambda change: change.time)

    def pending(self) -> Changes:
        """List the changes that wait for a person: proposals and quarantined ones."""
        return [change for change in self.log() if change.status in WAITING]

    def uses(self) -> dict[str, Use]:
        """Return the call counts by entry id, summed over all scopes."""
        totals: dict[str, Use] = {}
        for use in (use for ledger in self.ledgers() for use in ledger.uses.values()):
            old = totals.get(use.entry, Use(use.entry))
            counts = old.calls + use.calls, old.failures + use.failures
            totals[use.entry] = Use(use.entry, max(old.time, use.time), *counts)
        return totals

    def problems(self) -> builtins.list[str]:
        return [problem for ledger in self.ledgers() for problem in ledger.problems]

    def ledger_of(self, change: Change) -> Ledger:
        known = (self.project, self.user, *self._trees.values())
        return next(ledger for ledger in known if change.id in ledger.changes)

    def ledger_for(self, entry: Entry) -> Ledger:
        if entry.scope != "session":
            return self.project if entry.scope == "project" else self.user
        if self.tree:
            return self.of_tree(self.tree)
        name = f"{entry.session}.jsonl"
        roots = [*self._trees, entry.session]
        if root := next((r for r in roots if (self.home.sessions / r / name).exists()), None):
            return self.of_tree(root)
        for path in self.home.sessions.glob(f"*/{name}") if entry.session.isalnum() else ():
            return self.of_tree(path.parent.name)
        raise UsageError(f"There is no session {entry.session!r} to hold this entry.")

    # Writing

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock shared by all ledgers, unless frozen.

        Never hold it during a skill's check.
        """
        self.require_not_frozen()
        with contextlib.nullcontext() if self._locked else self.locked():
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            descriptor = os.open(make_private(self._folder) / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise HamesError(f"Cannot write {self._folder}: {error.strerror}.") from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._locked = True
            yield
        finally:
            self._locked = False
            os.close(descriptor)

    def require_not_frozen(self) -> None:
        if self.settings.frozen:
            raise UsageError(
                "The harness is frozen (--frozen, or the setting `frozen`), so no entry can change."
            )

    def edit_for(self, entry: Entry) -> Edit:
        """Return the edit that stores `entry`, replacing any with the same id or title."""
        entry = validated(entry, self.redactor)
        entry = entry if entry.scope == "session" else replace(entry, session="")
        (ledger := self.ledger_for(entry)).refresh()
        old = ledger.current(entry) or twin(ledger.beside(entry).values(), entry)
        if old and old.kind != entry.kind:
            raise UsageError(f"The id {old.id} belongs to a {old.kind}. Choose another.")
        id = old.id if old else entry.id or fresh_id(entry.kind[0])
        return Edit(before=old, after=replace(entry, id=id))

    def record(self, edits: Iterable[Edit], author: str, status: Status, **fields: Any) -> Changes:
        """Append edits. The caller must already have checked any code that is to be applied.

        An edit that changes nothing is dropped, and one that is already waiting is not added twice.
        One whose entry has changed since it was read becomes pending, as it would undo that change.
        """
        made: Changes = []
        with self.writing():
            for edit in (edit for edit in edits if edit.before != edit.after):
                (ledger := self.ledger_for(edit.entry)).refresh()
                new_status = "pending" if ledger.current(edit.entry) != edit.before else status
                new_status = "quarantined" if edit.quarantine else new_status
                if new_status == "applied" or not (change := _waiting(ledger, edit, new_status)):
                    given = {name: getattr(edit, name) for name in Edit.__struct_fields__} | fields
                    id = fresh_id("c")
                    now = time.time()
                    line = Change(id=id, time=now, author=author, status=new_status, **given)
                    ledger.append([line], durable=edit.scope != "session")
                    change = ledger.changes[id]
                made.append(change)
        return made

    def propose(
        self, items: Iterable[Entry | Edit], author: str, trigger: str = "", experiment: str = ""
    ) -> Changes:
        """Put entries or edits up for review, as one batch. If one is invalid, none is added."""
        edits = [self.edit_for(item) if isinstance(item, Entry) else item for item in items]
        edits = [replace(edit, trigger=edit.trigger or trigger) for edit in edits]
        return self.record(edits, author, "pending", batch=fresh_id("b"), experiment=experiment)

    def observe(self, changes: Sequence[Change], text: str) -> None:
        with self.writing():
            for ledger in {self.ledger_of(change) for change in changes}:
                mine = [change.id for change in changes if change.id in ledger.changes]
                ledger.append([Observation(id, time.time(), text) for id in mine], durable=False)

    def inherit(self, root: str, session: str) -> None:
        """Copy a session's entries into this store's tree, which is a fork of it."""
        assert self.tree
        (source := self.of_tree(root)).refresh()
        copies = [
            replace(
                source.last[entry.id],
                id=fresh_id("c"),
                before=None,
                after=replace(entry, session=self.tree),
                trigger=f"fork of {session}",
                reverts="",
                follows="",
                batch="",
                status="applied",
            )
            for entry in source.entries.get(session, {}).values()
        ]
        if copies:
            self.of_tree(self.tree).append(copies, durable=False)


def install(home: Home, entries: Iterable[Entry], author: str = "lab") -> None:
    """Make `entries` the state of a fresh home, for any working folder. Nothing is checked."""
    store = Store(home, Path("/"), env={}, settings=Settings())
    copies = [
        replace(entry, id=entry.id or fresh_id(entry.kind[0]), scope="user", session="")
        for entry in entries
    ]
    changes = [
        Change(
            id=fresh_id("c"),
            time=time.time(),
            author=author,
            status="applied",
            after=entry,
            trigger="copied",
        )
        for entry in copies
    ]
    if changes:
        store.user.append(changes, durable=False)


def overlay(*layers: Iterable[Entry]) -> dict[str, Entry]:
    """Merge layers by id. An entry hides an earlier one with the same id, or kind and title."""
    merged: dict[str, Entry] = {}
    for layer in map(list, layers):
        if merged and layer:
            taken = {_key(entry) for entry in layer}
            merged = {id: entry for id, entry in merged.items() if _key(entry) not in taken}
        merged |= {entry.id: entry for entry in layer}
    return merged


def twin(entries: Iterable[Entry], entry: Entry) -> Entry | None:
    key = _key(entry)
    return next((each for each in entries if each.kind == entry.kind and _key(each) == key), None)


def require_free_title(entry: Entry, entries: Iterable[Entry]) -> None:
    if same := twin((other for other in entries if other.id != entry.id), entry):
        raise UsageError(f"Entry {same.id} has that title. Update that one, or choose another.")


def find(entries: Sequence[Entry], word: str, remedy: str, what: str = "entry") -> Entry:
    name = slug(word)
    found = [entry for entry in entries if entry.id == word]
    found = found or [entry for entry in entries if entry.title == word]
    found = found or [entry for entry in entries if name and entry.name == name]
    found = found or [entry for entry in entries if len(word) > 2 and entry.id.startswith(word)]
    if not found:
        hint = did_you_mean(name, [entry.name for entry in entries[-500:]])
        raise UsageError(f"There is no {what} {word!r:.80} in force.{hint} {remedy}.")
    if len(ids := dict.fromkeys(entry.id for entry in found)) > 1:
        raise UsageError(f"{word!r} could be any of {', '.join(list(ids)[:10])}. Give the id.")
    return found[0]


def _key(entry: Entry) -> tuple[str, str]:
    named = entry.kind in ("skill", "subagent")
    return entry.kind, entry.name if named else entry.title.casefold()


def _waiting(ledger: Ledger, edit: Edit, status: str) -> Change | None:
    def gist(each: Edit) -> object:
        return each.before, each.entry.session, each.after and each.after.substance

    same = (c for c in ledger.changes.values() if c.status == status and gist(c) == gist(edit))
    return next(same, None)
