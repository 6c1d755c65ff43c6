"""What a search has paid for, stored as it comes: lab/searches/ID/log.jsonl."""

from contextlib import AbstractContextManager
from pathlib import Path

from msgspec import Struct

from hames.base import jsonl
from hames.config import UsageError
from hames.lab.ledger import Ledger, locked
from hames.lab.search.candidates import Changes
from hames.lab.search.pool import Outcome
from hames.models import Usage

VERSION = 1


class _Header(Struct, tag="search"):
    version: int


class Began(Struct, tag="began"):
    """An experiment whose spend is the search's."""

    run: str
    final: bool = False  # it is of the held-out tasks


class Charged(Struct, tag="charged"):
    """A call of the proposer."""

    usage: Usage


class Measured(Struct, tag="measured"):
    candidate: str
    outcomes: dict[str, Outcome]
    tokens: int  # of the search so far


class Proposed(Struct, tag="proposed"):
    round: int
    parent: str
    step: Changes
    refused: tuple[str, ...] = ()


class Looked(Struct, tag="looked"):
    """The final test has begun, so the search is over."""

    candidate: str
    look: int


class Ended(Struct, tag="ended"):
    status: str


Record = _Header | Began | Charged | Measured | Proposed | Looked | Ended


class Log:
    def __init__(self, path: Path, number: int) -> None:
        self.path = path
        self.id = path.name
        self.number = number  # of the searches with this design, from 0
        self.runs: dict[str, bool] = {}  # whether each is final
        self.charged = Usage()
        self.measured: dict[tuple[str, str], tuple[Outcome, int]] = {}  # by candidate and task
        self.proposed: dict[tuple[int, str], Proposed] = {}  # by round and parent
        self.looked: Looked | None = None
        self.ended = False
        for record in jsonl.read(path / "log.jsonl", Record):
            self._fold(record)

    @classmethod
    def of(cls, ledger: Ledger, design: str, *, again: bool) -> "Log":
        """Open the latest search of this design if it is unfinished, and otherwise a new one."""

        def folder(number: int) -> Path:
            return ledger.path / "searches" / (f"{design}-{number + 1}" if number else design)

        number = 0
        while folder(number).exists():
            number += 1
        if number and not again and not (latest := cls(folder(number - 1), number - 1)).ended:
            return latest
        return cls(folder(number), number)

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path, f"Search {self.id} is running in another process. Let it end.")

    def add(self, record: Record) -> None:
        jsonl.append(self.path / "log.jsonl", record, header=_Header(VERSION))
        self._fold(record)

    def _fold(self, record: Record) -> None:
        match record:
            case _Header() if record.version > VERSION:
                raise UsageError(f"{self.path} has format version {record.version}. Upgrade hames.")
            case Began():
                self.runs[record.run] = record.final
            case Charged():
                self.charged += record.usage
            case Measured():
                for task, outcome in record.outcomes.items():
                    self.measured[record.candidate, task] = outcome, record.tokens
            case Proposed():
                self.proposed[record.round, record.parent] = record
            case Looked():
                self.looked = record
            case Ended():
                self.ended = True
