"""Turn an experiment into a plan, and into the specs of its trials."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hames.config import Settings, UsageError, override
from hames.features.extensions import source_of
from hames.lab import factors
from hames.lab.environments import check_environment
from hames.lab.environments.command import check_command
from hames.lab.environments.factorio import check_factorio
from hames.lab.experiment import BASELINE, FROZEN, WITHIN_TRIAL, Experiment
from hames.lab.extensions import offered
from hames.lab.identity import surroundings
from hames.lab.plan import Plan, TaskFacts, Variant
from hames.lab.states import CURRENT, State, named_state
from hames.lab.tasks import Task, TaskSet, digest
from hames.lab.trials import Key, Trial, TrialSpec
from hames.lab.trials.native import without_headers
from hames.lab.user import User, not_default
from hames.wire.text import one_line

MOST_TRIALS = 1_000_000
LIMITS = {"max_turns": 100, "max_time": 1800.0}  # of one trial, unless the experiment sets them
# What the judge takes from the baseline, unless [judge] says otherwise.
_OF_THE_CONNECTION = {"model", "base_url", "providers", "prices", "extensions", "retries"}
_OF_THE_CONNECTION |= {"retry_delay", "first_token_timeout", "stall_timeout", "http_client"}


@dataclass(frozen=True)
class Prepared:
    """A plan, plus the data that its trials need and that is not stored."""

    plan: Plan
    tasks: dict[str, Task]
    hidden: tuple[str, ...]
    settings: dict[str, dict[str, Any]]
    states: dict[str, State]
    extensions: dict[str, dict[str, bytes]]  # by variant

    judge: dict[str, Any]  # its settings, if a model grades

    def trial_spec(self, key: Key) -> TrialSpec:
        name, id, repeat = key
        task, settings = self.tasks[id], self.settings[name]
        if "seed" in settings:  # or every repeat would be the same trial
            settings = settings | {"seed": (settings["seed"] + repeat) % 2**31}
        return replace(
            self._grading_spec(key),
            seed=(self.plan.seed + repeat) % 2**32,
            settings=LIMITS | ({"max_time": task.time_limit} if task.time_limit else {}) | settings,
            agent=self.plan.variants[name].agent,
            harness=self.states[name].entries,
            learns=self.plan.variants[name].learns,
            extensions=self.extensions[name],
        )

    def regrading_spec(self, trial: Trial, work: bytes) -> TrialSpec:
        return replace(self._grading_spec(trial.key), earlier=trial, work=work)

    def _grading_spec(self, key: Key) -> TrialSpec:
        name, id, repeat = key
        task = self.tasks[id]
        extended = task.environment or task.needs_judge
        return TrialSpec(
            variant=name,
            task=task.loaded(),
            repeat=repeat,
            grading=self.settings[BASELINE] if task.grader == "command" else {},
            judge=self.judge if task.needs_judge else {},
            hidden=self.hidden,
            task_extensions=self.extensions[BASELINE] if extended else {},
        )


def prepare(
    experiment: Experiment,
    tasks: TaskSet,
    user: User,
    *,
    states: Mapping[str, State] | None = None,
    look: int = 0,
    file: str = "",
) -> Prepared:
    """Build a plan, refusing an unfair design.

    `states` are harness states that variants may name.
    """
    tables, grid = _crossed(experiment)
    if (count := len(tables) * len(tasks.tasks) * experiment.repeats) > MOST_TRIALS:
        raise UsageError(f"That is {count:,} trials, over the limit of {MOST_TRIALS:,}. Split it.")
    known = dict(states or {})
    values: dict[str, dict[str, Any]] = {}
    variants, settings, chosen, code = {}, {}, {}, {}
    for name, stated in tables.items():
        table = override(experiment.baseline, stated)
        if (wanted := table.get("harness", CURRENT)) not in known:
            known[wanted] = named_state(wanted, user)
        chosen[name] = state = known[wanted]
        own = user.settings(table)
        agent = table.get("agent", [])
        learning = table.get("learning", FROZEN)
        values[name] = own | {"agent": agent, "harness": state.version, "learning": learning}
        baseline, mine = values[BASELINE], values[name]
        factors.require_fair(name, baseline, mine, stated, table)
        settings[name] = not_default(own)
        code[name] = user.extensions(own["extensions"])
        _require_summarizer(name, own["summarizer"], offered(code[name]).summarizers)
        variants[name] = Variant(
            settings=without_headers(settings[name]),
            agent=_command(agent, own, user),
            harness=state.version,
            changes=state.changes,
            learns=learning == WITHIN_TRIAL and not agent,
            factors=tuple(factors.changed(baseline, mine)),
            summary=_summary(baseline, mine),
            extensions={each: digest(source) for each, source in code[name].items()},
        )
    _require_clean_grid(experiment, variants)
    _require_playable(tasks, variants, offered(code[BASELINE]).environments)
    judging = judge_settings(experiment, tasks, user)
    plan = Plan(
        name=experiment.name,
        project=str(user.cwd),
        file=file,
        **task_fields(tasks, variants[BASELINE], judging),
        variants=variants,
        grid=grid,
        repeats=experiment.repeats,
        seed=experiment.seed,
        thresholds=experiment.thresholds,
        promotion=experiment.promotion,
        look=look,
        notes=tasks.notes,
        surroundings=surroundings(user.env, [file for v in variants.values() for file in v.files]),
    )
    hidden = (*tasks.hidden, *_task_code(code[BASELINE]))
    return Prepared(
        plan, {task.id: task for task in tasks.tasks}, hidden, settings, chosen, code, judging
    )


def judge_settings(experiment: Experiment, tasks: TaskSet, user: User) -> dict[str, Any]:
    if not any(task.needs_judge for task in tasks.tasks):
        return {}
    shared = {key: value for key, value in experiment.baseline.items() if key in _OF_THE_CONNECTION}
    return not_default(user.settings(override(shared, experiment.judge)))


def task_fields(tasks: TaskSet, baseline: Variant, judging: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a plan that describe its tasks and how they are graded."""
    judge = Variant(settings=without_headers(judging), harness="") if judging else None
    return {
        "sources": tasks.sources,
        "task_set": tasks.version,
        "whole_set": tasks.part_of,
        "owners": tasks.owners,
        "tasks": tuple(TaskFacts.of(task, baseline, judge) for task in tasks.tasks),
        "judge": judge,
    }


def _task_code(sources: Mapping[str, bytes]) -> list[str]:
    """List the extensions' files if they make tasks, since then they may hold the answers."""
    hames = offered(sources)
    if not (hames.task_readers or hames.environments):
        return []
    return [str(file) for file in map(source_of, sources) if file]


def _require_summarizer(variant: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise UsageError(
            f"No extension of {variant!r} offers the summarizer {name!r}. "
            f"There are: {', '.join(known)}."
        )


def _crossed(
    experiment: Experiment,
) -> tuple[dict[str, dict[str, Any]], tuple[tuple[str, str, str], ...]]:
    tables: dict[str, dict[str, Any]] = {BASELINE: {}, **experiment.variants, **experiment.grid}
    grid = [(m, h, f"{m}+{h}") for m in experiment.grid for h in experiment.variants]
    for model, harness, both in grid:
        if both in tables:
            raise UsageError(f"The name {both!r} is taken by a cell of the grid. Choose another.")
        tables[both] = override(tables[harness], tables[model]) | {"several_factors": True}
    return tables, tuple(grid)


def _require_clean_grid(experiment: Experiment, variants: Mapping[str, Variant]) -> None:
    for model in experiment.grid:
        if variants[model].factors != ("model",):
            raise UsageError(f"[grid.{model}] must name another model, and change nothing else.")
    for name in experiment.variants:
        if experiment.grid and "model" in variants[name].factors:
            raise UsageError(f"Variant {name!r} changes the model. Move it to [grid.{name}].")


def _command(words: list[str], settings: Mapping[str, Any], user: User) -> tuple[str, ...]:
    if not words:
        return ()
    for key in ("model", "base_url"):
        words = [word.replace(f"{{{key}}}", settings[key] or "") for word in words]
    if not (program := shutil.which(words[0], path=user.env.get("PATH"))):
        raise UsageError(f"The agent's program {words[0]!r} is not on PATH. Install it.")
    return (str(Path(program).absolute()), *words[1:])


def _summary(baseline: Mapping[str, Any], variant: Mapping[str, Any]) -> str:
    if variant is baseline:
        return " ".join(variant["agent"]) or variant["model"] or ""
    keys = [key for key in variant if variant[key] != baseline[key] and key != "providers"]
    said = (f"{key} = {one_line(msgspec.json.encode(variant[key]).decode(), 60)}" for key in keys)
    along = ", ".join(factors.side_effects(baseline, variant))
    return (", ".join(said) or "the same as the baseline") + (f" (so no {along})" if along else "")


def _require_playable(
    tasks: TaskSet, variants: Mapping[str, Variant], environments: Collection[str]
) -> None:
    settings = {name: each.settings for name, each in variants.items()}
    by_command = any(v.agent or v.settings.get("tools") == "shell" for v in variants.values())
    for task in (task for task in tasks.tasks if task.grader == "environment"):
        check_environment(task, environments)
        if by_command:
            check_command(task)
        if task.environment == "factorio" and "factorio" not in environments:
            check_factorio(task, {n: msgspec.convert(v, Settings) for n, v in settings.items()})
