"""Record a change's outcome: how the first complete run after it went."""

import msgspec

from hames.harness.store import Store
from hames.journal import Event
from hames.journal import events as e


class Run(msgspec.Struct):
    """Counts the cells and failures of one run of a root session."""

    session: str
    began: float
    cells: int = 0
    failed: int = 0

    def note(self, event: Event) -> None:
        if isinstance(event, e.CellEnded):
            self.cells += 1
            self.failed += event.status != "ok"

    def report(self, store: Store, ending: e.Ended, verdict: e.Verdict | None) -> None:
        if ending.status not in ("done", "gate_failed", "blocked"):
            return
        latest = (change for ledger in store.ledgers() for change in ledger.last.values())
        seen = (c for c in latest if c.time < self.began and c.entry.session in ("", self.session))
        if waiting := [c for c in seen if c.expected and not c.observed and c.status == "applied"]:
            facts = [ending.status, f"{self.failed} of {self.cells} cells failed"]
            if verdict:
                facts.append("gates passed" if verdict.passed else "gates failed")
            store.observe(waiting, f"The next run, in {self.session}: {'; '.join(facts)}.")
