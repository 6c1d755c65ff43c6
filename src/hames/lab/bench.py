"""Runs experiments for one user under one budget, for one plan or several."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from hames.lab.cost import require_runnable
from hames.lab.experiment import Budget
from hames.lab.ledger import Ledger, Run
from hames.lab.plan import Prepared, User
from hames.lab.run import Runner, Stop
from hames.lab.trials import Pool
from hames.lab.trials.local import LocalPool
from hames.lab.verdicts.history import drift, precedents, reported
from hames.lab.verdicts.report import Report, report_of
from hames.models import Usage
from hames.wire.text import counted

JOBS = 8  # trials at once


@dataclass
class Bench:
    user: User
    budget: Budget = field(default_factory=Budget)
    jobs: int | None = None
    ray: str | None = None
    say: Callable[[str], None] = lambda _: None
    on_progress: Callable[[Runner], None] = lambda _: None
    spent: Usage = field(default_factory=Usage)
    interrupted: bool = False
    _runner: Runner | None = None

    def interrupt(self) -> None:
        self.interrupted = True
        if self._runner:
            self._runner.stop(Stop("interrupted", "Interrupted."))

    async def run_plan(
        self,
        prepared: Prepared,
        *,
        again: bool = False,
        on_begun: Callable[[Run], None] = lambda _: None,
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
            ledger.begin(run.load())
            on_begun(run)
            for note in precedents(ledger, run):
                self.say(note)
            stop = Stop("failed")
            try:
                stop = await self._go(prepared, run)
            except Exception as error:
                stop = Stop("failed", str(error))
                raise
            finally:
                _note_end(ledger, run, stop)
        self.spent += run.spent
        return run, reported(ledger, run)

    async def _go(self, prepared: Prepared, run: Run) -> Stop:
        async with self._pool(prepared) as (pool, jobs):
            self._runner = runner = Runner(prepared, run, pool, self.budget, jobs, self.spent)
            size = counted(run.plan.size, "trial")
            resumed = f", {runner.scored:,} of them done before" if runner.scored else ""
            self.say(f"Experiment {run.id}: {size}{resumed}, {jobs} at once.")
            if self.interrupted:
                self.interrupt()
            return await runner.go(self.on_progress)

    @contextlib.asynccontextmanager
    async def _pool(self, prepared: Prepared) -> AsyncIterator[tuple[Pool, int]]:
        pool: Pool
        if self.ray is not None:
            from hames.lab.trials.cluster import RayPool

            pool = cluster = RayPool(self.ray)
            jobs = self.jobs or max(JOBS, 2 * cluster.cpus)
        else:
            # Each worker would load its own copy of an embedded model, which serves one at a time.
            models = (each.get("model", "") for each in prepared.settings.values())
            embedded = any(model.partition("/")[0] == "local" for model in models)
            jobs = self.jobs or (1 if embedded else JOBS)
            size = 1 if embedded else min(os.cpu_count() or 1, (jobs + 3) // 4)
            pool = LocalPool(self.user.home, self.user.env, size)
        try:
            yield pool, jobs
        finally:
            await asyncio.shield(pool.close())


def _note_end(ledger: Ledger, run: Run, stop: Stop) -> None:
    judged = report_of(run, stop.ending).variants.items()
    ledger.note(
        run.id,
        "ended",
        ending=stop.ending,
        reason=stop.reason,
        usage=run.spent,
        drift="".join(drift(ledger, run)),
        verdicts={name: each.verdict for name, each in judged if each.verdict},
    )
