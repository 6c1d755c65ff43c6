"""The record of every experiment that was started, however it ended.

lab/ledger.jsonl               what happened to each: begun, ended, promoted
lab/runs/ID/plan.json
            trials.jsonl       each trial and each charge, as they came
            sessions/          the trials' journals, laid out as in a home, and their work
"""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hames.base import jsonl
from hames.base.files import opened, try_lock
from hames.config import HamesError, Home, UsageError, make_private, write_whole
from hames.journal import Folder
from hames.lab.plan import VERSION, Plan
from hames.lab.trials import Finished, Key, Trial
from hames.models import Usage

Ending = Literal["finished", "budget", "failed", "interrupted"]
Event = Literal["begun", "ended", "looked", "proposed", "approved", "promoted", "rolled_back"]


class Terms(Struct, frozen=True):
    """What a promotion is judged by. A change to these needs an approval."""

    thresholds: dict[str, Any]  # those that are not the default
    promotion: dict[str, Any]
    task_set: str


class LedgerRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int
    time: float
    run: str
    event: Event
    name: str = ""
    question: str = ""
    task_set: str = ""
    sources: tuple[str, ...] = ()
    ending: Ending | None = None
    reason: str = ""
    drift: str = ""
    verdicts: dict[str, str] = {}
    usage: Usage | None = None
    held_out: tuple[str, ...] = ()  # the digests of the tasks that were looked at
    variant: str = ""
    changes: tuple[str, ...] = ()
    settings: dict[str, Any] = {}  # that are proposed or promoted
    by: str = ""
    independent: bool = False
    cheaper: tuple[str, ...] = ()  # the variants that are
    other_sets: dict[str, dict[str, str]] = {}  # the verdicts on each set after the first
    variants: tuple[str, ...] = ()  # their digests, by which their trials are found for reuse
    afresh: bool = False  # it takes over no earlier trial
    project: str = ""
    terms: Terms | None = None
    changed: tuple[str, ...] = ()  # how the terms differ from the standing ones, in words


def verdict_words(verdicts: dict[str, str], cheaper: Sequence[str]) -> dict[str, str]:
    """Each variant's verdict as a report shows it."""
    return verdicts | {name: "cheaper" for name in cheaper if verdicts[name] != "better"}


def verdicts_on_other_sets(other_sets: dict[str, dict[str, str]]) -> list[str]:
    return [
        f"{name} on {task_set}: {word}"
        for task_set, words in other_sets.items()
        for name, word in words.items()
    ]


class _Spent(Struct, frozen=True, tag="spent"):
    """A charge, recorded as it occurs so that a killed trial's spend still counts."""

    usage: Usage


@dataclass
class Run:
    id: str
    path: Path
    plan: Plan
    trials: dict[Key, Trial] = field(default_factory=dict)  # the last try of each
    retried: list[Trial] = field(default_factory=list)  # failures that a later try replaced
    waiting: dict[Key, Trial] = field(default_factory=dict)  # taken over, and not yet graded
    spent: Usage = field(default_factory=Usage)

    @property
    def home(self) -> Home:
        return Home(self.path, self.path)

    def has_score(self, key: Key) -> bool:
        return key in self.trials and self.trials[key].score is not None

    def ungraded(self, key: Key) -> Trial | None:
        """Return the trial, if its agent has finished and only a grade is missing."""
        trial = self.trials.get(key)
        if trial and trial.failure and (trial.gradable or trial.origin):
            return trial
        return self.waiting.get(key)

    def work_of(self, trial: Trial) -> bytes:
        path = self._work_file(trial)
        return path.read_bytes() if path.exists() else b""

    def load(self) -> "Run":
        self.waiting = {}
        self.trials = {}
        self.retried = []
        self.spent = Usage()
        for record in jsonl.read(self.path / "trials.jsonl", Trial | _Spent):
            self.fold(record)
        return self

    def locked(self) -> AbstractContextManager[None]:
        return locked(
            self.path,
            f"Experiment {self.id} is running in another process. "
            f"For its result so far: hames lab report {self.id}",
        )

    def charge(self, usage: Usage) -> None:
        self.add(_Spent(usage))

    def keep(self, finished: Finished) -> None:
        folder = Folder.of(self.home, finished.trial.session)
        for session, journal in finished.journals.items():
            make_private(folder.path)
            folder.journal(session).write_bytes(journal)
        if finished.work:
            make_private(folder.path)
            self._work_file(finished.trial).write_bytes(finished.work)
        self.add(finished.trial)

    def take_over(self, trials: Sequence[tuple["Run", Trial]]) -> None:
        """Record other runs' trials here, with their files, so that those runs can be deleted."""
        for other, trial in trials:
            theirs = Folder.of(other.home, trial.session).path
            if trial.session and theirs.is_dir():
                ours = make_private(Folder.of(self.home, trial.session).path)
                for path in theirs.iterdir():
                    _link(path, ours / path.name)
        self.add(*(trial for _, trial in trials))

    def add(self, *records: Trial | _Spent) -> None:
        jsonl.append(self.path / "trials.jsonl", *records)
        for record in records:
            self.fold(record)

    def _work_file(self, trial: Trial) -> Path:
        return Folder.of(self.home, trial.session).path / "work.bin"

    def fold(self, record: Trial | _Spent) -> None:
        if isinstance(record, _Spent):
            self.spent += record.usage
            return
        if record.score is None and not record.failure:
            self.waiting[record.key] = record
            return
        self.waiting.pop(record.key, None)
        if earlier := self.trials.get(record.key):
            regraded = earlier.session and earlier.session == record.session
            self.retried.append(replace(earlier, usage=Usage()) if regraded else earlier)
        self.trials[record.key] = record


@contextmanager
def locked(folder: Path, if_taken: str) -> Iterator[None]:
    """Create the folder and hold its lock, or raise with this message if another process does."""
    with opened(make_private(folder)) as descriptor:
        if not try_lock(descriptor):
            raise HamesError(if_taken)
        yield


def _link(path: Path, target: Path) -> None:
    if path.is_file() and not target.exists():
        try:
            os.link(path, target)
        except OSError:  # a file system without hard links
            shutil.copy(path, target)


class Ledger:
    def __init__(self, home: Home) -> None:
        self.path = home.data / "lab"

    def lines(self, run: str = "", event: str = "") -> list[LedgerRecord]:
        lines: list[LedgerRecord] = list(jsonl.read(self.path / "ledger.jsonl", LedgerRecord))
        if newer := next((line.version for line in lines if line.version > VERSION), None):
            raise UsageError(f"The lab's ledger has format version {newer}. Upgrade hames.")
        return [line for line in lines if run in ("", line.run) and event in ("", line.event)]

    def last(self, run: str, *events: Event) -> LedgerRecord | None:
        return next((line for line in reversed(self.lines(run)) if line.event in events), None)

    def note(self, run: str, event: Event, **fields: Any) -> LedgerRecord:
        line = LedgerRecord(version=VERSION, time=time.time(), run=run, event=event, **fields)
        jsonl.append(self.path / "ledger.jsonl", line)
        return line

    def begun(self) -> dict[str, LedgerRecord]:
        """Return the first record of each run, oldest first."""
        first: dict[str, LedgerRecord] = {}
        for line in self.lines(event="begun"):
            first.setdefault(line.run, line)
        return first

    def before(self, run: str) -> list[LedgerRecord]:
        """Return the first records of the runs that began before this one, oldest first."""
        return list(takewhile(lambda line: line.run != run, self.begun().values()))

    def run_of(self, plan: Plan, *, again: bool = False) -> Run:
        """Return this plan's latest run, or a new one, which is not on disk until `begin`."""
        latest = fresh = plan.id
        number = 1
        while (self.path / "runs" / fresh / "plan.json").exists():
            number += 1
            latest = fresh
            fresh = f"{plan.id}-{number}"
        name = fresh if again else latest
        if name != fresh and (stored := self.plan_of(name)).regrades:  # which it goes on being
            plan = replace(plan, regrades=stored.regrades, notes=stored.notes)
        return Run(name, self.path / "runs" / name, plan).load()

    def begin(self, run: Run, *, afresh: bool = False) -> None:
        plan = run.plan
        write_whole(run.path / "plan.json", msgspec.json.encode(plan))
        facts = {"question": plan.question, "task_set": plan.task_set, "sources": plan.sources}
        variants = tuple(each.digest for each in plan.variants.values())
        self.note(run.id, "begun", name=plan.name, variants=variants, afresh=afresh, **facts)

    def matches(self, word: str) -> list[str]:
        """List the ids that `word` could mean, as an id, a name, an experiment's file or a
        prefix.
        """
        if word in (begun := self.begun()):
            return [word]
        names = (word, Path(word).name.removesuffix(".toml"))
        named = [id for id, line in begun.items() if line.name in names]
        if word.endswith(".toml") and os.path.isfile(word):  # other folders have one of that name
            for id in reversed(begun):
                if (file := self._file_of(id)) and os.path.samefile(file, word):
                    return [id]
            named = [id for id in named if not self._file_of(id)]
        return named[-1:] or [id for id in begun if word and id.startswith(word)]

    def _file_of(self, id: str) -> str:
        """The experiment's file, if that is known and still there."""
        with suppress(HamesError):
            if os.path.isfile(file := self.plan_of(id).file):
                return file
        return ""

    def find(self, word: str | None) -> Run:
        """Find the run that `word` names or, without a word, the latest."""
        if not (begun := list(self.begun())):
            raise UsageError("There is no experiment yet. See `hames lab --help`.")
        ids = begun[-1:] if word is None else self.matches(word)
        if len(ids) == 1:
            return self.open(ids[0])
        problem = (
            f"could be {', '.join(ids[:5])}" if ids else "is not the id or name of an experiment"
        )
        raise UsageError(f"{word!r} {problem}. `hames lab ledger` lists them.")

    def open(self, id: str) -> Run:
        return Run(id, self.path / "runs" / id, self.plan_of(id)).load()

    def plan_of(self, id: str) -> Plan:
        path = self.path / "runs" / id
        try:
            stored = msgspec.json.decode((path / "plan.json").read_bytes(), type=dict[str, Any])
            if stored.get("version", 0) > VERSION:
                raise UsageError(f"{path} has format version {stored['version']}. Upgrade hames.")
            return msgspec.convert(stored, Plan)
        except (OSError, msgspec.DecodeError) as error:
            raise HamesError(f"The record of experiment {id} cannot be read: {error}") from None
