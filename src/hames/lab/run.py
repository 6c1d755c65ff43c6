"""Run a plan's missing trials within the budget."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hames.lab.experiment import Budget
from hames.lab.ledger import Ending, Run
from hames.lab.prepare import Prepared
from hames.lab.trials import Key, Pool
from hames.models import Usage
from hames.wire.text import counted

MACHINE_TRIES = 3  # a provider's failure has had its retries inside the trial
FAILURES_IN_A_ROW = 20
_GRACE = 1.0


@dataclass(frozen=True)
class Stop:
    ending: Ending | None  # none if trials are left that this command could not run
    reason: str = ""


def exceeded(budget: Budget, spent: Usage) -> str:
    """Return why nothing more may be spent, or ""."""
    if budget.max_cost is not None and spent.cost is None:
        return "A call had no known price, so the budget's max_cost cannot be enforced."
    for name, limit, used in (
        ("max_cost", budget.max_cost, spent.cost or 0.0),
        ("max_tokens", budget.max_tokens, spent.tokens),
    ):
        if limit is not None and used >= limit:
            return f"The budget {name} = {limit:,} is reached ({round(used, 4):,} used)."
    return ""


@dataclass(eq=False)
class Runner:
    """`outside` is what was spent from the same budget on other things."""

    prepared: Prepared
    run: Run
    pool: Pool
    budget: Budget
    jobs: int
    outside: Usage
    only_grade: bool = False

    def __post_init__(self) -> None:
        run = self.run
        self.todo = deque(key for key in run.plan.schedule() if not run.has_score(key))
        self.running: dict[asyncio.Task[None], Key] = {}
        self.scored = run.plan.size - len(self.todo)
        if self.only_grade:
            self.todo = deque(filter(run.ungraded, self.todo))
        self.failed = 0
        # the scored trials that this run's spend is for
        self._paid = sum(not (t.failure or t.origin) for t in run.trials.values())
        self._tries: Counter[Key] = Counter()
        self._answered: dict[Key, bool] = {}  # whether a running trial is done with the model
        self._unmetered = ""  # why the budget cannot be enforced
        self._in_a_row = 0
        self._stop: Stop | None = None
        self._moved = asyncio.Event()

    def stop(self, stop: Stop) -> None:
        self._stop = self._stop or stop
        self._moved.set()

    async def go(self, on_progress: Callable[["Runner"], None]) -> Stop:
        try:
            while not self._stop and (self.todo or self.running):
                self._moved.clear()
                self._start_some()
                on_progress(self)
                ticking = asyncio.get_running_loop().call_later(1, self._moved.set)
                await self._moved.wait()
                ticking.cancel()
                for task in [task for task in self.running if task.done()]:
                    key = self.running.pop(task)
                    if task.cancelled():
                        self.todo.append(key)
                    else:
                        task.result()
        finally:
            for task in self.running:
                task.cancel()
            await asyncio.gather(*self.running, return_exceptions=True)
        on_progress(self)
        if self.scored == self.run.plan.size:
            return Stop("finished")
        lacking = self.run.plan.size - self.scored - self.failed
        if not self._stop and lacking:
            reason = "no work to grade: the task is new or has changed, or the work was not kept"
            return Stop(None, f"For {counted(lacking, 'trial')} there is {reason}.")
        if not (self._stop or self.scored):
            return Stop("failed", f"Every trial failed. {[*self.run.trials.values()][-1].detail}")
        return self._stop or Stop("finished")

    def _start_some(self) -> None:
        while self.todo and len(self.running) < self.jobs:
            if reason := self._exceeded():
                if not self.running:
                    self.stop(Stop("budget", reason))
                return
            if self.running and exceeded(self.budget, self._committed()):
                return
            key = self.todo.popleft()
            self._answered[key] = False
            self.running[task := asyncio.create_task(self._trial(key))] = key
            task.add_done_callback(lambda _: self._moved.set())

    def _exceeded(self) -> str:
        return self._unmetered or exceeded(self.budget, self.run.spent + self.outside)

    def _committed(self) -> Usage:
        """Estimate the spend once the running trials end, assuming that they are like the others.

        A trial that the budget cuts off is money lost. So near the end, and before anything is
        known of their cost, they run one at a time.
        """
        spent = self.run.spent
        if not self._paid:
            return Usage(2**62, cost=None)
        share = 1 + len(self.running) / self._paid
        cost = spent.cost and spent.cost * share
        return self.outside + Usage(int(spent.tokens * share), cost=cost)

    def _charge(self, key: Key, usage: Usage, answered: bool) -> None:
        """Record a charge, and cut trials off if the budget is reached.

        The calls in flight may be their trials' last. So the cut waits for one that is not, or for
        a short grace period.
        """
        before = self._exceeded()
        self._answered[key] = answered
        if usage != Usage():
            self.run.charge(usage)
        if before and not answered:
            self._cut_off()
        elif not before and self._exceeded():
            asyncio.get_running_loop().call_later(_GRACE, self._cut_off)

    def _cut_off(self) -> None:
        """End the trials that still need the model. The others are paid for, and are graded."""
        for task, key in self.running.items():
            if not self._answered[key]:
                task.cancel()

    async def _trial(self, key: Key) -> None:
        if earlier := self.run.ungraded(key):  # the model is not asked twice for a grader's sake
            spec = self.prepared.regrading_spec(earlier, self.run.work_of(earlier))
        else:
            spec = self.prepared.trial_spec(key)
        finished = await self.pool.run(spec, partial(self._charge, key))
        trial = finished.trial
        self.run.keep(finished)
        self._tries[key] += 1
        self._in_a_row = self._in_a_row + 1 if trial.failure else 0
        if not trial.failure:
            self.scored += 1
            self._paid += 1
        elif trial.failure == "machine" and self._tries[key] < MACHINE_TRIES:
            self.todo.append(key)
        else:
            self.failed += 1
        if finished.fatal:
            self.stop(Stop("failed", trial.detail))
        elif self._in_a_row >= max(FAILURES_IN_A_ROW, 2 * self.jobs):
            self.stop(Stop("failed", f"{self._in_a_row} trials in a row failed. {trial.detail}"))
        elif self.budget.max_tokens and not (trial.metered or trial.failure):
            self._unmetered = (
                f"{trial.variant} reports no tokens, so max_tokens cannot be enforced."
            )
            self._cut_off()
