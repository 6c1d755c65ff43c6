"""Was the search worth it? The current harness could have spent those tokens on more attempts."""

import math

import numpy as np
from msgspec import Struct

from hames.lab.experiment import BASELINE
from hames.lab.ledger import Run
from hames.lab.search.candidates import Changes
from hames.lab.search.trials import LabTrials, Stopped
from hames.lab.tasks import TaskSet
from hames.lab.verdicts.estimate import by_task, mean_of
from hames.lab.verdicts.report import Interval, VariantResult
from hames.lab.verdicts.sample import arm_of, layout_of

MOST_ATTEMPTS = 100


class Resampling(Struct, frozen=True, kw_only=True):
    """The current harness on the held-out tasks, trying each again until it is solved.

    Its best attempt counts. That takes a perfect checker, so real retries would score less.
    """

    allowance: int  # the search's tokens, and the winner's for one attempt at each task
    tokens: int
    attempts: int  # at the tasks that it never solved
    scores: list[float]  # after each attempt
    score: float
    delta: float  # the winner's single attempt, less that
    interval: Interval
    ahead: bool  # the interval lies above 0
    ended: str  # why it stopped: tokens, solved, attempts or budget


async def resample(trials: LabTrials, tasks: TaskSet, final: Run, winner: str) -> Resampling:
    """The final test's trials of the baseline are the first attempts."""
    plan = final.plan
    base, best = (arm_of(final, name, plan.tasks) for name in (BASELINE, winner))
    allowance = trials.spent(final=False).tokens + int(np.nansum(by_task(best.tokens)))
    top = np.array([math.inf if task.unbounded else 1.0 for task in plan.tasks])
    scores = np.zeros(len(plan.tasks))
    curve: list[float] = []
    tokens = 0
    ended = ""
    while not ended:
        attempt, left = len(curve), scores < top
        if attempt < plan.repeats:
            arm, column = base, attempt
        else:
            ids = {task.id for task, is_left in zip(plan.tasks, left, strict=True) if is_left}
            try:
                run = await _attempt(trials, tasks.only(ids), attempt)
            except Stopped as stop:
                if stop.status != "budget":
                    raise
                ended = "budget"
                break
            arm, column = arm_of(run, BASELINE, plan.tasks), 0
        scores = np.fmax(scores, arm.scores[:, column])
        tokens += int(np.nansum(arm.tokens[left, column]))
        curve.append(float(scores.mean()))
        ends = {"solved": (scores >= top).all(), "tokens": tokens >= allowance}
        ends["attempts"] = len(curve) >= MOST_ATTEMPTS
        ended = next((why for why, holds in ends.items() if holds), "")
    lead = by_task(best.scores) - scores
    interval = layout_of(plan.tasks).mean(lead).interval(plan.thresholds.alpha)
    return Resampling(
        allowance=allowance,
        tokens=tokens,
        attempts=len(curve),
        scores=curve,
        score=curve[-1],
        delta=mean_of(lead) or 0.0,
        interval=interval,
        ahead=interval[0] > 0,
        ended=ended,
    )


async def _attempt(trials: LabTrials, tasks: TaskSet, number: int) -> Run:
    given = trials.experiment
    table = dict(given.baseline)
    if (seed := trials.bench.user.settings(table)["seed"]) is not None:
        table["seed"] = (seed + number) % 2**31
    order = (given.seed + number) % 2**32
    part = f"attempt {number + 1}"
    prepared = trials.prepared(part, tasks, Changes(), seed=order, baseline=table)
    return (await trials.run_whole(prepared, final=True))[0]


def pays_off_after(search_tokens: int, base: VariantResult, winner: VariantResult) -> int | None:
    """Count the tasks after which the winner has saved the search's tokens, or None for never.

    On each task it saves what the current harness would spend to earn the same score.
    """
    if not (winner.score and winner.tokens_per_trial and base.tokens_per_trial):
        return None
    if not base.score:  # no number of tokens would do
        return max(1, math.ceil(1 / winner.score))
    saved = winner.score * base.tokens_per_trial / base.score - winner.tokens_per_trial
    return max(1, math.ceil(search_tokens / saved)) if saved > 0 else None
