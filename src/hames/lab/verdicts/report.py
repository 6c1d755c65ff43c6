"""An experiment's result. `--json` prints this."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from hames.lab.experiment import BASELINE
from hames.lab.ledger import Run
from hames.lab.plan import TaskFacts
from hames.lab.thresholds import Thresholds
from hames.lab.trials import Trial
from hames.lab.trials.spec import Versions
from hames.lab.trials.tally import FEATURES
from hames.lab.verdicts.estimate import Estimate, Values, by_task, holm, mean_of
from hames.lab.verdicts.judge import Comparison, Verdict, judge
from hames.lab.verdicts.sample import Arm, Layout, arm_of, layout_of
from hames.lab.verdicts.versions import versions_of
from hames.models import Usage

VERSION = 1
Interval = tuple[float, float]
# factor: the feature without whose use it can make little difference
_FEATURE_OF = {"tools": "cells", "context_variable": "context", "max_depth": "children"}
_FEATURE_OF |= {name: name for name in ("llm", "history", "compaction", "skills")}
_FEATURE_OF |= dict.fromkeys(("subagent_specs", "max_agents", "max_children"), "children")
_FEATURE_OF |= dict.fromkeys(("compact_at", "summarizer"), "compaction")
_FEATURE_OF |= {"learning": "lessons"}


class Use(Struct, frozen=True):
    trials: int  # that used the feature at all
    times: int


class GroupResult(Struct, frozen=True):
    tasks: int
    score: float | None
    delta: float | None = None
    interval: Interval | None = None
    dropped: bool = False


class VariantResult(Struct, frozen=True, kw_only=True):
    summary: str
    factors: tuple[str, ...]
    score: float | None  # Best@1: the mean over tasks, of the mean over repeats
    score_interval: Interval
    best_at_k: float | None  # the mean over tasks, of the best of all repeats
    repeat_sd: float | None  # of the whole set's score, from one repeat to the next
    task_variance: float | None  # of one task's score over its repeats, on average
    tokens: int | None  # of all its trials
    tokens_per_trial: float | None
    cost: float | None
    seconds: float
    trials: int
    scored: int
    failures: dict[str, int]  # of the provider or the machine; these have no score
    retried: int
    statuses: dict[str, int]  # how the scored ones ended
    tampered: int
    groups: dict[str, GroupResult]
    reused: dict[str, int]  # the trials that other experiments paid for, by their ids
    features: dict[str, Use] | None  # none if no trial's use is known
    measures: dict[str, float] = {}  # of environments: the mean over the trials that have each
    # Against the baseline:
    delta: float | None = None
    interval: Interval | None = None
    p: float | None = None
    p_adjusted: float | None = None
    detectable: float | None = None
    token_change: float | None = None
    # Against the variant named by `against`, which in a grid is this model's baseline:
    against: str = ""
    verdict: Verdict | None = None
    cheaper: bool = False
    reason: str = ""
    comparison: Comparison | None = None  # the figures behind the verdict
    unused: tuple[str, ...] = ()  # features that it changes, and that neither side used

    @property
    def word(self) -> str:
        return self.comparison.word if self.comparison else ""


class Effect(Struct, frozen=True):
    delta: float | None
    interval: Interval
    p_adjusted: float


class Split(Struct, frozen=True):
    """The joint gain of another model and another harness, and its three parts."""

    model: str
    harness: str
    total: Effect
    by_model: Effect
    by_harness: Effect
    interaction: Effect


class Section(Struct, frozen=True, kw_only=True):
    """The team's own tasks, or one public set. No figure mixes two sections."""

    set: str
    tasks: int
    clusters: int
    unit: str  # what counts as independent: a cluster, a task or a trial
    unbounded: bool
    variants: dict[str, VariantResult]
    grid: list[Split]


class Report(Section, frozen=True, kw_only=True):
    """A whole report. Its own fields are the first section, which is the team's tasks if any."""

    version: int = VERSION
    id: str
    name: str
    status: str
    task_set: str
    sources: tuple[str, ...]
    repeats: int
    seed: int
    look: int
    thresholds: Thresholds
    identity: dict[str, str]
    usage: Usage  # with tries that failed or were cut off
    model_versions: Versions
    notes: list[str]
    other_sets: list[Section]

    @property
    def sections(self) -> list[Section]:
        return [self, *self.other_sets]


def report_of(run: Run, status: str, notes: Sequence[str] = ()) -> Report:
    plan = run.plan
    first, *others = (_section(run, name, tasks) for name, tasks in plan.sets().items())
    baseline = plan.variants[BASELINE]
    identity = {"model": baseline.settings.get("model", ""), "harness": baseline.harness}
    if plan.judge:
        identity["judge"] = plan.judge.settings.get("model", "")
    return Report(
        **msgspec.structs.asdict(first),
        id=run.id,
        name=plan.name,
        status=status,
        task_set=plan.task_set,
        sources=plan.sources,
        repeats=plan.repeats,
        seed=plan.seed,
        look=plan.look,
        thresholds=plan.thresholds,
        identity=identity | {"tasks": plan.task_set, "seed": str(plan.seed)} | plan.surroundings,
        usage=run.spent,
        model_versions=versions_of(run),
        notes=list(notes),
        other_sets=others,
    )


def _section(run: Run, name: str, tasks: Sequence[TaskFacts]) -> Section:
    plan, limits = run.plan, run.plan.thresholds
    layout = layout_of(tasks, plan.repeats, limits.unit)
    arms = {variant: arm_of(run, variant, tasks) for variant in plan.variants}
    others = {variant: arm for variant, arm in arms.items() if variant != BASELINE}
    references = plan.references()
    judged = judge(arms[BASELINE], others, layout, limits, plan.look, references)
    overall = judge(arms[BASELINE], others, layout, limits, plan.look) if plan.grid else judged
    results = {variant: _result(run, variant, tasks, arms[variant], layout) for variant in arms}
    for variant, against in references.items():
        shown = judged[variant] if against == BASELINE else overall[variant]
        results[variant] = _compared(results, variant, against, judged[variant], shown)
    clusters = layout_of(tasks).units
    independent = "task" if limits.unit == "task" or clusters == len(tasks) else "cluster"
    return Section(
        set=name,
        tasks=len(tasks),
        clusters=clusters,
        unit="trial" if layout.per_trial else independent,
        unbounded=layout.unbounded,
        variants=results,
        grid=_splits(run, {n: layout.rows(arm.scores) for n, arm in arms.items()}, layout),
    )


def _result(
    run: Run, name: str, tasks: Sequence[TaskFacts], arm: Arm, layout: Layout
) -> VariantResult:
    plan = run.plan
    ids = {task.id for task in tasks}
    means = by_task(arm.scores)
    trials = [t for t in run.trials.values() if t.variant == name and t.task in ids]
    retried = [t for t in run.retried if t.variant == name and t.task in ids]
    scored = [trial for trial in trials if not trial.failure]
    usage = sum((t.usage for t in trials), Usage())
    metered = any(t.metered for t in trials)
    whole = arm.scores[~np.isnan(arm.scores).any(axis=1)]  # the tasks with every repeat
    repeated = len(whole) > 0 and plan.repeats > 1
    by_group = layout_of(tasks).groups.items()
    groups = {group: GroupResult(len(rows), mean_of(means[rows])) for group, rows in by_group}
    return VariantResult(
        summary=plan.variants[name].summary,
        factors=plan.variants[name].factors,
        score=mean_of(means),
        score_interval=layout.mean(layout.rows(arm.scores), 0, 1).interval(plan.thresholds.alpha),
        best_at_k=mean_of(whole.max(axis=1)),
        repeat_sd=float(whole.mean(axis=0).std(ddof=1)) if repeated else None,
        task_variance=float(whole.var(axis=1, ddof=1).mean()) if repeated else None,
        tokens=usage.tokens if metered or not trials else None,
        tokens_per_trial=mean_of(by_task(arm.tokens)),
        cost=usage.cost,
        seconds=round(sum(trial.seconds for trial in trials), 3),
        trials=len(scored) + int(arm.gaps.sum()),
        scored=len(scored),
        failures={kind: sum(t.failure == kind for t in trials) for kind in ("provider", "machine")},
        retried=len(retried),
        statuses=dict(Counter(trial.status for trial in scored)),
        tampered=len({t.session or id(t) for t in (*trials, *retried) if t.tampering}),
        groups=groups if len(groups) > 1 else {},
        reused=dict(Counter(trial.origin for trial in trials if trial.origin)),
        features=_features(scored),
        measures=_measures(scored),
    )


def _measures(trials: Sequence[Trial]) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for trial in trials:
        for name, value in trial.figures.items():
            found.setdefault(name, []).append(value)
    return {name: sum(values) / len(values) for name, values in found.items()}


def _features(trials: Sequence[Trial]) -> dict[str, Use] | None:
    if not (known := [trial.used for trial in trials if trial.used is not None]):
        return None
    counts = {name: [used[name] for used in known if name in used] for name in FEATURES}
    return {name: Use(len(times), sum(times)) for name, times in counts.items()}


def _compared(
    results: dict[str, VariantResult],
    name: str,
    against: str,
    deciding: Comparison,
    overall: Comparison,
) -> VariantResult:
    """Add a variant's verdict, and its figures against the baseline."""
    result = results[name]
    sides = (result.features, results[against].features)
    changed = {_FEATURE_OF.get(factor) for factor in result.factors}
    unused = [f for f in FEATURES if f in changed and all(s and not s[f].trials for s in sides)]
    reason = deciding.reason if against == BASELINE else f"against {against}, {deciding.reason}"
    if unused:
        reason += f"; neither side ever used {' or '.join(unused)}"
    figures = ("delta", "interval", "p", "p_adjusted", "detectable", "token_change")
    return replace(
        result,
        **{key: getattr(overall, key) for key in figures},
        groups={
            group: GroupResult(each.tasks, each.score, *astuple(overall.groups[group]))
            for group, each in result.groups.items()
        },
        against=against,
        verdict=deciding.verdict,
        cheaper=deciding.cheaper,
        reason=reason,
        comparison=deciding,
        unused=tuple(unused),
    )


def _splits(run: Run, means: dict[str, Values], layout: Layout) -> list[Split]:
    found: list[Estimate] = []
    for model, harness, both in run.plan.grid:
        base, a, b, ab = (means[name] for name in (BASELINE, model, harness, both))
        shared = base + 0 * (a + b + ab)  # only tasks that all four have, so that the parts add up
        found += [layout.mean(cell - shared) for cell in (ab, a, b)]
        found.append(layout.mean(ab - a - b + shared, -2, 2))
    alpha = run.plan.thresholds.alpha
    ps = holm([each.p for each in found])
    effects = [
        Effect(each.mean if each.clusters else None, each.interval(alpha), p)
        for each, p in zip(found, ps, strict=True)
    ]
    cells = enumerate(run.plan.grid)
    return [Split(model, harness, *effects[4 * i : 4 * i + 4]) for i, (model, harness, _) in cells]
