"""The rules that turn scores and tokens into a verdict, as docs/reference/verdicts.md lists."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from hames.lab.thresholds import Thresholds
from hames.lab.verdicts.estimate import Estimate, estimate, holm, mean_of, p_drop
from hames.lab.verdicts.sample import Arm, Layout
from hames.wire.text import counted

Verdict = Literal["better", "regression", "equivalent", "inconclusive"]
WORDS = ("better", "cheaper", "regression", "equivalent", "inconclusive")  # that a report shows
# A regression has three ways in, which share alpha. A fall of the whole score takes one half, and
# tokens take the other, unless there are groups.
_GROUPS_SHARE = 0.4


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
    cheaper: bool  # no worse, for clearly fewer tokens
    reason: str

    @property
    def word(self) -> str:
        """The verdict as it is shown, where `cheaper` is one."""
        return "cheaper" if self.cheaper and self.verdict != "better" else self.verdict


def judge(
    baseline: Arm,
    variants: Mapping[str, Arm],
    layout: Layout,
    limits: Thresholds,
    look: int = 0,
    against: Mapping[str, str] = {},
) -> dict[str, Comparison]:
    """Compare variants with the baseline. A verdict must hold whatever the missing trials score.

    `look` counts the times that these tasks have judged a candidate, this one included. `against`
    names, for a variant, another one that it is compared with instead.
    """
    pairs = {n: (variants.get(against.get(n, ""), baseline), arm) for n, arm in variants.items()}
    found = _compare(pairs, layout, limits, look)
    gaps = {name: sum(int(arm.gaps.sum()) for arm in pair) for name, pair in pairs.items()}
    if not any(gaps.values()):
        return found
    ends = _extremes([baseline, *variants.values()]) if layout.unbounded else (0.0, 1.0)
    for one, other in (ends, ends[::-1]):
        filled = {name: (a.filled(one), b.filled(other)) for name, (a, b) in pairs.items()}
        for name, otherwise in _compare(filled, layout, limits, look).items():
            if gaps[name]:
                found[name] = _if_it_holds(found[name], otherwise, gaps[name])
    return found


def _extremes(arms: Iterable[Arm]) -> tuple[float, float]:
    scores = np.nan_to_num(np.array([arm.scores for arm in arms]))
    return min(0.0, float(scores.min())), float(scores.max())


def _if_it_holds(found: Comparison, otherwise: Comparison, gaps: int) -> Comparison:
    stands = found.verdict in (otherwise.verdict, "inconclusive")
    cheaper = found.cheaper and otherwise.cheaper
    kept = replace(found, verdict=found.verdict if stands else "inconclusive", cheaper=cheaper)
    if kept.word == found.word:
        return kept
    unknown = counted(gaps, "trial")
    return replace(
        kept, reason=f"{found.word} so far, but {unknown} without a score could change it"
    )


@dataclass(frozen=True)
class _Measured:
    """One variant against its reference, before any correction for the others."""

    delta: float | None
    change: Estimate
    scale: float  # what thresholds on scores are shares of: 1, or the reference's unbounded score
    solves: bool  # it scores at all
    rise: float | None  # of tokens, as a share
    tokens: Estimate
    groups: dict[str, Estimate]
    p_groups: list[float]


@dataclass(frozen=True)
class _Shown:
    """What holds beyond chance, given all the comparisons of the experiment."""

    p_differs: float
    gain: bool
    same: bool
    no_worse: bool
    more_tokens: bool
    fewer_tokens: bool
    dropped: list[str]
    suspect: list[str]  # groups that would have dropped, were this the only variant


def _compare(
    pairs: Mapping[str, tuple[Arm, Arm]], layout: Layout, limits: Thresholds, look: int
) -> dict[str, Comparison]:
    level = limits.at_look(look)  # only a gain gets harder to show
    measured = [_measure(*pair, layout) for pair in pairs.values()]
    found = {}
    for name, each, shown in zip(pairs, measured, _test(measured, limits, level), strict=True):
        verdict, reason = _verdict(each, shown, limits) or _undecided(
            each, layout, limits, level, len(pairs)
        )
        saves = each.rise is not None and each.rise < -limits.saving and shown.fewer_tokens
        sound = verdict != "regression" and not shown.suspect and each.solves
        if cheaper := saves and shown.no_worse and sound:
            said = reason if verdict == "better" else "the score is no worse"
            reason = f"{said}, for {-(each.rise or 0):.0%} fewer tokens"
        found[name] = Comparison(
            delta=each.delta,
            interval=each.change.interval(level),
            p=each.change.p,
            p_adjusted=shown.p_differs,
            detectable=each.change.detectable(level / len(pairs), limits.power),
            token_change=each.rise,
            groups={
                group: GroupChange(
                    part.mean if part.clusters else None,
                    part.interval(limits.alpha),
                    group in shown.dropped,
                )
                for group, part in each.groups.items()
            },
            verdict=verdict,
            cheaper=cheaper,
            reason=reason,
        )
    return found


def _measure(reference: Arm, arm: Arm, layout: Layout) -> _Measured:
    before, after = layout.rows(reference.scores), layout.rows(arm.scores)
    differences = after - before
    used = layout.rows(reference.tokens)
    more = layout.rows(arm.tokens) - used
    usual = mean_of(used[~np.isnan(more)])
    tokens = estimate(more, layout.clusters, -math.inf, math.inf)
    groups = layout.groups if len(layout.groups) > 1 else {}
    return _Measured(
        delta=mean_of(differences),
        change=layout.mean(differences),
        scale=abs(mean_of(before) or mean_of(after) or 1) if layout.unbounded else 1.0,
        solves=bool(mean_of(after)),
        rise=tokens.mean / usual if usual else None,
        tokens=tokens,
        groups={name: layout.mean(differences, rows=rows) for name, rows in groups.items()},
        p_groups=[p_drop(differences[rows], layout.clusters[rows]) for rows in groups.values()],
    )


def _test(measured: list[_Measured], limits: Thresholds, level: float) -> list[_Shown]:
    """Run each kind of test over all variants, with Holm's correction."""
    alpha, margin = limits.alpha, limits.margin
    scaled = [(each.change, each.scale) for each in measured]
    differs = holm([change.p for change, _ in scaled])
    gains = holm([2 * min(e.p_above(limits.min_gain * s), e.p_below(0)) for e, s in scaled])
    same = holm([2 * max(e.p_above(-margin * s), e.p_below(margin * s)) for e, s in scaled])
    no_worse = holm([2 * e.p_above(-margin * s) for e, s in scaled])
    more = holm([each.tokens.p_above(0) for each in measured])
    fewer = holm([2 * each.tokens.p_below(0) for each in measured])
    drops = iter(holm([p for each in measured for p in each.p_groups]))
    found = []
    for index, each in enumerate(measured):
        gain = each.change.mean > 0 and gains[index] <= level
        # A score that has risen cannot also have fallen, so the groups get that test's share.
        group_level = alpha if gain else alpha * _GROUPS_SHARE
        fell = [part.mean < -limits.group_drop * each.scale for part in each.groups.values()]
        ps = [
            (name, next(drops), own)
            for name, own in zip(each.groups, holm(each.p_groups), strict=True)
        ]
        ps = [row for row, beyond in zip(ps, fell, strict=True) if beyond]
        found.append(
            _Shown(
                p_differs=differs[index],
                gain=gain,
                same=same[index] <= alpha,
                no_worse=no_worse[index] <= level,
                more_tokens=more[index] <= alpha * (0.5 - _GROUPS_SHARE * bool(each.groups)),
                fewer_tokens=fewer[index] <= level,
                dropped=[name for name, p, _ in ps if p <= group_level],
                suspect=[name for name, _, own in ps if own <= alpha],
            )
        )
    return found


def _verdict(each: _Measured, shown: _Shown, limits: Thresholds) -> tuple[Verdict, str] | None:
    """Apply the first rule that fits."""
    if each.delta is None:
        return "inconclusive", "no task has a score from both"
    if each.delta < 0 and shown.p_differs <= limits.alpha:
        return "regression", "the score fell"
    if shown.dropped:
        return "regression", f"the score fell in {', '.join(map(repr, shown.dropped))}"
    points = 100 * each.delta / each.scale if shown.gain else 0
    allowed = limits.tokens + limits.tokens_per_point * points
    if each.rise is not None and each.rise > allowed:
        worth = f"where a gain of {each.delta:.3g} may cost {_tokens(allowed)}"
        reason = f"{_tokens(each.rise)}, {worth if shown.gain else 'and no gain shown'}"
        if shown.more_tokens:
            return "regression", reason
        return ("inconclusive", f"perhaps {reason}") if shown.gain or shown.same else None
    if shown.suspect and (shown.gain or shown.no_worse):
        return "inconclusive", f"the score may have fallen in {', '.join(map(repr, shown.suspect))}"
    if shown.gain:
        return "better", "the score rose"
    if shown.same:
        return "equivalent", f"the scores are within {limits.margin * each.scale:.3g} of each other"
    return None


def _undecided(
    each: _Measured, layout: Layout, limits: Thresholds, level: float, comparisons: int
) -> tuple[Verdict, str]:
    low, high = each.change.interval(level)
    enough = each.change.least_p <= level / 2
    if each.change.sign_p <= level / 2 and (low > limits.min_gain * each.scale or high < 0):
        return "inconclusive", f"not beyond chance among {comparisons} comparisons"
    margin = limits.margin * each.scale
    if enough and comparisons > 1 and -margin < low and high < margin:
        return "inconclusive", f"close, but not surely so among {comparisons} comparisons"
    rows = len(layout.clusters)
    if layout.units < rows and each.change.detectable(level / comparisons, limits.power) is None:
        return "inconclusive", f"the {rows:,} tasks form only {counted(layout.units, 'cluster')}"
    return "inconclusive", f"too few {'trials' if layout.per_trial else 'tasks'} to tell"


def _tokens(rise: float) -> str:
    return f"{rise:.0%} more tokens" if rise < 1 else f"{1 + rise:.1f} times the tokens"
