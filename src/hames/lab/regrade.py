"""Plan to grade an experiment's trials again, by its tasks and judge as they are now."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from hames.config import UsageError
from hames.lab.experiment import BASELINE, Experiment, read_experiment
from hames.lab.ledger import Run
from hames.lab.prepare import Prepared, judge_settings, task_fields
from hames.lab.tasks import load_tasks
from hames.lab.user import User


def prepare_regrade(run: Run, sources: Sequence[str], user: User) -> tuple[Prepared, Experiment]:
    """The variants and thresholds stay the run's. `sources` replace its task files."""
    plan = run.plan
    if plan.imported:
        raise UsageError(f"{run.id} was imported, without its replies. Grade it where it ran.")
    if plan.whole_set:
        chosen = (
            "its tasks were picked from your sessions. Run the command that tested the change again"
            if plan.name == "sessions"
            else "`hames improve` ran it on one part of a task set, and regrading reads the whole "
            "set. To judge by the graders as they are now, run `hames improve` again"
        )
        raise UsageError(f"{run.id} cannot be regraded: {chosen}.")
    baseline = plan.variants[BASELINE]
    file = Path(plan.file)
    if file.is_file():
        experiment, base = read_experiment(file), file.parent
    else:
        judge = plan.judge.settings if plan.judge else {}
        experiment = Experiment(tasks=list(plan.sources), baseline=baseline.settings, judge=judge)
        base = Path(plan.project)
    readers = user.task_readers(experiment)
    tasks = load_tasks(sources or experiment.sources, user.cwd if sources else base, readers)
    judging = judge_settings(experiment, tasks, user)
    prepared = Prepared(
        plan=replace(
            plan, **task_fields(tasks, baseline, judging), regrades=run.id, notes=tasks.notes
        ),
        tasks={task.id: task for task in tasks.tasks},
        hidden=tasks.hidden,
        settings={BASELINE: baseline.settings},
        states={},
        extensions={BASELINE: user.extensions(judging.get("extensions", ()))},
        judge=judging,
    )
    return prepared, experiment
