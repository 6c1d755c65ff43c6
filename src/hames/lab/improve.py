"""Validated self-improvement: learn on some tasks, and be judged on the others."""

from dataclasses import dataclass, field

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hames.config import Settings, UsageError
from hames.harness import Edit, Entry, Harness, person, version_of, with_edits
from hames.lab.bench import Bench
from hames.lab.cost import require_models
from hames.lab.experiment import BASELINE, Experiment
from hames.lab.learning import Learner, refiner_of
from hames.lab.ledger import Ledger, Run
from hames.lab.plan import Plan
from hames.lab.prepare import Prepared, prepare
from hames.lab.promotion import objection
from hames.lab.run import exceeded
from hames.lab.states import CURRENT, State, with_skill_folders
from hames.lab.tasks import Task, TaskSet, digest
from hames.lab.verdicts.report import Report
from hames.models import ModelError, Usage
from hames.wire.text import counted

CANDIDATE = "candidate"


class Round(Struct, kw_only=True):
    training: str  # the experiment's id
    training_score: float | None
    edits: list[str] = []
    report: Report | None = None  # on the held-out tasks
    objection: str = ""


class Improvement(Struct, kw_only=True):
    status: str = "unproven"  # or proposed, budget, failed, interrupted
    reason: str = ""
    training_tasks: int
    held_out_tasks: int
    rounds: list[Round] = []
    experiment: str | None = None  # the one to promote
    changes: list[str] = []
    usage: Usage = Usage()


def split(tasks: TaskSet, share: float) -> tuple[TaskSet, TaskSet]:
    """Split into training and held-out tasks, each group in proportion. The split has no seed.

    Tasks with one context, or that differ only in their id, stay on one side.
    """
    units: dict[str, list[Task]] = {}
    for task in sorted(tasks.tasks, key=lambda each: each.id):
        units.setdefault(task.cluster or _content(task), []).append(task)
    held: set[str] = set()
    for place, unit in enumerate(sorted(units, key=lambda u: (units[u][0].group, digest(u)))):
        if int((place + 1) * share + 0.5) > int(place * share + 0.5):
            held.update(task.id for task in units[unit])
    return tasks.only(tasks.digests.keys() - held), tasks.only(held)


@dataclass
class Improver:
    bench: Bench
    experiment: Experiment
    training: TaskSet
    held_out: TaskSet
    lessons: int  # how many trajectories one round learns from
    independent: bool
    edits: list[Edit] = field(default_factory=list)

    def __post_init__(self) -> None:
        user = self.bench.user
        self._ledger = Ledger(user.home)
        self._harness = Harness(user.home, user.cwd, env=user.env)

    async def require_ready(self) -> None:
        """Raise, before anything is spent, if the run would fail or could prove nothing."""
        baseline, user = self.experiment.baseline, self.bench.user
        if baseline.get("agent") or baseline.get("harness", CURRENT) != CURRENT:
            raise UsageError("This improves hames's current harness. Drop `agent` and `harness`.")
        self._harness.require_not_frozen()
        if reason := self._why_underpowered():
            raise UsageError(reason)
        values = prepare(self.experiment, self.training, user).settings[BASELINE]
        settings = msgspec.convert(values, Settings)
        await require_models(settings, [refiner_of(settings)], user, self.bench.budget)

    async def improve(self, rounds: int) -> Improvement:
        await self.require_ready()
        start = self._harness.state()
        made = Improvement(
            training_tasks=len(self.training.tasks), held_out_tasks=len(self.held_out.tasks)
        )
        for number in range(rounds):
            if reason := self._why_underpowered():
                made.reason = reason
                break
            await self._round(made, number, start)
            if made.status != "unproven":
                break
        if made.experiment:
            by = person(self.bench.user.env)
            changes = self._harness.propose(self.edits, by, experiment=made.experiment)
            made.changes = [change.id for change in changes]
            facts = {"variant": CANDIDATE, "by": by, "independent": self.independent}
            self._ledger.note(made.experiment, "proposed", changes=tuple(made.changes), **facts)
        made.usage = self.bench.spent
        return made

    def sample_round(self) -> Prepared:
        """Return a plan of about one round's size, to estimate its cost. It is never run."""
        held = [t for _ in range(2 * self.experiment.repeats) for t in self.held_out.tasks]
        copies = (replace(task, id=str(n)) for n, task in enumerate((*self.training.tasks, *held)))
        tasks = replace(self.held_out, tasks=tuple(copies), digests={}, sources=())
        return prepare(replace(self.experiment, repeats=1), tasks, self.bench.user)

    def sample_look(self) -> Plan:
        """Return a plan like that of the next test on the held-out tasks. It is never run."""
        states: dict[str, list[Entry]] = {BASELINE: [], CANDIDATE: []}
        return self._prepared("", 0, self.held_out, states, self._next_look()).plan

    async def _round(self, made: Improvement, number: int, start: list[Entry]) -> None:
        """Train, refine and test once. The next round builds on the candidate even if it fails.

        If held-out results steered the learning, it could fit those tasks, and no level of alpha
        would account for that.
        """
        bench = self.bench
        before = with_edits(start, self.edits)
        name = f"{self.experiment.name} {number + 1}"
        training = self._prepared(f"{name}: training", number, self.training, {BASELINE: before})
        run, report = await bench.run_plan(training)
        now = Round(training=run.id, training_score=report.variants[BASELINE].score)
        made.rounds.append(now)
        if self._stopped(made, report):
            return
        try:
            self.edits = await Learner(bench, training, run).learn(start, self.edits, self.lessons)
        except ModelError as error:
            made.status = "failed"
            made.reason = f"The refiner's call failed: {error}"
            return
        after = with_edits(start, self.edits)
        now.edits = [edit.summary for edit in self.edits]
        if self._stopped(made):
            return
        if version_of(after) in (version_of(before), version_of(start)):
            now.objection = "the refiner changed nothing"
            return

        def looked(run: Run) -> None:
            self._ledger.note(run.id, "looked", held_out=self._marks())

        states = {BASELINE: start, CANDIDATE: after}
        look = self._next_look()
        trial = self._prepared(f"{name}: held out", number, self.held_out, states, look)
        _, now.report = await bench.run_plan(trial, on_begun=looked)
        now.objection = objection(now.report, CANDIDATE)
        if not now.objection:
            made.status = "proposed"
            made.experiment = now.report.id
        elif now.report.status != "finished":
            self._stopped(made, now.report)

    def _prepared(
        self,
        name: str,
        number: int,
        tasks: TaskSet,
        entries: dict[str, list[Entry]],
        look: int = 0,
    ) -> Prepared:
        user, given = self.bench.user, self.experiment
        states = {
            key: State(with_skill_folders(each, user.home, user.cwd, user.env))
            for key, each in entries.items()
        }
        experiment = replace(
            given,
            name=name,
            seed=given.seed + number,
            repeats=given.repeats if look else 1,
            baseline=given.baseline | {"harness": BASELINE},
            variants={CANDIDATE: {"harness": CANDIDATE}} if look else {},
            grid={},
        )
        part = "held out" if look else "training"
        tasks = replace(tasks, sources=tuple(f"{source} ({part})" for source in tasks.sources))
        return prepare(experiment, tasks, user, states=states, look=look)

    def _marks(self) -> tuple[str, ...]:
        return tuple(_content(task)[:10] for task in self.held_out.tasks)

    def _next_look(self) -> int:
        """Number the next look at the held-out tasks, counting earlier commands that used any of
        them.
        """
        mine = set(self._marks())
        looks = self._ledger.lines(event="looked")
        return 1 + len({line.run for line in looks if mine.intersection(line.held_out)})

    def _why_underpowered(self) -> str:
        """Return why no candidate could pass the next look, or ""."""
        look = self._next_look()
        limits, tasks = self.experiment.thresholds, len(self.held_out.tasks)
        units = {
            "cluster": self.held_out.clusters,
            "task": tasks,
            "trial": tasks * self.experiment.repeats,
        }
        clusters = units[limits.unit]
        if self.training.tasks and 2 * 0.5**clusters <= limits.at_look(look):
            return ""
        return (
            f"{counted(len(self.training.tasks), 'task')} to learn from and "
            f"{counted(clusters, 'independent one')} held out could prove nothing at look {look}, "
            "even if all were won. Add tasks."
        )

    def _stopped(self, made: Improvement, report: Report | None = None) -> bool:
        if report and report.status != "finished":
            made.status = report.status
            made.reason = report.notes[-1]
        elif self.bench.interrupted:
            made.status = "interrupted"
        elif reason := exceeded(self.bench.budget, self.bench.spent):
            made.status = "budget"
            made.reason = reason
        return made.status != "unproven"


def _content(task: Task) -> str:
    return replace(task, id="", group="", answer="", owner="").digest
