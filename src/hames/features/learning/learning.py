"""A tree's side of the continual harness: what each session sees, is told, and may write."""

import contextlib
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from hames.agent import Session, Tree
from hames.config import HamesError, UsageError
from hames.features.contracts import Instructions, Knowledge, ToolServers, places_of
from hames.harness import Change, Edit, Entry, Harness, Scope, Skill, Status
from hames.harness.changes import Use
from hames.harness.entries import kinds_on
from hames.harness.outcomes import Run
from hames.harness.skills import find_skills, steering_files
from hames.harness.spec_files import SpecFile, find_specs
from hames.harness.store import find, twin
from hames.harness.tamper_log import RequestSpan, TamperLog
from hames.harness.visible import VisibleEntries
from hames.journal import BYTES_PER_TOKEN, Event
from hames.journal import events as e
from hames.wire.text import encodable

_LABEL = "hames: learned so far"


class _Told(msgspec.Struct):
    """The entries that a session's model has been shown."""

    visible: VisibleEntries
    shown: set[str]
    request: int  # the line of the last request that entries were chosen for
    own: dict[str, Entry | None] = {}  # its writes since `visible`


class _Found(NamedTuple):
    skills: list[Skill]
    specs: list[SpecFile]
    servers: list[str]


class Learning(Knowledge):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self._told: dict[str, _Told] = {}
        # The key is the ancestors that own entries.
        self._visible_by_owners: dict[tuple[str, ...], VisibleEntries] = {}
        self._stamp: object = None
        self._found: _Found | None = None
        self._scanned_for = -1
        self._tamper_log: TamperLog | None = None
        self._uses: dict[Entry, Use] = {}
        self._run: Run | None = None

    @cached_property
    def _store(self) -> Harness:
        tree = self.tree
        store = Harness(tree.home, tree.project, tree=tree.folder.root, env=tree.env)
        store.redactor = tree.redactor
        return store

    @property
    def store(self) -> Harness:
        self._store.settings = self.tree.settings
        return self._store

    @property
    def tamper_log(self) -> TamperLog:
        if self._tamper_log is None:
            self._tamper_log = TamperLog.of(self.tree.folder)
        return self._tamper_log

    # What a session sees

    def visible(self, session: Session) -> VisibleEntries:
        """The entries that a session sees. Staying up to date costs one stat for each ledger."""
        project, user, own = ledgers = self.store.ledgers()
        found = self._found or self.rescan()
        for problem in (problem for ledger in ledgers for problem in ledger.problems):
            self.tree.root.notice(problem, "warning", once=True)
        stamp = [ledger.generation for ledger in ledgers], self.tree.settings, found
        if stamp != self._stamp:
            self._stamp = stamp
            self._visible_by_owners = {}
        owners = tuple(each.id for each in session.lineage() if own.entries.get(each.id))
        if owners not in self._visible_by_owners:
            layers = [user.entries.get("", {}), project.entries.get("", {})]
            layers += [own.entries[owner] for owner in reversed(owners)]
            entries = [layer.values() for layer in layers]
            kinds = kinds_on(self.tree.settings)
            self._visible_by_owners[owners] = VisibleEntries(
                entries, found.skills, kinds, found.servers, found.specs
            )
        return self._visible_by_owners[owners]

    def rescan(self) -> _Found:
        """Look for skill folders, spec files and MCP servers, once for each request of the user."""
        tree = self.tree
        places = places_of(tree.root)
        skills = find_skills(places) if tree.settings.skills else []
        specs = find_specs(places) if tree.settings.subagent_specs else []
        for problem in places.problems:
            tree.root.notice(encodable(problem), "warning", once=True)
        self._found = _Found(skills, specs, tree.part(ToolServers).names())
        return self._found

    def tell_news(self, session: Session) -> None:
        """At a turn boundary: tell the model what is new to it."""
        inbox = list(session.state.inbox.values())
        if not (session.view.mid_turn or any(m.delivery != "passive" for m in inbox)):
            return  # no model call is coming
        request = next((message for message in reversed(inbox) if message.wakes_stopped), None)
        if request and not session.parent and request.seq > self._scanned_for:
            self._scanned_for = request.seq
            self.rescan()
        visible = self.visible(session)
        told = self._told.get(session.id)
        room = _room(session)
        texts = []
        if not told:
            told = self._told[session.id] = _Told(visible, set(), -1)
            if not session.view.messages or session.state.harness_version != visible.version:
                texts.append(self._brief(session, request.text if request else ""))
                if session.view.messages and (texts[0] or session.state.harness_version):
                    texts.insert(0, "The entries have changed. These replace all earlier ones.")
                for message in (message for message in inbox if message.label == _LABEL):
                    session.record(e.Withdrawn(message.id))
                told.request = request.seq if request else -1
            elif len(whole := visible.briefing("", room)[1]) == len(visible.entries):
                told.shown = whole  # as the last host showed them
        elif told.visible is not visible:
            texts.append(visible.news(told.visible, told.own, room))
            told.shown |= told.own.keys() | (visible.entries.keys() - told.visible.entries.keys())
            told.visible = visible
            told.own = {}
            if session.kernel.current:
                session.kernel.current.peer.notify("skills", names=visible.callable)
        if request and request.seq > told.request:
            text, shown = visible.reminder(request.text, room // 4, told.shown)
            told.request = request.seq
            told.shown |= shown
            texts.append(text)
        if visible.version != session.state.harness_version:
            session.record(e.Versioned(visible.version))
        if text := "\n\n".join(filter(None, texts)):
            session.receive("host", text, label=_LABEL, delivery="passive")

    def after_compaction(self, session: Session) -> str:
        """The entries to show in the new context, chosen for the work in hand."""
        requests = session.view.requests
        query = f"{requests[-1].text if requests else ''} {session.view.last_text}"
        old = self._told.get(session.id)
        self._told[session.id] = _Told(self.visible(session), set(), old.request if old else -1)
        text = self._brief(session, query)
        return text and f"# Learned so far\n{text}"

    def _brief(self, session: Session, query: str) -> str:
        told = self._told[session.id]
        kernel = session.settings.tools == "ipython"
        text, told.shown = told.visible.briefing(query, _room(session), kernel=kernel)
        return text

    def spec(self, session: Session, name: str) -> Entry:
        specs = [e for e in self.visible(session).entries.values() if e.kind == "subagent"]
        known = ", ".join(spec.name for spec in specs[:30]) or "none"
        return find(specs, name, f"The sub-agent specs are: {known}", "spec")

    # What a session writes

    async def check(self, session: Session, entry: Entry) -> str:
        from hames.harness import check_skill

        tree = self.tree
        async with tree.hooks.working(session, "tool"):
            return await check_skill(
                tree.launcher, tree.home, tree.env, tree.settings, session.cwd, entry, tree.route
            )

    def learn(
        self,
        session: Session,
        edit: Edit,
        author: str,
        *,
        status: Status = "applied",
        since: float | None = None,
        batch: str = "",
    ) -> list[Change]:
        """Store an edit in the session's own scope. A wider one is a proposal besides.

        `since` is the start of the work that it was learned from.
        """
        store = self.store
        now = time.time()
        if edit.before and edit.before.scope == "session" and edit.before.session != session.id:
            raise UsageError(
                f"{edit.before.title!r} belongs to an agent above you, and you write only your "
                "own entries. Tell your parent."
            )
        edit.quarantine = edit.quarantine or self.tamper_log.suspicion(since or now)
        origin = {"tree": self.tree.root.id, "batch": batch}
        with store.writing():
            if edit.scope == "session":
                edit.after = edit.after and replace(edit.after, session=session.id)
                changes = store.record([edit], author, status, **origin)
                if edit.before and any(change.status == "applied" for change in changes):
                    scopes = self._withdraw_proposals(edit.before)
                    renewed = [self._moved(edit, scope) for scope in scopes if edit.after]
                    changes += store.record(renewed, author, "pending", **origin)
                return changes
            changes = []
            if edit.after and status == "applied":
                own = self._moved(edit, "session", session.id)
                changes = store.record([own], author, status, **origin)
                if own.before and any(change.status == "applied" for change in changes):
                    self._withdraw_proposals(own.before)
            return changes + store.record([edit], author, "pending", **origin)

    def _moved(self, edit: Edit, scope: Scope, session: str = "") -> Edit:
        there = self.store.edit_for(replace(edit.entry, scope=scope, session=session))
        return replace(edit, before=there.before, after=there.after)

    def _withdraw_proposals(self, old: Entry) -> list[Scope]:
        """Reject proposals of an entry that the agent has since changed or dropped.

        Returns the scopes that it was proposed for.
        """
        ours = (c for c in self.store.pending() if c.tree == self.tree.root.id)
        proposals = (c for c in ours if c.status == "pending" and c.scope != "session")
        outdated = [c for c in proposals if c.after and twin([c.after], old)]
        for change in outdated:
            self.store.reject(change.id, "hames", "The session has changed the entry since.")
        return [change.scope for change in outdated]

    def wrote(self, session: Session, changes: Sequence[Change]) -> None:
        """Note the session's own changes, so that they are not reported back to it."""
        if told := self._told.get(session.id):
            told.own |= {c.entry.id: c.after for c in changes if c.status == "applied"}

    def used(self, entry: Entry, calls: int, failures: int) -> None:
        use = self._uses.setdefault(entry, Use(entry.id))
        use.calls += calls
        use.failures += failures
        use.time = time.time()

    # What the journals show

    def observe(self, session: Session, event: Event) -> None:
        id = session.id
        root = session.parent is None
        if self._tamper_log is None and root and not session.state.turns:
            self._tamper_log = TamperLog()  # a new tree has no past to read
        alarming = isinstance(event, e.Tampered | e.Flagged) or getattr(event, "denied", False)
        if (self._tamper_log or alarming) and (span := self.tamper_log.note(event, id, root=root)):
            self._quarantine(span)
        if root and isinstance(event, e.Ended | e.Tampered | e.Flagged):
            self._warn_of_tainted_files()
        if isinstance(event, e.Branched | e.Removed):
            self._told.pop(id, None)
        elif isinstance(event, e.Ended | e.Closed) and self._uses:
            self._save_uses()

    def follow_run(self, root: Session, event: Event) -> None:
        if not (run := self._run):
            self._run = Run(root.id, time.time()) if isinstance(event, e.Delivered) else None
        elif isinstance(event, e.Ended):
            self._run = None
            with contextlib.suppress(HamesError):  # frozen: nothing is kept
                run.report(self.store, event, root.state.verdict)
        else:
            run.note(event)

    def _quarantine(self, span: RequestSpan) -> None:
        try:
            changes = self.store.quarantine(self.tree.root.id, span)
        except HamesError as error:  # promotion reads the journals again, so nothing gets out
            self.tree.root.notice(str(error), "warning", once=True)
            return
        if changes:
            listed = "; ".join(dict.fromkeys(change.summary for change in changes[:10]))
            text = f"Quarantined: {listed}. {span.reason} See `hames harness review`."
            self.tree.root.notice(text, "quarantine")

    def _warn_of_tainted_files(self) -> None:
        """Warn of suspect instruction files. They are the user's, so they cannot be withdrawn."""
        state = self.tree.root.state
        if not (state.tampered or state.flagged or (self._tamper_log and self._tamper_log.spans)):
            return
        paths = [*self.tree.part(Instructions).project_files(), *steering_files(self.tree.cwd)]
        paths += [spec.file for spec in (self._found or self.rescan()).specs]
        for path in dict.fromkeys(paths):
            try:
                changed = path.lstat().st_ctime  # which, unlike the mtime, cannot be set
            except OSError:
                continue
            reason = self.tamper_log.suspicion(changed, changed)
            if reason and changed > state.start.time:
                text = f"Check {path}: it has changed, and later sessions follow it. {reason}"
                self.tree.root.notice(encodable(text), "quarantine", once=True)

    def _save_uses(self) -> None:
        uses, self._uses = self._uses, {}
        with contextlib.suppress(HamesError), self.store.writing():  # frozen: nothing is kept
            for entry, use in uses.items():
                self.store.ledger_for(entry).append([use], durable=False)


def _room(session: Session) -> int:
    return min(session.settings.harness_tokens, session.window // 12) * BYTES_PER_TOKEN
