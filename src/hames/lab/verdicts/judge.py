"""The rules that turn scores and tokens into `better`, `regression`, `equivalent` or neither."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from hames.lab.thresholds import Thresholds
from hames.lab.verdicts.estimate import Clusters, Values, by_task, estimate, holm, mean_of, p_drop
from hames.wire.text import counted

Verdict = Literal["better", "regression", "equivalent", "inconclusive"]


@dataclass(frozen=True)
class Arm:
    """One variant's trials: a row for each task, a column for each repeat, NaN where unknown."""

    scores: Values
    tokens: Values

    def filled(self, score: float) -> "Arm":
        return Arm(np.nan_to_num(self.scores, nan=score), self.tokens)


@dataclass(frozen=True)
class Layout:
    clusters: Clusters
    groups: Mapping[str, Clusters]  # the rows of each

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


class GroupChange(Struct, frozen=True):
    delta: float | None
    interval: tuple[float, float]
    dropped: bool


class Comparison(Struct, frozen=True, kw_only=True):
    delta: float | None
    interval: tuple[float, float]
    p: float
    p_adjusted: float
    detectable: float | None
    token_change: float | None
    groups: dict[str, GroupChange]
    verdict: Verdict
    reason: str


def judge(
    baseline: Arm, variants: Mapping[str, Arm], layout: Layout, limits: Thresholds, look: int = 0
) -> dict[str, Comparison]:
    """Compare variants with the baseline. A verdict must hold whatever the missing trials score.

    `look` counts the times that these tasks have judged a candidate, this one included.
    """
    found = _compare(baseline, variants, layout, limits, look)
    gaps = {
        name: int(np.isnan(arm.scores).sum() + np.isnan(baseline.scores).sum())
        for name, arm in variants.items()
    }
    if not any(gaps.values()):
        return found
    for extreme in (0.0, 1.0):
        filled = {name: arm.filled(extreme) for name, arm in variants.items()}
        otherwise = _compare(baseline.filled(1 - extreme), filled, layout, limits, look)
        for name, other in otherwise.items():
            verdict = found[name].verdict
            if gaps[name] and verdict not in (other.verdict, "inconclusive"):
                unknown = counted(gaps[name], "trial")
                reason = f"{verdict} so far, but {unknown} without a score could change it"
                found[name] = replace(found[name], verdict="inconclusive", reason=reason)
    return found


def _compare(
    baseline: Arm, variants: Mapping[str, Arm], layout: Layout, limits: Thresholds, look: int
) -> dict[str, Comparison]:
    alpha = limits.alpha
    base = by_task(baseline.scores)
    gain_level = limits.at_look(look) if look else alpha  # only `better` gets harder to reach
    differences = [by_task(arm.scores) - base for arm in variants.values()]
    estimates = [estimate(each, layout.clusters) for each in differences]
    p_differs = holm([each.p for each in estimates])
    p_gains = holm([2 * min(e.p_above(limits.min_gain), e.p_below(0)) for e in estimates])
    margin = limits.margin
    p_same = holm([2 * max(e.p_above(-margin), e.p_below(margin)) for e in estimates])
    found = {}
    for index, (name, arm) in enumerate(variants.items()):
        change = estimates[index]
        delta = mean_of(differences[index])
        groups = _groups(differences[index], layout, limits)
        rise, surely = _token_rise(baseline, arm, layout.clusters, alpha)
        costly = rise is not None and rise > limits.tokens
        interval = change.interval(gain_level)
        verdict: Verdict = "inconclusive"
        if delta is None:
            reason = "no task has a score from both"
        elif delta < 0 and p_differs[index] <= alpha:
            verdict, reason = "regression", "the score fell"
        elif dropped := [group for group, each in groups.items() if each.dropped]:
            verdict = "regression"
            reason = f"the score fell in {', '.join(map(repr, dropped))}"
        elif delta > 0 and p_gains[index] <= gain_level:
            verdict, reason = "better", "the score rose"
        elif costly and surely:
            verdict = "regression"
            reason = f"{_more_tokens(rise or 0)}, and no gain shown"
        elif p_same[index] <= alpha and not costly:
            verdict = "equivalent"
            reason = f"the scores are within {margin:g} of each other"
        elif interval[0] > limits.min_gain or interval[1] < 0:
            reason = f"not beyond chance among {len(variants)} comparisons"
        else:
            reason = "too few tasks to tell"
        found[name] = Comparison(
            delta=delta,
            interval=interval,
            p=change.p,
            p_adjusted=p_differs[index],
            detectable=change.detectable(gain_level / len(variants), limits.power),
            token_change=rise,
            groups=groups,
            verdict=verdict,
            reason=reason,
        )
    return found


def _groups(differences: Values, layout: Layout, limits: Thresholds) -> dict[str, GroupChange]:
    if len(layout.groups) < 2:
        return {}
    parts = [(differences[rows], layout.clusters[rows]) for rows in layout.groups.values()]
    ps = holm([p_drop(*part) for part in parts])
    found = {}
    for name, part, p in zip(layout.groups, parts, ps, strict=True):
        change = estimate(*part)
        dropped = p <= limits.alpha and change.mean < -limits.group_drop
        found[name] = GroupChange(mean_of(part[0]), change.interval(limits.alpha), dropped)
    return found


def _token_rise(
    baseline: Arm, arm: Arm, clusters: Clusters, alpha: float
) -> tuple[float | None, bool]:
    """Return the share by which tokens rose, and whether the rise is significant."""
    before = by_task(baseline.tokens)
    differences = by_task(arm.tokens) - before
    if not (usual := mean_of(before[~np.isnan(differences)])):
        return None, False
    change = estimate(differences, clusters, -math.inf, math.inf)
    return change.mean / usual, change.p_above(0) <= alpha / 2


def _more_tokens(share: float) -> str:
    return f"{share:.0%} more tokens" if share < 1 else f"{1 + share:.1f} times the tokens"
