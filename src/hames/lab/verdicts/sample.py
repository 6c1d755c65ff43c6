"""An experiment's numbers as arrays, and which of them count as independent."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hames.lab.ledger import Run
from hames.lab.plan import TaskFacts
from hames.lab.thresholds import Unit
from hames.lab.verdicts.estimate import Clusters, Estimate, Values, by_task, estimate, least_sign_p


@dataclass(frozen=True)
class Arm:
    """One variant's trials: a row for each task, a column for each repeat, NaN where unknown."""

    scores: Values
    tokens: Values
    planned: NDArray[np.bool_] | bool = True  # imported results may have fewer repeats in places

    @property
    def gaps(self) -> NDArray[np.bool_]:
        """The trials that failed or have yet to run."""
        return np.isnan(self.scores) & self.planned

    def filled(self, score: float) -> "Arm":
        return replace(self, scores=np.where(self.gaps, score, self.scores))


@dataclass(frozen=True)
class Layout:
    """The rows that are compared: tasks or, with `per_trial`, each repeat of each task."""

    clusters: Clusters
    groups: Mapping[str, Clusters]  # the rows of each
    per_trial: bool = False
    unbounded: bool = False

    @classmethod
    def of(cls, clusters: Sequence[object], groups: Sequence[str]) -> "Layout":
        numbers: dict[object, int] = {}
        rows: dict[str, list[int]] = {}
        for row, group in enumerate(groups):
            rows.setdefault(group, []).append(row)
        return cls(
            np.array([numbers.setdefault(name, len(numbers)) for name in clusters], np.intp),
            {group: np.array(rows[group], np.intp) for group in sorted(rows)},
        )

    @property
    def units(self) -> int:
        return int(self.clusters.max()) + 1

    def rows(self, trials: Values) -> Values:
        return trials.ravel() if self.per_trial else by_task(trials)

    def mean(
        self, values: Values, low: float = -1, high: float = 1, rows: Clusters | None = None
    ) -> Estimate:
        """Estimate the mean of scores or their differences, whose range is given for scores from 0
        to 1. No p-value of a change is below what a test of signs could give.
        """
        chosen = slice(None) if rows is None else rows
        values, clusters = values[chosen], self.clusters[chosen]
        sign_p = least_sign_p(values, clusters) if low < 0 else 0.0
        if not self.unbounded:
            return replace(estimate(values, clusters, low, high), sign_p=sign_p)
        found = estimate(values, clusters, -math.inf, math.inf)
        return replace(found, least_p=0.5**found.clusters, sign_p=sign_p)


def layout_of(tasks: Sequence[TaskFacts], repeats: int = 1, unit: Unit = "cluster") -> Layout:
    """A single task is judged over its repeats, whatever the unit."""
    per_trial = unit == "trial" or len(tasks) == 1
    rows = [task for task in tasks for _ in range(repeats if per_trial else 1)]
    shared = unit == "cluster" and not per_trial
    clusters = [(shared and task.cluster) or row for row, task in enumerate(rows)]
    layout = Layout.of(clusters, [task.group or "other" for task in rows])
    return replace(layout, per_trial=per_trial, unbounded=any(task.unbounded for task in tasks))


def arm_of(run: Run, variant: str, tasks: Sequence[TaskFacts]) -> Arm:
    shape = len(tasks), run.plan.repeats
    scores, tokens = np.full((2, *shape), np.nan)
    planned = np.full(shape, not run.plan.imported)
    planned[:, 0] = True
    for row, task in enumerate(tasks):
        for repeat in range(run.plan.repeats):
            if not (trial := run.trials.get((variant, task.id, repeat))):
                continue
            planned[row, repeat] = True
            if trial.score is not None:
                scores[row, repeat] = trial.score
                tokens[row, repeat] = trial.usage.tokens if trial.metered else np.nan
    return Arm(scores, tokens, planned)
