"""Find the earlier trials that a plan would only run again.

A trial is its variant, what its agent meets of the task, its repeat and the experiment's seed. If
only its grading has changed, it is taken over without its score, and graded again. A regrade says
that a grader may have changed unseen, so no score from before one is set beside those after it.
"""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from hames.config import HamesError
from hames.lab.ledger import Ledger, Run
from hames.lab.plan import Plan
from hames.lab.tasks import Task
from hames.lab.trials import Key, Trial
from hames.lab.trials.spec import KEPT
from hames.wire.text import counted


@dataclass
class Reusable:
    trials: dict[Key, tuple[Run, Trial]] = field(default_factory=dict)
    older: set[Key] = field(default_factory=set)  # these would do, but ran on other software
    resumes: Run | None = None  # the same experiment, left unfinished before an upgrade

    def notes(self) -> list[str]:
        found = []
        if self.trials:
            origins = sorted({trial.origin for _, trial in self.trials.values()})
            said = f"Reusing {counted(len(self.trials), 'trial')} of {', '.join(origins)}"
            ungraded = sum(trial.score is None for _, trial in self.trials.values())
            found.append(said + (f"; {ungraded:,} are graded again." if ungraded else "."))
        if older := len(self.older - self.trials.keys()):
            found.append(
                f"{counted(older, 'earlier trial')} would fit, but hames or the machine's software "
                "has changed since. --reuse-older takes them all the same."
            )
        return found


def reusable(ledger: Ledger, run: Run, tasks: Mapping[str, Task], *, older: bool) -> Reusable:
    """Find trials for what `run` lacks. The latest run that has one gives it, whatever its score.

    Trials of other software would set one build against another, so they need `older`. A resume is
    the exception: its variants ran side by side, so the change favours none.
    """
    plan, found = run.plan, Reusable()
    if run.id != plan.id or any(line.afresh for line in ledger.lines(run.id, "begun")):
        return found
    software = plan.software
    sessions = {trial.session for trial in (*run.trials.values(), *run.waiting.values())}
    designs = set()
    regraded: set[str] = set()  # the graders that a later run has graded again by
    for other in _candidates(ledger, run):
        is_latest = other.plan.design == plan.design and plan.design not in designs
        designs.add(other.plan.design)
        if is_latest and not all(map(other.has_score, other.plan.schedule())):
            found.resumes = other
        theirs = other.plan.software
        doubted = {task.id for task in plan.tasks if task.grading in regraded}
        if other.plan.regrades:
            regraded.update(task.grading for task in other.plan.tasks)
        for trial in matching(plan, other, tasks, doubted):
            key, ran_on = trial.key, trial.software or theirs
            known = run.has_score(key) or run.ungraded(key) or key in found.trials
            if known or trial.session in sessions:
                continue
            if ran_on != software and not older and other is not found.resumes:
                found.older.add(key)
                continue
            sessions.add(trial.session)
            found.trials[key] = other, replace(trial, software="" if ran_on == software else ran_on)
    return found


def matching(
    plan: Plan, other: Run, tasks: Mapping[str, Task], doubted: Container[str]
) -> Iterator[Trial]:
    """Yield the other run's trials that fit the plan, under the plan's names.

    A trial keeps its score if it would be graded alike, and its task is not among the `doubted`.
    """
    if other.plan.seed != plan.seed:
        return
    names = _same_variants(plan, other.plan)
    same_set = other.plan.task_set == plan.task_set
    ours, theirs = ({task.id: task for task in each.tasks} for each in (plan, other.plan))
    for trial in (*other.trials.values(), *other.waiting.values()):
        if trial.variant not in names or trial.task not in ours or trial.repeat >= plan.repeats:
            continue
        now, then = ours[trial.task], theirs[trial.task]
        if not (now.attempt == then.attempt if then.attempt else same_set):
            continue
        stands = trial.score is not None and then.grading in ("", now.grading)
        stands &= trial.task not in doubted or tasks[trial.task].grader == "environment"
        trial = replace(trial, variant=names[trial.variant], origin=trial.origin or other.id)
        if stands:
            yield trial
        elif _is_gradable(trial, tasks[trial.task]):
            yield replace(trial, score=None, failure="")


def _is_gradable(trial: Trial, task: Task) -> bool:
    if task.grader == "environment":
        return False
    if trial.gradable or trial.failure or task.grader == "command":
        return trial.gradable
    return len(trial.reply) <= KEPT  # so it is whole, and the reply is all that the grader reads


def _same_variants(plan: Plan, other: Plan) -> dict[str, str]:
    """Pair the other plan's variants with this one's, by name where several are alike.

    Each is used once, so a variant that repeats the baseline gets trials of its own.
    """

    def identity(of: Plan, name: str) -> object:
        variant = of.variants[name]
        return variant.digest, [of.surroundings.get(file) for file in variant.files]

    ours = {name: identity(plan, name) for name in plan.variants}
    theirs = {name: identity(other, name) for name in other.variants}
    pairs = {name: name for name in theirs if theirs[name] == ours.get(name)}
    for name, wanted in theirs.items():
        free = (n for n, each in ours.items() if each == wanted and n not in pairs.values())
        if name not in pairs and (match := next(free, None)):
            pairs[name] = match
    return pairs


def _candidates(ledger: Ledger, run: Run) -> Iterator[Run]:
    """Open the runs that may share a variant with this one, latest first."""
    digests = {variant.digest for variant in run.plan.variants.values()}
    for id, line in reversed(ledger.begun().items()):
        shares = digests.intersection(line.variants) or line.task_set == run.plan.task_set
        if shares and id != run.id:
            try:
                yield ledger.open(id)
            except HamesError:  # its record has been deleted
                continue
