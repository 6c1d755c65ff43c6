"""Runs experiments for one user under one budget, for one plan or several."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from hames.config import UsageError
from hames.lab.cost import require_judge, require_runnable
from hames.lab.experiment import Budget
from hames.lab.ledger import Ledger, Run
from hames.lab.prepare import Prepared
from hames.lab.reuse import matching, reusable
from hames.lab.run import Runner, Stop
from hames.lab.trials import Pool
from hames.lab.trials.local import LocalPool
from hames.lab.user import User
from hames.lab.verdicts.history import drift, precedents, reported
from hames.lab.verdicts.power import reach_of
from hames.lab.verdicts.report import Report, report_of
from hames.models import Usage
from hames.wire.text import counted

JOBS = 8  # trials at once
T = TypeVar("T")


@dataclass
class Bench:
    user: User
    budget: Budget = field(default_factory=Budget)
    jobs: int | None = None
    ray: str | None = None
    reuse_older: bool = False
    say: Callable[[str], None] = lambda _: None
    on_progress: Callable[[Runner], None] = lambda _: None
    spent: Usage = field(default_factory=Usage)
    interrupted: bool = False
    _runner: Runner | None = None
    _call: asyncio.Task[Any] | None = None
    _keeps_workers: bool = False
    _workers: tuple[Pool, int] | None = None  # and how many trials they run at once

    def interrupt(self) -> None:
        self.interrupted = True
        if self._runner:
            self._runner.stop(Stop("interrupted", "Interrupted."))
        if self._call:
            self._call.cancel()

    async def unless_interrupted(self, call: Coroutine[Any, Any, T]) -> T | None:
        """Await a call outside any trial, or return None if `interrupt` ends it."""
        self._call = task = asyncio.create_task(call)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        return None if task.cancelled() else task.result()

    @contextlib.asynccontextmanager
    async def keeping_workers(self) -> AsyncIterator[None]:
        """Run several plans on the same workers, which keep an embedded model loaded."""
        outer, self._keeps_workers = self._keeps_workers, True
        try:
            yield
        finally:
            self._keeps_workers = outer
            if self._workers and not outer:
                (pool, _), self._workers = self._workers, None
                await asyncio.shield(pool.close())

    async def run_plan(
        self,
        prepared: Prepared,
        *,
        again: bool = False,
        on_begun: Callable[[Run], None] = lambda _: None,
        quietly: bool = False,
    ) -> tuple[Run, Report]:
        """Run a plan's missing trials and judge it. The ledger records the run however it ends."""
        ledger = Ledger(self.user.home)
        run = ledger.run_of(prepared.plan, again=again)
        if all(map(run.has_score, run.plan.schedule())):
            note = f"This was run before, as {run.id}: nothing was run now. --again repeats it."
            return run, reported(ledger, run, [note])
        if self.ray is None:
            await require_runnable(prepared, self.user, self.budget)
        with run.locked():
            ledger.begin(run.load(), afresh=again)
            on_begun(run)
            found = reusable(ledger, run, prepared.tasks, older=self.reuse_older)
            if found.resumes and not run.spent.tokens:  # a budget holds across resumes
                run.charge(found.resumes.spent)
            run.take_over(list(found.trials.values()))
            hopeless = [each.summary for each in reach_of(run.plan) if not each.possible]
            for note in () if quietly else (*precedents(ledger, run), *found.notes(), *hopeless):
                self.say(note)
            await self._recorded(ledger, prepared, run, quietly)
        return run, reported(ledger, run)

    async def regrade(self, prepared: Prepared, earlier: Run) -> tuple[Run, Report]:
        """Grade another run's trials as a new run. No agent's model is called."""
        ledger = Ledger(self.user.home)
        trials = list(matching(prepared.plan, earlier, prepared.tasks, doubted=prepared.tasks))
        if all(trial.score is not None for trial in trials):
            raise UsageError(
                f"No trial of {earlier.id} can be graded again. That takes a task whose prompt, "
                "context and files are as they were, and work that was kept. An environment scores "
                "only while it is played."
            )
        if self.ray is None:
            await require_judge(prepared, self.user, self.budget)
        if kept := sum(trial.score is not None for trial in trials):
            note = f"{counted(kept, 'trial')} kept the score that an environment gave."
            plan = msgspec.structs.replace(prepared.plan, notes=(*prepared.plan.notes, note))
            prepared = replace(prepared, plan=plan)
        run = ledger.run_of(prepared.plan, again=True)
        with run.locked():
            ledger.begin(run)
            run.take_over([(earlier, trial) for trial in trials])
            await self._recorded(ledger, prepared, run)
        return run, reported(ledger, run)

    async def _recorded(
        self, ledger: Ledger, prepared: Prepared, run: Run, quietly: bool = False
    ) -> None:
        stop = Stop("failed")
        try:
            stop = await self._go(prepared, run, quietly)
        except Exception as error:
            stop = Stop("failed", str(error))
            raise
        finally:
            note_end(ledger, run, stop)
        self.spent += run.spent

    async def _go(self, prepared: Prepared, run: Run, quietly: bool) -> Stop:
        async with self.keeping_workers():
            pool, jobs = self._workers = self._workers or self._start_workers(prepared)
            only_grade = bool(prepared.plan.regrades)
            runner = Runner(prepared, run, pool, self.budget, jobs, self.spent, only_grade)
            self._runner = runner
            size = counted(run.plan.size, "trial")
            resumed = f", {runner.scored:,} of them done before" if runner.scored else ""
            if not quietly:
                self.say(f"Experiment {run.id}: {size}{resumed}, {jobs} at once.")
            if self.interrupted:
                self.interrupt()
            return await runner.go(self.on_progress)

    def _start_workers(self, prepared: Prepared) -> tuple[Pool, int]:
        pool: Pool
        if self.ray is not None:
            from hames.lab.trials.cluster import RayPool

            pool = cluster = RayPool(self.ray)
            jobs = self.jobs or max(JOBS, 2 * cluster.cpus)
        else:
            # Each worker would load its own copy of an embedded model, which serves one at a time.
            models = (
                each.get("model", "") for each in (*prepared.settings.values(), prepared.judge)
            )
            embedded = any(model.partition("/")[0] == "local" for model in models)
            jobs = self.jobs or (1 if embedded else JOBS)
            size = 1 if embedded else min(os.cpu_count() or 1, (jobs + 3) // 4)
            pool = LocalPool(self.user.home, self.user.env, size)
        return pool, jobs


def note_end(ledger: Ledger, run: Run, stop: Stop) -> None:
    report = report_of(run, stop.ending or "unfinished")
    judged = report.variants.items()
    ledger.note(
        run.id,
        "ended",
        ending=stop.ending,
        reason=stop.reason,
        usage=run.spent,
        drift="".join(drift(ledger, run)),
        verdicts={name: each.verdict for name, each in judged if each.verdict},
        cheaper=tuple(name for name, each in judged if each.cheaper),
        other_sets={
            section.set: {name: each.word for name, each in section.variants.items() if each.word}
            for section in report.other_sets
        },
    )
