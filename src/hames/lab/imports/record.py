"""Turn imported results into a plan and its trials, which the lab then judges as its own."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hames.config import UsageError
from hames.lab.experiment import BASELINE
from hames.lab.imports.result import Result
from hames.lab.plan import Plan, TaskFacts, Variant
from hames.lab.tasks import digest
from hames.lab.tasks.table import column_name
from hames.lab.thresholds import Thresholds
from hames.lab.trials import Trial
from hames.lab.trials.spec import KEPT
from hames.models import Usage
from hames.wire.text import clip, counted, first_few, one_line

Arms = dict[str, list[Result]]
_MOST_VARIANTS = 200


@dataclass(frozen=True)
class Options:
    name: str
    project: str
    sources: tuple[str, ...]
    baseline: str = ""
    max_score: float = 1.0  # infinite if scores have no upper bound
    shared_tasks: bool = False  # leave out the tasks that some variant lacks
    thresholds: Thresholds = Thresholds()  # noqa: RUF009


def imported(results: Sequence[Result], options: Options) -> tuple[Plan, list[Trial]]:
    totals = [each for each in results if each.is_total]
    results = [each for each in results if not each.is_total]
    shares = [(each, each.score) for each in results if each.is_share and each.score]
    if math.isfinite(options.max_score) and all(share <= 1 for _, share in shares):
        for each, share in shares:
            each.score = share * options.max_score
    arms = _by_variant(results)
    base = _baseline(arms, options.baseline)
    grid = _grid(arms, base)
    renamed = {base: BASELINE}
    if base != BASELINE and BASELINE in arms:
        renamed[BASELINE] = f"{BASELINE} (imported)"
    arms = {renamed.get(name, name): arms[name] for name in dict.fromkeys((base, *arms))}
    tasks, notes = _tasks(arms, options)
    notes += dict.fromkeys(each.note for each in (*results, *totals) if each.note)
    if names := sorted({repr(each.task) for each in totals if each.task}):
        rows = counted(len({each.where for each in totals}), "row")
        notes.append(
            f"Left out {rows} as totals or means: {first_few(names, 5)}. "
            "If one is a task, give it another id."
        )
    if names := sorted({repr(each.task) for each in results if each.named_like_total}):
        notes.append(
            f"Counted as tasks: {first_few(names, 5)}. If one is a total, delete its rows."
        )
    trials = [
        trial
        for name, arm in arms.items()
        for trial in _trials(name, arm, tasks, options.max_score)
    ]
    checksums = {each.task: each.checksum for each in results if each.task in tasks}
    plan = Plan(
        name=options.name,
        project=options.project,
        sources=options.sources,
        task_set=digest(checksums),
        tasks=tuple(tasks.values()),
        variants={
            name: _variant(arm[0], arms[BASELINE][0], base if name == BASELINE else name)
            for name, arm in arms.items()
        },
        grid=tuple((renamed.get(m, m), renamed.get(h, h), renamed.get(b, b)) for m, h, b in grid),
        repeats=1 + max(trial.repeat for trial in trials),
        seed=0,
        thresholds=options.thresholds,
        surroundings={"results": digest((trials, list(tasks.values())))},
        imported=True,
        notes=tuple(notes),
    )
    return plan, trials


def _by_variant(results: Sequence[Result]) -> Arms:
    """Group the results. Unnamed variants are named by what tells them apart."""
    unnamed: defaultdict[tuple[str, str, str], list[Result]] = defaultdict(list)
    arms: Arms = {}
    spellings: dict[str, str] = {}
    named = {(each.variant, each.model) for each in results if each.variant}
    is_crossed = len(named) > len(dict(named))  # a variant on several models is a harness
    for result in results:
        if is_crossed and result.variant:
            result.harness, result.variant = result.variant, ""
        if result.variant:
            folded = unicodedata.normalize("NFKC", result.variant).casefold().rstrip(".")
            name = spellings.setdefault(folded, result.variant.rstrip("."))
            arms.setdefault(BASELINE if name.casefold() == BASELINE else name, []).append(result)
        else:
            setup = result.setup or ("" if result.harness or result.model else result.job)
            unnamed[result.harness, result.model, setup].append(result)
    harnesses, models = ({key[part] for key in unnamed} for part in (0, 1))
    for (harness, model, _), arm in unnamed.items():
        parts = [model] * (len(models) > 1) + [harness] * (len(harnesses) > 1)
        twins = sum(key[:2] == (harness, model) for key in unnamed) > 1
        name = (
            arm[0].job if twins else "+".join(filter(None, parts)) or harness or model or arm[0].job
        )
        if name in arms:
            raise UsageError(
                f"{arm[0].where} and {arms[name][0].where} are of different setups, and both would "
                f"be named {name!r}. Name each source, as in NAME=PATH."
            )
        arms[name] = arm
    if len(arms) > _MOST_VARIANTS:
        raise UsageError(f"That is {len(arms):,} variants, over the limit of {_MOST_VARIANTS}.")
    return arms


def _baseline(arms: Arms, wanted: str) -> str:
    if not wanted:
        named = (name for name, arm in arms.items() if BASELINE in (name, arm[0].harness))
        return next(named, next(iter(arms)))
    alike = [name for name in arms if column_name(name) == column_name(wanted)]
    if wanted not in arms and len(alike) != 1:
        raise UsageError(f"There is no variant {wanted!r}. There are: {', '.join(arms)}.")
    return wanted if wanted in arms else alike[0]


def _grid(arms: Arms, base: str) -> list[tuple[str, str, str]]:
    """Find the variants that change both model and harness, where each change also ran alone."""
    cells = {(arm[0].model, arm[0].harness): name for name, arm in arms.items()}
    if len(cells) < len(arms):
        return []
    model, harness = arms[base][0].model, arms[base][0].harness
    return [
        (cells[m, harness], cells[model, h], both)
        for (m, h), both in cells.items()
        if m != model and h != harness and (m, harness) in cells and (model, h) in cells
    ]


def _variant(first: Result, base: Result, name: str) -> Variant:
    differs = {"agent": first.harness != base.harness, "model": first.model != base.model}
    about = " on ".join(filter(None, (first.harness, first.model)))
    return Variant(
        settings={"model": first.model},
        agent=(name, first.harness, first.setup),
        harness="imported",
        factors=tuple(factor for factor, changed in differs.items() if changed),
        summary=about or one_line(name),
    )


def _tasks(arms: Arms, options: Options) -> tuple[dict[str, TaskFacts], list[str]]:
    found: dict[str, list[Result]] = {}
    for result in (result for arm in arms.values() for result in arm):
        found.setdefault(result.task, []).append(result)
    shared = set(found).intersection(*({each.task for each in arm} for arm in arms.values()))
    if not shared:
        seen = "; ".join(f"{name} has {arm[0].task!r:.40}" for name, arm in list(arms.items())[:4])
        raise UsageError(f"No task is in every variant, so they cannot be compared: {seen}.")
    notes = []
    if lacking := sorted(found.keys() - shared):
        what = "They are left out." if options.shared_tasks else "--shared-tasks leaves them out."
        some = counted(len(lacking), "task")
        notes.append(f"Some variant lacks {some}: {first_few(lacking, 5)}. {what}")
    if edited := [id for id, rows in found.items() if len({r.checksum for r in rows} - {""}) > 1]:
        notes.append(f"These tasks were not the same in all trials: {first_few(edited, 5)}.")
    groups: dict[str, str] = {}  # "Maths" and "maths" are one
    tasks = {}
    for id in sorted(shared if options.shared_tasks else found):
        group, cluster, public = (_label(found[id], key) for key in ("group", "cluster", "set"))
        group = groups.setdefault(group.casefold(), group)
        tasks[id] = TaskFacts(id, group, cluster, public, math.isinf(options.max_score))
    return tasks, notes


def _label(rows: Sequence[Result], key: str) -> str:
    labels = {getattr(row, key).casefold(): row for row in rows if getattr(row, key)}
    if len(labels) > 1:
        one, other, *_ = labels.values()
        raise UsageError(
            f"{other.where}: the task {one.task!r} has another `{key}` in {one.where}. "
            "Give different tasks different names."
        )
    return next((getattr(row, key) for row in labels.values()), "")


def _trials(name: str, arm: list[Result], tasks: dict[str, TaskFacts], most: float) -> list[Trial]:
    """Number each task's repeats. Of two with the same label, the first must have failed."""
    repeats: defaultdict[str, dict[tuple[str, str | int], Result]] = defaultdict(dict)
    for place, result in enumerate(each for each in arm if each.task in tasks):
        label = result.job, result.repeat or place
        if (earlier := repeats[result.task].get(label)) and earlier.score is not None:
            raise UsageError(
                f"{result.where} has the same variant, task and repeat as {earlier.where}."
            )
        repeats[result.task][label] = result
    return [
        Trial(
            variant=name,
            task=task,
            repeat=repeat,
            status=result.status,
            score=_scaled(result, most),
            failure=result.failure,
            detail=clip(result.detail, KEPT),
            usage=result.usage or Usage(cost=result.cost),
            metered=result.usage is not None,
            seconds=round(result.seconds, 3),
        )
        for task, results in sorted(repeats.items())
        for repeat, result in enumerate(results.values())
    ]


def _scaled(result: Result, most: float) -> float | None:
    if (score := result.score) is None or (math.isinf(most) and math.isfinite(score)):
        return score
    if not -1e-9 <= score / most <= 1 + 1e-9:
        raise UsageError(
            f"{result.where}: the score {score:g} is not from 0 to {most:g}. Give the highest "
            "possible score with --max-score, or pass --unbounded."
        )
    return min(1.0, max(0.0, score / most))
