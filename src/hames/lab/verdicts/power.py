"""What a plan's sample could detect, worked out before any trial has run."""

import math
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Struct

from hames.lab.plan import OWN, Plan
from hames.lab.verdicts.estimate import wins_needed
from hames.lab.verdicts.sample import Layout, layout_of
from hames.wire.text import counted

_COIN_TOSSES = 0.5  # the variance of the difference of two
_REMEDIES = {
    "trial": "Raise `repeats`.",
    "task": 'Add tasks or, for a verdict on these alone, set unit = "trial" under [thresholds].',
    "cluster": "Tasks on one context are one cluster. Add contexts, give the rows a `cluster` or, "
    'for a verdict on these contexts alone, set unit = "task" under [thresholds].',
}


class Reach(Struct, frozen=True):
    """A set's reach. For unbounded scores, gains are in standard deviations of one trial."""

    set: str
    tasks: int
    units: int  # the independent ones
    possible: bool  # whether even the clearest result would get a verdict
    smallest: float | None  # the gain that would show if no trial were noisy
    detectable: float | None  # the one that would if each were a coin toss
    equivalence: bool  # whether scores that all tie would show it
    summary: str


def reach_of(plan: Plan) -> list[Reach]:
    """Return each set's reach, or nothing if the plan compares nothing."""
    limits = plan.thresholds
    if not (comparisons := len(plan.variants) - 1):
        return []
    level = limits.at_look(plan.look) / comparisons
    found = []
    for name, tasks in plan.sets().items():
        layout = layout_of(tasks, plan.repeats, limits.unit)
        rows = len(layout.clusters)
        ties = layout.mean(np.zeros(rows))
        possible = layout.mean(np.ones(rows)).p <= level
        variance = (2.0 if layout.unbounded else _COIN_TOSSES) / (len(tasks) * plan.repeats)
        noisy = replace(ties, error=math.sqrt(variance), effective_size=rows)
        smallest = (
            None if layout.unbounded else replace(noisy, error=0.0).detectable(level, limits.power)
        )
        reach = Reach(
            set=name,
            tasks=len(tasks),
            units=layout.units,
            possible=possible,
            smallest=smallest if possible else None,
            detectable=noisy.detectable(level, limits.power) if possible else None,
            equivalence=2 * ties.p_above(-limits.margin) <= limits.alpha / comparisons,
            summary="",
        )
        found.append(msgspec.structs.replace(reach, summary=_summary(reach, layout, level)))
    return found


def _summary(reach: Reach, layout: Layout, level: float) -> str:
    unit = "trial" if layout.per_trial else "task" if reach.units == reach.tasks else "cluster"
    sample = counted(reach.tasks, "task")
    sample += "" if reach.set == OWN else f" of {reach.set}"
    sample += "" if unit == "task" else f" in {counted(reach.units, unit)}"
    if reach.detectable is None:
        needed = wins_needed(level)
        return (
            f"{sample} cannot show a gain, even if a variant wins every time: "
            f"that takes {needed} {unit}s. {_REMEDIES[unit]}"
        )
    said = f"{sample} would show a gain of {reach.detectable:.2f}"
    if layout.unbounded:
        return f"{said} standard deviations of one trial."
    said += " if trials are as noisy as coin tosses"
    if reach.smallest is not None and round(reach.smallest, 2) < round(reach.detectable, 2):
        said += f", and of {reach.smallest:.2f} at best"
    return said + ("." if reach.equivalence else ". They are too few to show `equivalent`.")
