"""A mean over tasks, and how sure it is when they come in clusters: docs/reference/verdicts.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit

Values = NDArray[np.float64]
Clusters = NDArray[np.intp]


@dataclass(frozen=True)
class Estimate:
    """A mean with Student's t, made conservative for what a small sample cannot have seen.

    Five tasks that all tie have no variance, yet do not show that two variants are equal. Each
    test therefore also asks how likely it is that a sample of this worth missed a share of tasks
    at the far end of the range. When all tasks agree, that is the exact sign test.

    Ties say nothing of a difference's sign, though they make Student's t surer. So a difference
    is told from 0 only as surely as the clusters that differ could tell it by their signs.
    """

    mean: float
    error: float
    freedom: float
    clusters: int
    effective_size: float  # in independent tasks: between the number of clusters and that of tasks
    low: float  # the range of one task's value
    high: float
    least_p: float = 0.0  # stands in for that question where values have no range
    sign_p: float = 0.0  # the sign test's p-value, if all clusters that differ agreed

    def p_above(self, value: float) -> float:
        """The one-sided p-value for "the true mean lies above `value`"."""
        return self._p_beyond(value, self.mean, self.low)

    def p_below(self, value: float) -> float:
        return self._p_beyond(-value, -self.mean, -self.high)

    def _p_beyond(self, value: float, mean: float, low: float) -> float:
        if self.clusters < 2 or mean <= value:
            return 1.0
        tail = float(stdtr(self.freedom, (value - mean) / self.error)) if self.error else 0.0
        if value >= 0:
            tail = max(tail, self.sign_p)
        if math.isinf(low):
            return max(tail, self.least_p)
        return max(tail, float((max(value - low, 0) / (mean - low)) ** self.effective_size))

    @property
    def p(self) -> float:
        """The two-sided p-value against a mean of 0."""
        return min(1.0, 2 * min(self.p_above(0), self.p_below(0)))

    def interval(self, alpha: float) -> tuple[float, float]:
        if self.clusters < 2:
            return self.low, self.high
        reach = float(stdtrit(self.freedom, 1 - alpha / 2)) * self.error
        if math.isinf(self.low):
            return self.mean - reach, self.mean + reach
        unseen = 1 - (alpha / 2) ** (1 / self.effective_size)
        low = max(self.low, self.mean - max(reach, unseen * (self.mean - self.low)))
        high = min(self.high, self.mean + max(reach, unseen * (self.high - self.mean)))
        return (min(low, 0.0), max(high, 0.0)) if self.sign_p > alpha / 2 else (low, high)

    def detectable(self, alpha: float, power: float) -> float | None:
        """Return the smallest true mean that such a sample would tell from 0, or None."""
        if self.clusters < (needed := wins_needed(alpha)):
            return None
        steps = float(stdtrit(self.freedom, 1 - alpha / 2) + stdtrit(self.freedom, power))
        if math.isinf(self.low):
            return steps * self.error
        # Even if no task ever loses, this share must win, and by chance fewer may.
        share = -self.low * ((alpha / 2) ** (-1 / self.effective_size) - 1)
        share = max(share, needed / self.effective_size)
        if share > self.high:
            return None
        share += float(ndtri(power)) * math.sqrt(share * max(1 - share, 0) / self.effective_size)
        smallest: float = max(steps * self.error, share)
        return min(smallest, self.high)


def estimate(values: Values, clusters: Clusters, low: float = -1, high: float = 1) -> Estimate:
    """Estimate the mean of per-task `values` (NaN for none), with Bell and McCaffrey's CR2
    variance.
    """
    sums, sizes = _totals(values, clusters)
    count = float(sizes.sum())
    mean = float(sums.sum()) / count if count else 0.0
    if len(sizes) < 2:
        return Estimate(mean, 0.0, 0.0, len(sizes), len(sizes), low, high)
    shares = sizes / count
    variance = float(((sums - sizes * mean) ** 2 / (1 - shares)).sum()) / count**2
    # How alike a cluster's tasks are is unknown: take the worse of "not at all" and "wholly".
    freedom = min(_freedom(shares, shares), _freedom(shares, shares**2))
    spread = float(np.nanvar(values, ddof=1))
    effective_size = (
        min(count, max(len(sizes), spread / variance)) if variance > 1e-18 else len(sizes)
    )
    return Estimate(mean, math.sqrt(variance), freedom, len(sizes), effective_size, low, high)


def least_sign_p(differences: Values, clusters: Clusters) -> float:
    """Return the least one-sided p-value that the signs of the clusters that differ could give."""
    sums, _ = _totals(differences, clusters)
    return float(0.5 ** (np.abs(sums) > 1e-12).sum())


def wins_needed(alpha: float) -> int:
    """How many clusters must differ, all one way, to show a change."""
    return max(2, math.ceil(math.log2(2 / alpha)))


def p_drop(differences: Values, clusters: Clusters) -> float:
    """Return the one-sided p-value of McNemar's test for clusters, which works on a few tasks."""
    sums, _ = _totals(differences, clusters)
    spread = math.sqrt(float((sums**2).sum()))
    return float(ndtr(sums.sum() / spread)) if spread > 1e-9 else 1.0


def holm(ps: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's method, which bounds the chance of even one false finding."""
    adjusted = [1.0] * len(ps)
    floor = 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, ps[index] * (len(ps) - rank)))
    return adjusted


def by_task(trials: Values) -> Values:
    """Return the mean of each row, over the trials that it has."""
    counts = (~np.isnan(trials)).sum(axis=1)
    return np.where(counts > 0, np.nansum(trials, axis=1) / np.maximum(counts, 1), np.nan)


def mean_of(values: Values) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def _totals(values: Values, clusters: Clusters) -> tuple[Values, Values]:
    known = ~np.isnan(values)
    sizes = np.bincount(clusters[known]).astype(np.float64)
    sums = np.bincount(clusters[known], values[known]).astype(np.float64)
    return sums[sizes > 0], sizes[sizes > 0]


def _freedom(shares: Values, variances: Values) -> float:
    """Satterthwaite's degrees of freedom, tr(M)² / tr(M²), for cluster totals of these variances.

    M, the scaled covariance of the residuals, is a diagonal plus a·bᵀ + b·aᵀ, so it is never built.
    """
    scale = 1 / np.sqrt(1 - shares)
    diagonal = variances * scale**2
    a, b = shares * scale, (shares * variances.sum() / 2 - variances) * scale
    trace = diagonal.sum() + 2 * (a @ b)
    square = diagonal @ diagonal + 4 * (diagonal @ (a * b)) + 2 * ((a @ b) ** 2 + (a @ a) * (b @ b))
    return max(1.0, float(trace**2 / square))
