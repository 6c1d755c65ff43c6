"""Run a search's trials as experiments of the lab, under one budget."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from hames.config import HamesError
from hames.harness import Entry, with_edits
from hames.lab.bench import Bench
from hames.lab.experiment import BASELINE, Experiment
from hames.lab.ledger import Ledger, Run
from hames.lab.prepare import Prepared, prepare
from hames.lab.run import exceeded
from hames.lab.search.candidates import Changes
from hames.lab.search.log import Began, Charged, Log, Measured
from hames.lab.search.pool import Outcome, Outcomes
from hames.lab.states import State, with_skill_folders
from hames.lab.tasks import TaskSet
from hames.lab.verdicts.report import Report
from hames.models import Usage


class Stopped(Exception):
    """The command cannot go on. The same command resumes it."""

    def __init__(self, status: str, reason: str = "") -> None:
        self.status, self.reason = status, reason


class LabTrials:
    """`tasks` are those that the search may run. `admit` is called before each new measurement."""

    def __init__(
        self, bench: Bench, experiment: Experiment, start: Sequence[Entry], tasks: TaskSet, log: Log
    ) -> None:
        self.bench, self.experiment, self.start, self.log = bench, experiment, start, log
        self.tasks = tasks
        self.admit: Callable[[], None] = lambda: None
        self.tokens = 0
        self.ledger = Ledger(bench.user.home)
        self._spent_by_run: dict[str, Usage] = {}
        for id in log.runs:
            with suppress(HamesError):  # its record may have been deleted
                self._spent_by_run[id] = self.ledger.open(id).spent
        bench.spent = self.spent()

    def spent(self, *, final: bool = True, without: str = "") -> Usage:
        """Add up the spend across resumes, with or without that on held-out tasks."""
        runs = self._spent_by_run.items()
        parts = (used for id, used in runs if id != without and (final or not self.log.runs[id]))
        return sum(parts, self.log.charged)

    def charge(self, usage: Usage) -> None:
        self.log.add(Charged(usage))
        self.bench.spent = self.spent()

    def require_going(self) -> None:
        if self.bench.interrupted:
            raise Stopped("interrupted")
        if reason := exceeded(self.bench.budget, self.spent()):
            raise Stopped("budget", reason)

    async def measure(self, changes: Changes, tasks: Sequence[str]) -> Outcomes:
        key, known = changes.key, self.log.measured
        if missing := {task for task in tasks if (key, task) not in known}:
            self.admit()
            label = f"{key[:6]}, {self.tasks.only(missing).version[:6]}"
            prepared = self.prepared(f"search {label}", self.tasks.only(missing), changes)
            run, _ = await self.run_whole(prepared)
            outcomes = {
                trial.task: Outcome(trial.score, trial.usage.tokens, bool(trial.tampering), run.id)
                for trial in run.trials.values()
            }
            self.log.add(Measured(key, outcomes, self.spent().tokens))
        self.tokens = max(self.tokens, *(known[key, task][1] for task in tasks))
        return {task: known[key, task][0] for task in tasks}

    def prepared(
        self,
        part: str,
        tasks: TaskSet,
        changes: Changes,
        variants: Mapping[str, Changes] = {},
        *,
        look: int = 0,
        **fields: Any,
    ) -> Prepared:
        """Plan an experiment whose baseline has `changes`. `fields` replace the experiment's."""
        user = self.bench.user
        given = replace(self.experiment, **{"repeats": 1} | fields)
        states, tables = {}, {}
        for name, each in {BASELINE: changes, **variants}.items():
            entries = with_edits(self.start, each.edits)
            states[name] = State(with_skill_folders(entries, user))
            declared = {"harness": name, "several_factors": True, "breaks_dependency": True}
            tables[name] = each.settings | declared
        experiment = replace(
            given,
            name=f"{given.name}: {part}",
            baseline=given.baseline | tables.pop(BASELINE),
            variants=tables,
        )
        tasks = replace(tasks, sources=tuple(f"{source} ({part})" for source in tasks.sources))
        return prepare(experiment, tasks, user, states=states, look=look)

    async def run(
        self,
        prepared: Prepared,
        *,
        final: bool = False,
        quietly: bool = False,
        on_begun: Callable[[Run], None] = lambda _: None,
    ) -> tuple[Run, Report]:
        def begun(run: Run) -> None:
            self.log.add(Began(run.id, final))
            on_begun(run)

        if self.bench.interrupted:
            raise Stopped("interrupted")
        self.bench.spent = self.spent(without=self.ledger.run_of(prepared.plan).id)
        run, report = await self.bench.run_plan(prepared, on_begun=begun, quietly=quietly)
        if run.id in self.log.runs:
            self._spent_by_run[run.id] = run.spent
        self.bench.spent = self.spent()
        return run, report

    async def run_whole(self, prepared: Prepared, *, final: bool = False) -> tuple[Run, Report]:
        run, report = await self.run(prepared, final=final, quietly=True)
        require_finished(report)
        return run, report


def require_finished(report: Report) -> None:
    if report.status != "finished":
        raise Stopped(report.status, report.notes[-1])
