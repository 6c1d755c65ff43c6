"""One append-only file of changes. The entries of its scope are a fold of it."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from hames.base import jsonl
from hames.config import HamesError
from hames.harness.changes import FORMAT, Change, Decision, Header, Observation, Record, Use
from hames.harness.entries import Entry

_decode = msgspec.json.Decoder(Record).decode


class Ledger:
    """One scope's ledger.

    `refresh` reads what any process has added; writers hold the store's lock.
    """

    def __init__(self, path: Path, project: Path | None) -> None:
        self.path, self.project = path, project
        self.generation = 0  # increases whenever the entries change
        self._reset()

    def _reset(self) -> None:
        self.entries: dict[str, dict[str, Entry]] = {}  # by owning session ("" if wider), then id
        self.changes: dict[str, Change] = {}
        self.last: dict[str, Change] = {}  # by entry, the latest change to have taken effect
        self.uses: dict[str, Use] = {}
        self.problems: list[str] = []
        self._stamp: tuple[int, ...] = ()
        self._size = self._lines = 0
        self._tail = b""

    def beside(self, like: Entry) -> dict[str, Entry]:
        """Return the entries with the same owner as `like`, by id."""
        return self.entries.get(like.session, {})

    def current(self, like: Entry) -> Entry | None:
        return self.beside(like).get(like.id)

    def refresh(self) -> None:
        try:
            stat = os.stat(self.path)
            if (stamp := (stat.st_ino, stat.st_size, stat.st_mtime_ns)) == self._stamp:
                return
            with self.path.open("rb") as file:
                file.seek(self._size - len(self._tail))
                grown = stat.st_size > self._size and file.read(len(self._tail)) == self._tail
                if self._size and not grown:  # edited by hand
                    self._reset()
                    self.generation += 1
                file.seek(self._size)
                data = file.read()
        except (FileNotFoundError, NotADirectoryError):
            if self._stamp:
                self._reset()
                self.generation += 1
            return
        except OSError as error:
            raise HamesError(f"Cannot read {self.path}: {error.strerror}.") from None
        self._read(data)
        self._stamp = stamp

    def append(self, records: Sequence[Record], *, durable: bool = True) -> None:
        """Append all of the records, or none."""
        self.refresh()
        try:
            header = Header(FORMAT, str(self.project or ""))
            jsonl.append(self.path, *records, header=header, durable=durable)
        except OSError as error:
            raise HamesError(f"Cannot write {self.path}: {error.strerror}.") from None
        self.refresh()

    def _read(self, data: bytes) -> None:
        version = 0 if self._size else jsonl.format_version(data.partition(b"\n")[0])
        if version > FORMAT:
            raise HamesError(
                f"{self.path} has ledger format version {version}, and this hames reads up "
                f"to version {FORMAT}. Upgrade hames."
            )
        lines = data.split(b"\n")
        used = len(data)
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    self._fold(_decode(line.removeprefix(jsonl.BOM)))
            except jsonl.DAMAGED as error:
                if number == len(lines):  # still being written
                    used -= len(line)
                elif len(self.problems) < 20:
                    self.problems.append(
                        f"Line {self._lines + number} of {self.path} is damaged ({error}). "
                        "Skipping that change."
                    )
        self._size, self._lines = self._size + used, self._lines + len(lines) - 1
        self._tail = (self._tail + data[max(used - 200, 0) : used])[-200:]

    def _fold(self, record: Record) -> None:
        match record:
            case Change():
                if not (record.before or record.after):
                    raise ValueError("it names no entry")
                self.changes[record.id] = record
                if record.status == "applied":
                    self._take_effect(record)
            case Decision() if change := self.changes.get(record.change):
                self._decide(change, record)
            case Observation() if change := self.changes.get(record.change):
                change.observed = record.text
            case Use():
                total = self.uses.setdefault(record.entry, Use(record.entry))
                total.calls += record.calls
                total.failures += record.failures
                total.time = record.time

    def _decide(self, change: Change, decision: Decision) -> None:
        in_force = change.status == "applied" and self.current(change.entry) == change.after
        change.status = decision.status
        if decision.status == "applied":
            change.approver, change.experiment = decision.by, decision.experiment
            self._take_effect(change)
        elif decision.status == "quarantined":
            change.quarantine = decision.reason
            if in_force:
                self._put(change.entry, change.before)
                for earlier in self.changes.values() if change.before else ():
                    if earlier.status == "applied" and earlier.after == change.before:
                        self.last[change.entry.id] = earlier
        else:
            change.approver, change.reason = decision.by, decision.reason

    def _take_effect(self, change: Change) -> None:
        entry = change.entry
        self._put(entry, change.after)
        self.last[entry.id] = change
        if change.before and change.after and change.before.code != change.after.code:
            self.uses.pop(entry.id, None)  # the old code's failures are not the new code's
        undone = True
        seen = {change.id}
        while (reverted := self.changes.get(change.reverts)) and reverted.id not in seen:
            reverted.status = "rolled_back" if undone else "applied"  # an undoing can be undone
            seen.add(reverted.id)
            change, undone = reverted, not undone

    def _put(self, like: Entry, entry: Entry | None) -> None:
        self.generation += 1
        if entry:
            self.entries.setdefault(like.session, {})[like.id] = entry
        else:
            self.beside(like).pop(like.id, None)
