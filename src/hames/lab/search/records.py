"""Training trials, as a proposer reads them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

import msgspec

from hames.config import HamesError
from hames.harness import Evidence, Trajectory
from hames.journal import Folder
from hames.lab.ledger import Ledger, Run
from hames.lab.search.pool import Outcome
from hames.lab.tasks import Task
from hames.lab.trials import Trial
from hames.wire.text import clip, one_line


@dataclass(frozen=True)
class Record:
    task: Task
    trial: Trial
    folder: Folder
    is_current: bool  # it ran on the harness that is to be changed

    @property
    def failed(self) -> bool:
        return self.trial.score != 1 or self.task.unbounded

    @property
    def feedback(self) -> str:
        task, trial = self.task, self.trial
        said = f"scored {trial.score:g}" + (" (higher is better)" if task.unbounded else " of 1")
        said += f", with {trial.usage.tokens} tokens."
        if self.failed:
            said += f" The right answer was: {clip(task.answer, 300)}" if task.answer else ""
            said += f" The grader said: {clip(trial.detail, 1000)}" if trial.detail else ""
        return said


def read_records(
    ledger: Ledger, outcomes: Iterable[tuple[Task, Outcome, bool]]
) -> Iterator[Record]:
    """Yield the trials that have a score and did not tamper."""
    runs: dict[str, Run] = {}
    for task, outcome, is_current in outcomes:
        if outcome.score is None or outcome.tampered:
            continue
        try:
            run = runs[outcome.run] = runs.get(outcome.run) or ledger.open(outcome.run)
        except HamesError:  # its record has been deleted
            continue
        trial = next(each for each in run.trials.values() if each.task == task.id)
        yield Record(task, trial, Folder.of(run.home, trial.session), is_current)


def most_instructive(records: Iterable[Record], most: int) -> list[Record]:
    """Pick the worst and dearest, the groups in turn, plus a quarter from the best."""
    ranked = sorted(records, key=lambda r: (r.trial.score, -r.trial.usage.tokens, r.task.id))
    counts = defaultdict[tuple[float | None, str], Iterator[int]](count)
    ranked.sort(key=lambda r: (r.trial.score, next(counts[r.trial.score, r.task.group])))
    if len(ranked) <= most:
        return ranked
    return ranked[: most - most // 4] + ranked[len(ranked) - most // 4 :]


@dataclass
class Trajectories(Trajectory):
    """Several trials as one record, with lines numbered throughout."""

    origins: dict[int, tuple[str, int]] = field(default_factory=dict)  # a session and its line
    rows: list[dict[str, object]] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)  # those that can be trusted

    @classmethod
    def of_records(cls, records: Sequence[Record], each: int) -> "Trajectories":
        """`each` is the characters that one trial may take."""
        made = cls("")
        for record in records:
            one = Trajectory.read(record.folder, each)
            if one.suspicion or not one.lines:
                continue
            steps = []
            for seq, text in (*one.lines.items(), (max(one.lines), f"result: {record.feedback}")):
                made.lines[number := len(made.lines) + 1] = text
                made.origins[number] = one.session, seq
                steps.append({"line": number, "text": text})
            made.records.append(record)
            trial = record.trial
            facts = {"task": trial.task, "group": record.task.group, "score": trial.score}
            facts |= {"tokens": trial.usage.tokens, "current": record.is_current}
            made.rows.append({**facts, "feedback": record.feedback, "steps": steps})
        return made

    @property
    def json(self) -> str:
        return msgspec.json.encode(self.rows).decode()

    def cite(self, seq: int) -> Evidence:
        return Evidence(*self.origins[seq], one_line(self.lines[seq], 300))
