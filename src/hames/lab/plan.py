"""A plan: everything that is fixed before an experiment's first trial, as it is stored.

Its digests leave out whatever is at its default, so a new setting or field changes none of them.
"""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from hames.config.settings import Hook, Price, Provider
from hames.lab.experiment import BASELINE, WITHIN_TRIAL
from hames.lab.tasks import Task, digest
from hames.lab.thresholds import Promotion, Thresholds, stated
from hames.lab.trials import Key

VERSION = 1
OWN = "own"
# These change how fast a trial runs, or nothing at all, so a resume may alter them.
_IRRELEVANT = {"theme", "otel", "host_linger", "host_restarts", "max_requests", "frozen"}
_IRRELEVANT |= {"retries", "retry_delay", "max_retry_wait", "wait_for_provider", "checkpoints"}
_IRRELEVANT |= {"checkpoint_files", "checkpoint_file_size", "checkpoint_space", "notify"}
_IRRELEVANT |= {"http_client", "first_token_timeout", "stall_timeout"}
_MODELS = ("model", "side_model", "fallback_model", "refine_model")
# The baseline's settings that a grading command runs under.
_OF_GRADING = {"sandbox", "network", "allow_hosts", "allow_ports", "allow_read", "allow_write"}
_OF_GRADING |= {"deny_read", "pass_env", "protect", "evidence", "held_out"}


class Variant(Struct, frozen=True, kw_only=True, omit_defaults=True):
    settings: dict[str, Any]  # those that are not the default
    agent: tuple[str, ...] = ()
    harness: str  # its state's version
    changes: tuple[str, ...] = ()  # the waiting changes in that state
    learns: bool = False  # a trial may change its own copy of that state
    factors: tuple[str, ...] = ()
    summary: str = ""
    extensions: dict[str, str] = {}  # a digest of each one's code

    @property
    def material(self) -> dict[str, Any]:
        """The settings that can change a trial. Only its own models' providers and prices do."""
        kept = {key: value for key, value in self.settings.items() if key not in _IRRELEVANT}
        models = {kept[key] for key in _MODELS if kept.get(key)}
        named = models.union(*(model.partition("/")[::2] for model in models))
        nested: dict[str, Any] = {"hooks": [_stated(each, Hook) for each in kept.pop("hooks", ())]}
        for key, kind in (("providers", Provider), ("prices", Price)):
            tables = kept.pop(key, {}).items()
            nested[key] = {name: _stated(each, kind) for name, each in tables if name in named}
        return kept | {key: value for key, value in nested.items() if value}

    @property
    def digest(self) -> str:
        added = [*self.extensions.values(), *([WITHIN_TRIAL] if self.learns else [])]
        return digest((self.material, self.agent, self.harness, *added))

    @property
    def files(self) -> list[str]:
        """The local model file and the other agent's programs that it runs."""
        model = self.settings.get("model", "")
        words = (model.removeprefix("local/"), *self.agent)
        return [word for word in words if word.startswith("/")]


class TaskFacts(Struct, frozen=True, array_like=True):
    id: str
    group: str
    cluster: str
    public: str
    unbounded: bool = False
    attempt: str = ""  # a digest of what the agent meets; the first release had none
    grading: str = ""  # a digest of all else that its score depends on

    @classmethod
    def of(cls, task: Task, baseline: Variant, judge: Variant | None) -> "TaskFacts":
        attempt, grading = task.digests()
        if task.grader == "environment":
            attempt = digest((attempt, *baseline.extensions.values()))
        elif task.grader == "command":
            confined = _OF_GRADING.intersection(baseline.settings)
            grading = digest((grading, {key: baseline.settings[key] for key in confined}))
        if task.needs_judge and judge:
            grading = digest((grading, judge.digest))
        return cls(task.id, task.group, task.cluster, task.public, task.unbounded, attempt, grading)


class Plan(Struct, frozen=True, kw_only=True):
    """It holds no answers and no keys."""

    version: int = VERSION
    name: str
    project: str
    file: str = ""  # the experiment's
    sources: tuple[str, ...]
    task_set: str
    whole_set: str = ""  # the version of the set that its tasks were split from
    owners: tuple[str, ...] = ()
    tasks: tuple[TaskFacts, ...]
    variants: dict[str, Variant]
    grid: tuple[tuple[str, str, str], ...] = ()  # a model, a harness, and the two together
    judge: Variant | None = None
    repeats: int
    seed: int
    thresholds: Thresholds
    promotion: Promotion = Promotion()
    look: int = 0  # which look at held-out tasks this is
    surroundings: dict[str, str]
    regrades: str = ""  # the experiment whose trials it grades again
    imported: bool = False  # its trials ran elsewhere, and need not have equal repeats
    notes: tuple[str, ...] = ()

    @property
    def question(self) -> str:
        """A digest of the tasks and variants, equal across versions and thresholds."""
        return digest((self.task_set, sorted(each.digest for each in self.variants.values())))

    @property
    def design(self) -> str:
        """A digest of all that the experimenter chose, which an upgrade does not change."""
        variants = {name: each.digest for name, each in self.variants.items()}
        rules = stated(self.thresholds), stated(self.promotion), self.judge and self.judge.digest
        return digest(
            (self.task_set, variants, self.repeats, self.seed, self.look, self.grid, rules)
        )

    @property
    def id(self) -> str:
        return digest((self.design, self.surroundings))[:10]

    @property
    def software(self) -> str:
        """A digest of the surroundings that all variants share."""
        shared = self.surroundings.items()
        return digest({key: value for key, value in shared if not key.startswith("/")})

    @property
    def size(self) -> int:
        return len(self.tasks) * len(self.variants) * self.repeats

    def sets(self) -> dict[str, list[TaskFacts]]:
        """Group the tasks that are judged together. The team's own come first."""
        found: dict[str, list[TaskFacts]] = {}
        bounded = {task.public for task in self.tasks if not task.unbounded}
        for task in sorted(self.tasks, key=lambda each: (each.public, each.unbounded)):
            apart = ", unbounded" if task.unbounded and task.public in bounded else ""
            found.setdefault((task.public or OWN) + apart, []).append(task)
        return found

    def references(self) -> dict[str, str]:
        """Name what each variant is judged against: in a grid, its own model's baseline."""
        others = {name: BASELINE for name in self.variants if name != BASELINE}
        return others | {both: model for model, _, both in self.grid}

    def differences(self, other: "Plan") -> list[str]:
        """List how two plans of the same tasks differ, besides their variants' settings."""
        keys = ("repeats", "seed", "thresholds", "promotion", "look")
        facts = [
            each.surroundings
            | {key: getattr(each, key) for key in keys}
            | {"harness": each.variants[BASELINE].harness}
            | {"judge": each.judge and each.judge.digest}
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


def _stated(table: Mapping[str, Any], kind: type[Struct]) -> dict[str, Any]:
    """Leave out a stored table's defaults."""
    fields = msgspec.structs.fields(kind)
    usual = {
        f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields
    }
    return {key: value for key, value in table.items() if value != usual.get(key)}
