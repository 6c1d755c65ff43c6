"""An experiment's result. `--json` prints this."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Struct

from hames.lab.experiment import BASELINE
from hames.lab.ledger import Run
from hames.lab.plan import TaskFacts
from hames.lab.thresholds import Thresholds
from hames.lab.verdicts.estimate import Estimate, Values, by_task, estimate, holm, mean_of
from hames.lab.verdicts.judge import Arm, Comparison, Layout, Verdict, judge
from hames.models import Usage

VERSION = 1
OWN = "own"
Interval = tuple[float, float]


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
    # Against the baseline:
    delta: float | None = None
    interval: Interval | None = None
    p: float | None = None
    p_adjusted: float | None = None
    detectable: float | None = None
    token_change: float | None = None
    verdict: Verdict | None = None
    reason: str = ""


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
    notes: list[str]
    other_sets: list[Section]

    @property
    def sections(self) -> list[Section]:
        return [self, *self.other_sets]


def report_of(run: Run, status: str, notes: Sequence[str] = ()) -> Report:
    plan = run.plan
    names = sorted({task.public for task in plan.tasks})
    first, *others = (_section(run, [t for t in plan.tasks if t.public == n]) for n in names)
    baseline = plan.variants[BASELINE]
    identity = {"model": baseline.settings.get("model", ""), "harness": baseline.harness}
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
        notes=list(notes),
        other_sets=others,
    )


def layout_of(tasks: Sequence[TaskFacts]) -> Layout:
    return Layout.of([t.cluster or (t.id,) for t in tasks], [t.group or "other" for t in tasks])


def arm_of(run: Run, variant: str, tasks: Sequence[TaskFacts]) -> Arm:
    scores, tokens = np.full((2, len(tasks), run.plan.repeats), np.nan)
    for row, task in enumerate(tasks):
        for repeat in range(run.plan.repeats):
            trial = run.trials.get((variant, task.id, repeat))
            if trial and trial.score is not None:
                scores[row, repeat] = trial.score
                tokens[row, repeat] = trial.usage.tokens if trial.metered else np.nan
    return Arm(scores, tokens)


def _section(run: Run, tasks: Sequence[TaskFacts]) -> Section:
    plan = run.plan
    layout = layout_of(tasks)
    arms = {name: arm_of(run, name, tasks) for name in plan.variants}
    others = {name: arm for name, arm in arms.items() if name != BASELINE}
    judged = judge(arms[BASELINE], others, layout, plan.thresholds, plan.look)
    ids = {task.id for task in tasks}
    return Section(
        set=tasks[0].public or OWN,
        tasks=len(tasks),
        clusters=int(layout.clusters.max()) + 1,
        variants={n: _result(run, n, ids, arms[n], layout, judged.get(n)) for n in arms},
        grid=_splits(run, {name: by_task(arm.scores) for name, arm in arms.items()}, layout),
    )


def _result(
    run: Run, name: str, ids: set[str], arm: Arm, layout: Layout, judged: Comparison | None
) -> VariantResult:
    plan = run.plan
    means = by_task(arm.scores)
    trials = [t for t in run.trials.values() if t.variant == name and t.task in ids]
    retried = [t for t in run.retried if t.variant == name and t.task in ids]
    usage = sum((t.usage for t in trials), Usage())
    metered = any(t.metered for t in trials)
    whole = arm.scores[~np.isnan(arm.scores).any(axis=1)]  # the tasks with every repeat
    repeated = len(whole) > 0 and plan.repeats > 1
    against = msgspec.structs.asdict(judged) if judged else {}
    changes = against.pop("groups", {})
    groups = {
        group: GroupResult(
            len(rows),
            mean_of(means[rows]),
            *(msgspec.structs.astuple(changes[group]) if changes else ()),
        )
        for group, rows in layout.groups.items()
    }
    return VariantResult(
        summary=plan.variants[name].summary,
        factors=plan.variants[name].factors,
        score=mean_of(means),
        score_interval=estimate(means, layout.clusters, 0, 1).interval(plan.thresholds.alpha),
        best_at_k=mean_of(whole.max(axis=1)),
        repeat_sd=float(whole.mean(axis=0).std(ddof=1)) if repeated else None,
        task_variance=float(whole.var(axis=1, ddof=1).mean()) if repeated else None,
        tokens=usage.tokens if metered or not trials else None,
        tokens_per_trial=mean_of(by_task(arm.tokens)),
        cost=usage.cost,
        seconds=round(sum(trial.seconds for trial in trials), 3),
        trials=arm.scores.size,
        scored=sum(not trial.failure for trial in trials),
        failures={kind: sum(t.failure == kind for t in trials) for kind in ("provider", "machine")},
        retried=len(retried),
        statuses=dict(Counter(trial.status for trial in trials if not trial.failure)),
        tampered=sum(bool(trial.tampering) for trial in (*trials, *retried)),
        groups=groups if len(groups) > 1 else {},
        **against,
    )


def _splits(run: Run, means: dict[str, Values], layout: Layout) -> list[Split]:
    found: list[Estimate] = []
    for model, harness, both in run.plan.grid:
        base, a, b, ab = (means[name] for name in (BASELINE, model, harness, both))
        shared = base + 0 * (a + b + ab)  # only tasks that all four have, so that the parts add up
        found += [estimate(cell - shared, layout.clusters) for cell in (ab, a, b)]
        found.append(estimate(ab - a - b + shared, layout.clusters, -2, 2))
    alpha = run.plan.thresholds.alpha
    ps = holm([each.p for each in found])
    effects = [
        Effect(each.mean if each.clusters else None, each.interval(alpha), p)
        for each, p in zip(found, ps, strict=True)
    ]
    cells = enumerate(run.plan.grid)
    return [Split(model, harness, *effects[4 * i : 4 * i + 4]) for i, (model, harness, _) in cells]
