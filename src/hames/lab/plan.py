"""Turn an experiment into a plan: everything fixed before the first trial, and its identity."""

import random
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hames.config import Home, Settings, UsageError, load_settings, override, saved_keys
from hames.features.extensions import read_all, source_of
from hames.lab import factors
from hames.lab.environments import check_environment
from hames.lab.experiment import BASELINE, Experiment
from hames.lab.extensions import offered
from hames.lab.identity import surroundings
from hames.lab.states import CURRENT, State, named_state
from hames.lab.tasks import Task, TaskSet, digest
from hames.lab.tasks.readers import Readers
from hames.lab.thresholds import Thresholds
from hames.lab.trials import Key, TrialSpec
from hames.lab.trials.native import without_headers
from hames.models import Models, default_model
from hames.wire.text import one_line

VERSION = 1
MOST_TRIALS = 1_000_000
LIMITS = {"max_turns": 100, "max_time": 1800.0}  # of one trial, unless the experiment sets them
# These change how fast a trial runs, or nothing at all, so a resume may alter them.
_IRRELEVANT = {"theme", "otel", "host_linger", "host_restarts", "max_requests", "frozen"}
_IRRELEVANT |= {"retries", "retry_delay", "max_retry_wait", "wait_for_provider", "checkpoints"}
_IRRELEVANT |= {"http_client"}


@dataclass(frozen=True)
class User:
    """The user whose keys, settings and harness an experiment starts from."""

    home: Home
    cwd: Path
    env: Mapping[str, str]

    def extensions(self, names: Iterable[str]) -> dict[str, bytes]:
        """Read the extensions' code. Raises if one is missing, or needs `hames trust`."""
        return read_all(self.home, self.cwd, names) if names else {}

    def task_readers(self, experiment: Experiment) -> Readers:
        names = _settings(experiment.baseline, self)["extensions"]
        return offered(self.extensions(names)).task_readers

    def models(self, settings: Settings) -> Models:
        providers = offered(self.extensions(settings.extensions)).providers
        return Models(self.home, self.env, lambda _: None, providers)


class Variant(Struct, frozen=True, kw_only=True, omit_defaults=True):
    settings: dict[str, Any]  # those that are not the default
    agent: tuple[str, ...] = ()
    harness: str  # its state's version
    changes: tuple[str, ...] = ()  # the waiting changes in that state
    factors: tuple[str, ...] = ()
    summary: str = ""
    extensions: dict[str, str] = {}  # a digest of each one's code

    @property
    def material(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key not in _IRRELEVANT}

    @property
    def digest(self) -> str:
        return digest((self.material, self.agent, self.harness, *self.extensions.values()))


class TaskFacts(Struct, frozen=True, array_like=True):
    id: str
    group: str
    cluster: str
    public: str


class Plan(Struct, frozen=True, kw_only=True):
    """An experiment's fixed design, as stored. It holds no answers and no keys."""

    version: int = VERSION
    name: str
    project: str
    sources: tuple[str, ...]
    task_set: str
    tasks: tuple[TaskFacts, ...]
    variants: dict[str, Variant]
    grid: tuple[tuple[str, str, str], ...] = ()  # a model, a harness, and the two together
    repeats: int
    seed: int
    thresholds: Thresholds
    look: int = 0  # which look at held-out tasks this is
    surroundings: dict[str, str]

    @property
    def question(self) -> str:
        """A digest of the tasks and variants, equal across versions and thresholds."""
        return digest((self.task_set, sorted(each.digest for each in self.variants.values())))

    @property
    def id(self) -> str:
        variants = {name: each.digest for name, each in self.variants.items()}
        fixed = (self.repeats, self.seed, self.thresholds, self.look, self.surroundings, self.grid)
        return digest((self.task_set, variants, fixed))[:10]

    @property
    def size(self) -> int:
        return len(self.tasks) * len(self.variants) * self.repeats

    def differences(self, other: "Plan") -> list[str]:
        """List how two plans of the same tasks differ, besides their variants' settings."""
        facts = [
            each.surroundings
            | {key: getattr(each, key) for key in ("repeats", "seed", "thresholds", "look")}
            | {"harness": each.variants[BASELINE].harness}
            for each in (self, other)
        ]
        return [key for key in facts[0] | facts[1] if facts[0].get(key) != facts[1].get(key)]

    def schedule(self) -> Iterator[Key]:
        """Yield the trials in order. A task's variants run together, so an outage favours none."""
        rng = random.Random(self.seed)
        ids = [t.id for t in self.tasks]
        names = [*self.variants]
        for repeat in range(self.repeats):
            for id in rng.sample(sorted(ids), len(ids)):
                yield from ((name, id, repeat) for name in rng.sample(names, len(names)))


@dataclass(frozen=True)
class Prepared:
    """A plan, plus the data that its trials need and that is not stored."""

    plan: Plan
    tasks: dict[str, Task]
    hidden: tuple[str, ...]
    settings: dict[str, dict[str, Any]]
    states: dict[str, State]
    extensions: dict[str, dict[str, bytes]]  # by variant

    def trial_spec(self, key: Key) -> TrialSpec:
        name, id, repeat = key
        task, settings = self.tasks[id], self.settings[name]
        if "seed" in settings:  # or every repeat would be the same trial
            settings = settings | {"seed": (settings["seed"] + repeat) % 2**31}
        return TrialSpec(
            variant=name,
            task=task.loaded(),
            repeat=repeat,
            seed=(self.plan.seed + repeat) % 2**32,
            settings=LIMITS | ({"max_time": task.time_limit} if task.time_limit else {}) | settings,
            grading=self.settings[BASELINE] if task.grader == "command" else {},
            agent=self.plan.variants[name].agent,
            harness=self.states[name].entries,
            hidden=self.hidden,
            extensions=self.extensions[name],
            task_extensions=self.extensions[BASELINE] if task.environment else {},
        )


def prepare(
    experiment: Experiment,
    tasks: TaskSet,
    user: User,
    *,
    states: Mapping[str, State] | None = None,
    look: int = 0,
) -> Prepared:
    """Build a plan, refusing an unfair design.

    `states` are harness states that variants may name.
    """
    tables, grid = _crossed(experiment)
    if (count := len(tables) * len(tasks.tasks) * experiment.repeats) > MOST_TRIALS:
        raise UsageError(f"That is {count:,} trials, over the limit of {MOST_TRIALS:,}. Split it.")
    known = dict(states or {})
    defaults = _plain(Settings())
    values: dict[str, dict[str, Any]] = {}
    variants, settings, chosen, code = {}, {}, {}, {}
    for name, stated in tables.items():
        table = override(experiment.baseline, stated)
        if (wanted := table.get("harness", CURRENT)) not in known:
            known[wanted] = named_state(wanted, user.home, user.cwd, user.env)
        chosen[name] = state = known[wanted]
        own = _settings(table, user)
        agent = table.get("agent", [])
        values[name] = own | {"agent": agent, "harness": state.version}
        baseline, mine = values[BASELINE], values[name]
        factors.require_fair(name, baseline, mine, stated, table)
        settings[name] = {key: value for key, value in own.items() if value != defaults[key]}
        code[name] = user.extensions(own["extensions"])
        _require_summarizer(name, own["summarizer"], offered(code[name]).summarizers)
        variants[name] = Variant(
            settings=without_headers(settings[name]),
            agent=_command(agent, own, user),
            harness=state.version,
            changes=state.changes,
            factors=tuple(factors.changed(baseline, mine)),
            summary=_summary(baseline, mine),
            extensions={each: digest(source) for each, source in code[name].items()},
        )
    _require_clean_grid(experiment, variants)
    _require_kernel(tasks, values, offered(code[BASELINE]).environments)
    plan = Plan(
        name=experiment.name,
        project=str(user.cwd),
        sources=tasks.sources,
        task_set=tasks.version,
        tasks=tuple(TaskFacts(t.id, t.group, t.cluster, t.public) for t in tasks.tasks),
        variants=variants,
        grid=grid,
        repeats=experiment.repeats,
        seed=experiment.seed,
        thresholds=experiment.thresholds,
        look=look,
        surroundings=surroundings(user.env, _files_run(variants)),
    )
    hidden = (*tasks.hidden, *_task_code(code[BASELINE]))
    return Prepared(plan, {task.id: task for task in tasks.tasks}, hidden, settings, chosen, code)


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


def _files_run(variants: Mapping[str, Variant]) -> list[str]:
    """List the local model files and other agents' programs that the variants use."""
    models = (each.settings.get("model", "") for each in variants.values())
    files = [model.removeprefix("local/") for model in models if model.startswith("local//")]
    return files + [w for each in variants.values() for w in each.agent if w.startswith("/")]


def _settings(table: Mapping[str, Any], user: User) -> dict[str, Any]:
    """Resolve a table's settings over the user's own file, as flags would be.

    No project's applies.
    """
    flags = {key: value for key, value in table.items() if key in Settings.__struct_fields__}
    settings = load_settings(user.home, Path("/"), flags)[0]
    model = default_model(settings, user.env, saved_keys(user.home))
    return _plain(settings) | {"model": model, "notify": None}


def _plain(settings: Settings) -> dict[str, Any]:
    return dict(msgspec.json.decode(msgspec.json.encode(settings)))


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


def _require_kernel(
    tasks: TaskSet, values: Mapping[str, Mapping[str, Any]], environments: Collection[str]
) -> None:
    games = [task for task in tasks.tasks if task.grader == "environment"]
    for task in games:
        check_environment(task, environments)
    for name, each in values.items():
        if games and (each["agent"] or each["tools"] == "shell"):
            raise UsageError(
                f"Task {games[0].id} is played through the kernel, which {name!r} does not have. "
                "Leave out that variant or that task."
            )
