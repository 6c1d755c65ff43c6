"""What a person, or the lab, does to a harness: write, approve, reject, promote, roll back."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hames.config import HamesError, UsageError, load_settings
from hames.harness.changes import WAITING, Change, Decision, Edit
from hames.harness.entries import SCOPES, Entry, Scope, fresh_id, slug
from hames.harness.store import Changes, Store, require_free_title
from hames.harness.tamper_log import RequestSpan, TamperLog
from hames.harness.visible import SHORT
from hames.journal import Folder, load


class Conflict(HamesError):
    """The entry has changed since the change was made. Nothing was done; `force` overrides."""


class Quarantined(HamesError):
    """The change is in quarantine, or may yet be. Nothing was done; `clear` overrides."""


class Harness(Store):
    """Review operations. Each takes the id of a change, a batch or an entry, and is atomic.

    One that applies unchecked code first runs its check, which blocks for a second or more.
    """

    def changes(self, id: str, statuses: Sequence[str] = ()) -> Changes:
        """Find the changes with these statuses that an id names. An entry's id gives its latest."""
        log = self.log()
        found = [change for change in log if id and id in (change.id, change.batch)]
        named = bool(found)
        found = found or [change for change in log if change.entry.id == id]
        if not found:
            return self.changes(_full_id(id, log), statuses)
        fitting = [change for change in found if not statuses or change.status in statuses]
        if not fitting:
            actual = found[-1].status.replace("_", " ")
            wanted = " or ".join(statuses)
            raise UsageError(f"{id} is {actual}, and this needs a change that is {wanted}.")
        return fitting if named else ([c for c in fitting if not c.follows] or fitting)[-1:]

    def put(self, entry: Entry, by: str, trigger: str = "written by hand") -> Entry:
        """Create an entry in its scope, or replace the one with its id or title."""
        self.require_not_frozen()
        edit = self.edit_for(entry)
        if edit.before and edit.before.title != entry.title:
            require_free_title(edit.entry, self.ledger_for(entry).beside(edit.entry).values())
        self.record([self._checked(edit)], by, "applied", trigger=trigger)
        return edit.entry

    def delete(self, id: str, by: str, scope: Scope | None = None) -> Changes:
        edit = Edit(before=self.get(id, scope), trigger="deleted by hand")
        return self.record([edit], by, "applied")

    def approve(
        self,
        id: str,
        by: str,
        *,
        experiment: str = "",
        independent: bool = False,
        clear: bool = False,
        force: bool = False,
    ) -> Changes:
        """Apply waiting changes.

        `independent` refuses the proposer as approver; `clear` lifts a quarantine.
        """
        self.require_not_frozen()
        for change in self.changes(id, WAITING):
            if independent and by.casefold() == change.author.casefold():
                raise UsageError(f"{by} proposed {change.id}, so someone else must approve it.")
            if not clear:
                self._require_clean(change)
            self._checked(change)
        with self.writing():
            changes = self.changes(id, WAITING if clear else ["pending"])
            self._require_no_conflict([(c, c.before, c.after) for c in changes], force)
            for change in changes:
                ledger = self.ledger_of(change)
                cited = experiment or change.experiment
                # What it displaces is deleted first, so that a rollback can bring that back.
                stepping = Edit(before=self._displaced(change), after=change.before)
                self.record([stepping], by, "applied", follows=change.id)
                ledger.append([Decision(change.id, time.time(), "applied", by, experiment=cited)])
                self._drop_session_copy(change, by)
            return changes

    def reject(self, id: str, by: str, reason: str = "") -> Changes:
        with self.writing():
            for change in (changes := self.changes(id, WAITING)):
                decision = Decision(change.id, time.time(), "rejected", by, reason)
                self.ledger_of(change).append([decision])
            return changes

    def promote(self, id: str, by: str, to: Scope = "project", *, clear: bool = False) -> Changes:
        self.require_not_frozen()
        latest = self.changes(id)[-1]
        kept = [entry for entry in self.list() if entry.id == latest.entry.id]
        # Two sessions may have chosen the same id.
        owner = latest.entry.session
        kept = [entry for entry in kept if owner and entry.session == owner] or kept
        if not kept and latest.status in WAITING:
            self._require_clean(latest)
            raise UsageError(f"{id} is not applied yet. Run `hames harness approve {latest.id}`.")
        entry = min(kept or [self.get(id)], key=lambda each: SCOPES.index(each.scope))
        if SCOPES.index(entry.scope) >= SCOPES.index(to):
            raise UsageError(f"{entry.id} is in the {entry.scope} scope already.")
        with self.writing():
            history = [change for change in self.log(entry.scope) if change.entry.id == entry.id]
            for change in (change for change in history if change.entry.session == entry.session):
                if change.status == "applied" and not (clear or change.approver):
                    self._require_clean(change)
            source = self.ledger_for(entry).last[entry.id]
            edit = self.edit_for(replace(entry, scope=to))
            if edit.before == edit.after:
                gone = Edit(before=entry, trigger=f"the {to} scope has the same")
                return self.record([gone], by, "applied")
            edit.evidence, edit.expected = source.evidence, source.expected
            edit.trigger = f"promotion of {source.id} by {source.author}"
            edit.checked = True
            for waiting in self.pending():
                if waiting.status == "pending" and waiting.after == edit.after:
                    return self.approve(waiting.id, by, clear=clear)
            (change,) = self.record([edit], by, "applied", approver=by)
            self.record([Edit(before=entry)], by, "applied", follows=change.id, trigger="promoted")
            return [change]

    def rollback(self, id: str, by: str, *, force: bool = False) -> Changes:
        """Undo changes by adding their inverses. Those of the named changes are returned first."""
        with self.writing():
            named = self.changes(id, ["applied"])
            log = self.log()
            ids = {change.follows or change.id for change in named}
            to_undo = [c for c in log if c.status == "applied" and {c.id, c.follows} & ids]
            to_undo.sort(key=lambda c: (not c.follows, c.time), reverse=True)
            self._require_no_conflict([(c, c.after, c.before) for c in to_undo], force)
            made: Changes = []
            batch = fresh_id("b")
            undone_by = dict[str, str]()
            for change in to_undo:
                now = self.ledger_of(change).current(change.entry)
                edit = Edit(before=now, after=change.before, trigger=f"rollback of {change.id}")
                links = {"reverts": change.id, "follows": undone_by.get(change.follows, "")}
                for undoing in self.record([edit], by, "applied", batch=batch, **links):
                    undone_by[change.id] = undoing.id
                    made.append(undoing)
            return made

    def prune(self, by: str, days: float = 30) -> Changes:
        """Propose dropping the skills that mostly fail, or that nobody has used for `days`."""
        uses = self.uses()
        edits = []
        for entry in [*self.list("project", "skill"), *self.list("user", "skill")]:
            use = uses.get(entry.id)
            changed = self.ledger_for(entry).last[entry.id].time
            idle = (time.time() - max(changed, use.time if use else 0)) / 86400
            if use and use.calls >= 3 and use.failures * 2 > use.calls and use.time > changed:
                why = f"{use.failures} of {use.calls} calls failed"
                edits.append(Edit(before=entry, trigger=f"prune: {why}"))
            elif idle >= days and (entry.code or len(entry.content) > SHORT):  # else never opened
                edits.append(Edit(before=entry, trigger=f"prune: unused for {idle:.0f} days"))
        return self.propose(edits, by)

    def quarantine(self, tree: str, span: RequestSpan) -> Changes:
        """Quarantine what a tree's agents learned in a request span, even when frozen."""

        def tainted() -> Changes:
            return [
                change
                for change in self.log()
                if change.tree == tree
                and change.status in ("applied", "pending")
                and span.start < change.time <= span.end
                and not change.approver
            ]

        if not tainted():
            return []
        with self.locked():
            for change in reversed(changes := tainted()):
                decision = Decision(change.id, time.time(), "quarantined", "hames", span.reason)
                self.ledger_of(change).append([decision])
            return changes

    def _require_clean(self, change: Change) -> None:
        """Raise if a change is tainted.

        The journals are reread, as the host may have died unaware.
        """
        folder = Folder.of(self.home, change.tree)
        reason = change.quarantine
        if not reason and change.tree and folder.journal(change.tree).exists():
            tamper_log = TamperLog.of(folder)
            reason = tamper_log.suspicion(change.time, change.time)
            acted = tamper_log.worked > tamper_log.inspected or change.author.startswith("agent")
            if (
                not reason
                and acted
                and tamper_log.inspected < change.time
                and self._is_gated(folder)
            ):
                raise Quarantined(
                    f"Session {change.tree} has not been checked for tampering since {change.id} "
                    "was made. Let its gates run first, or pass --clear."
                )
        if reason:
            raise Quarantined(
                f"{change.id} ({change.summary}) is quarantined. {reason} Read it with `hames "
                f"harness diff {change.id}`. If it is sound, approve it with --clear."
            )

    def _is_gated(self, folder: Folder) -> bool:
        flags = load(folder.journal(folder.root)).state.settings
        settings = load_settings(self.home, self.cwd, flags)[0]
        return bool(settings.gates or settings.protect)

    def _checked(self, edit: Edit) -> Edit:
        if edit.after and edit.after.code and not edit.checked:
            from hames.harness.checking import check_alone

            if failure := check_alone(self.home, self.env, self.settings, self.cwd, edit.after):
                raise HamesError(failure)
            edit.checked = True
        return edit

    def _displaced(self, change: Change) -> Entry | None:
        if change.after and not change.before:
            return self.edit_for(change.after).before
        return self.ledger_of(change).current(change.entry)

    def _require_no_conflict(
        self, steps: Sequence[tuple[Change, Entry | None, Entry | None]], force: bool
    ) -> None:
        """Raise Conflict unless each step applies.

        A step is a change, its expected entry and its result.
        """
        left: dict[tuple[str, str, str], Entry | None] = {}
        for change, expected, result in steps:
            entry = change.entry
            ledger = self.ledger_of(change)
            key = entry.scope, entry.session, entry.id
            now = self._displaced(change) if change.status in WAITING else ledger.current(entry)
            if left.get(key, now) != expected and not force:
                ids = {entry.id, now.id if now else ""}
                others = [c for c in ledger.changes.values() if c.entry.id in ids and c != change]
                later = [c for c in others if c.status == "applied" and c.time > change.time]
                blamed = later or [c for c in others if c.status != "rejected"][-3:]
                listed = "; ".join(f"{c.id} ({c.action} by {c.author}, {c.status})" for c in blamed)
                raise Conflict(
                    f"{change.id} ({change.summary}) conflicts with {listed or 'a lost change'}. "
                    "Deal with those first, or pass --force to overwrite them."
                )
            left[key] = result

    def _drop_session_copy(self, change: Change, by: str) -> None:
        """Delete the proposer's session copy, which would hide later changes to the approved
        entry.
        """
        if change.after and change.tree and change.scope != "session":
            (ledger := self.of_tree(change.tree)).refresh()
            copies = [own.get(change.after.id) for own in ledger.entries.values()]
            same = [Edit(before=c) for c in copies if c and c.substance == change.after.substance]
            self.record(same, by, "applied", follows=change.id, trigger="promoted")


def _full_id(word: str, log: Changes) -> str:
    name = slug(word)
    known = {id for c in log for id in (c.id, c.batch, c.entry.id)}
    ids = {change.entry.id for change in log if change.entry.title == word}
    ids = ids or {change.entry.id for change in log if name and change.entry.name == name}
    ids = ids or {id for id in known if len(word) > 2 and id.startswith(word)}
    if not ids:
        raise UsageError(f"There is no change or entry {word!r:.80}. See `hames harness log`.")
    if len(ids) > 1:
        raise UsageError(f"{word!r} could be any of {', '.join(sorted(ids)[:10])}. Give the id.")
    return ids.pop()


def person(env: Mapping[str, str]) -> str:
    """Return the name under which the user's decisions are recorded."""
    try:
        import getpass

        return env.get("HAMES_USER") or env.get("USER") or getpass.getuser()
    except (OSError, KeyError):
        return "user"
