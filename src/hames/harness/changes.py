"""The lines of a ledger, and the edits that become them. This is a stored format."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from hames.harness.entries import Entry, Scope

FORMAT = 1

Status = Literal["applied", "pending", "quarantined", "rejected", "rolled_back"]
WAITING: tuple[Status, ...] = ("pending", "quarantined")  # for a person's decision


class Evidence(Struct, frozen=True):
    """A cited journal line, with an excerpt that outlasts the session."""

    session: str
    seq: int
    text: str = ""


class Edit(Struct, kw_only=True, omit_defaults=True):
    """A requested change to one entry. Without `before` it creates; without `after` it deletes."""

    before: Entry | None = None
    after: Entry | None = None
    trigger: str = ""
    evidence: tuple[Evidence, ...] = ()
    expected: str = ""
    quarantine: str = ""  # why it must not take effect until a person clears it
    checked: bool = False  # its code has passed its check in a fresh kernel

    @property
    def entry(self) -> Entry:
        entry = self.after or self.before
        assert entry
        return entry

    @property
    def scope(self) -> Scope:
        return self.entry.scope

    @property
    def action(self) -> str:
        return "update" if self.before and self.after else "create" if self.after else "delete"

    @property
    def summary(self) -> str:
        return f"{self.action} {self.entry.kind} {self.entry.title!r}"

    @property
    def diff(self) -> str:
        from difflib import unified_diff

        name = f"{self.scope}/{self.entry.kind}/{self.entry.id}"
        old, new = (side.text.splitlines() if side else [] for side in (self.before, self.after))
        source, target = (name if side else "/dev/null" for side in (self.before, self.after))
        return "\n".join(unified_diff(old, new, source, target, lineterm=""))


class Change(Edit, kw_only=True, tag="change", tag_field="type"):
    """An edit in a ledger. Later lines set `status` and the fields below it."""

    id: str
    time: float
    author: str
    tree: str = ""  # the root session in which an agent or the refiner made it
    batch: str = ""  # shared by the changes of one refinement or proposal
    reverts: str = ""  # the change that this one rolls back
    follows: str = ""  # the promotion for which this one clears the narrower scope
    status: Status
    approver: str = ""
    experiment: str = ""
    reason: str = ""  # for a rejection
    observed: str = ""


class Header(Struct, tag="ledger", tag_field="type"):
    version: int
    project: str


class Decision(Struct, omit_defaults=True, tag="decision", tag_field="type"):
    change: str
    time: float
    status: Status
    by: str
    reason: str = ""
    experiment: str = ""


class Observation(Struct, tag="observed", tag_field="type"):
    change: str
    time: float
    text: str


class Use(Struct, tag="used", tag_field="type"):
    """A skill's call counts: since the previous line in a ledger, or in total once folded."""

    entry: str
    time: float = 0.0
    calls: int = 0
    failures: int = 0


Record = Header | Change | Decision | Observation | Use


def with_edits(entries: Iterable[Entry], edits: Iterable[Edit]) -> list[Entry]:
    """Return the entries after these edits. Quarantined edits have no effect."""
    state = {entry.id: entry for entry in entries}
    for edit in edits:
        if edit.quarantine:
            continue
        if edit.after:
            state[edit.after.id] = edit.after
        else:
            state.pop(edit.entry.id, None)
    return list(state.values())
