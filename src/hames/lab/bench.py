"""Where experiments are conducted: one user, one budget and one pool, for one plan or many."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from hames.config import make_private
from hames.lab.cost import require_runnable
from hames.lab.experiment import Budget
from hames.lab.ledger import Ledger, Run
from hames.lab.plan import Prepared, User
from hames.lab.run import Runner, Stop
from hames.lab.trials import Pool
from hames.lab.trials.local import LocalPool
from hames.lab.verdicts.history import drift, precedents
from hames.lab.verdicts.report import Report, report_of
from hames.models import Usage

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

    async def conduct(
        self,
        prepared: Prepared,
        *,
        again: bool = False,
        on_begun: Callable[[Run], None] = lambda _: None,
    ) -> tuple[Run, Report]:
        """Run what is missing of a plan, and judge it. However it ends, the ledger has it."""
        ledger = Ledger(self.user.home)
        run = ledger.run_of(prepared.plan, again=again)
        if all(map(run.has_score, run.plan.schedule())):
            note = f"This was run before, as {run.id}: nothing was run now. --again repeats it."
            return run, reported(ledger, run, [note])
        if self.ray is None:
            await require_runnable(prepared, self.user, self.budget)
        make_private(run.path)
        lock, stop = run.lock(), Stop("failed")
        try:
            ledger.begin(run.load())
            on_begun(run)
            for note in precedents(ledger, run):
                self.say(note)
            try:
                stop = await self._go(prepared, run)
            except Exception as error:
                stop = Stop("failed", str(error))
                raise
            finally:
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
        finally:
            os.close(lock)
        self.spent += run.spent
        return run, reported(ledger, run)

    async def _go(self, prepared: Prepared, run: Run) -> Stop:
        async with self._pool(prepared) as (pool, jobs):
            self._runner = runner = Runner(prepared, run, pool, self.budget, jobs, self.spent)
            resumed = f", {runner.scored:,} of them done before" if runner.scored else ""
            self.say(f"Experiment {run.id}: {run.plan.size:,} trials{resumed}, {jobs} at once.")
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
            embedded = any(
                s.get("model", "").startswith("local") for s in prepared.settings.values()
            )
            jobs = self.jobs or (1 if embedded else JOBS)
            size = 1 if embedded else min(os.cpu_count() or 1, (jobs + 3) // 4)
            pool = LocalPool(self.user.home, self.user.env, size)
        try:
            yield pool, jobs
        finally:
            await asyncio.shield(pool.close())


def status_of(run: Run, ledger: Ledger) -> tuple[str, str]:
    """How its last start ended, and why."""
    last = [line for line in ledger.lines(run.id) if line.event in ("begun", "ended")][-1:]
    return (last[0].ending, last[0].reason) if last and last[0].ending else ("unfinished", "")


def reported(ledger: Ledger, run: Run, notes: list[str] | None = None) -> Report:
    status, reason = status_of(run, ledger)
    said = [*(notes or []), *precedents(ledger, run), *drift(ledger, run)]
    if status != "finished":
        more = " with a higher budget" if status == "budget" else ""
        said.append(f"{reason or 'It has not ended.'} Run it again{more} to go on.")
    elif failed := [trial for trial in run.trials.values() if trial.failure]:
        said.append(
            f"{len(failed)} trials failed; a rerun tries them again. The first: {failed[0].detail}"
        )
    if any(each.settings.get("sandbox") == "off" for each in run.plan.variants.values()):
        said.append("The sandbox was off, so answers and graders were in the agent's reach.")
    return report_of(run, status, said)
