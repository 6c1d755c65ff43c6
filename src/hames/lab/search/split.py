"""Divide a task set into training, selection and held-out tasks. The division has no seed."""

from dataclasses import dataclass

from msgspec.structs import replace

from hames.lab.tasks import Task, TaskSet, digest

_SELECTION = 1 / 3  # of the tasks that are not held out


@dataclass(frozen=True)
class Split:
    searched: TaskSet  # the next two together
    training: TaskSet  # the proposer sees these
    selection: TaskSet  # these rank the candidates
    held_out: TaskSet  # only the final test runs these

    @classmethod
    def of(cls, tasks: TaskSet, share: float) -> "Split":
        """`share` is held out. If the rest is one cluster, it serves for selection too."""
        searched, held_out = split(tasks, share)
        training, selection = split(searched, _SELECTION)
        return cls(searched, training, selection if selection.tasks else training, held_out)


def split(tasks: TaskSet, share: float) -> tuple[TaskSet, TaskSet]:
    """Return the rest, and a share of the tasks with each group in proportion.

    Tasks with one context, or that differ only in their id, stay on one side.
    """
    units: dict[str, list[Task]] = {}
    for task in sorted(tasks.tasks, key=lambda each: each.id):
        units.setdefault(task.cluster or content_of(task), []).append(task)
    taken: set[str] = set()
    for place, unit in enumerate(sorted(units, key=lambda u: (units[u][0].group, digest(u)))):
        if int((place + 1) * share + 0.5) > int(place * share + 0.5):
            taken.update(task.id for task in units[unit])
    return tasks.only(tasks.digests.keys() - taken), tasks.only(taken)


def content_of(task: Task) -> str:
    return replace(task, id="", group="", answer="", owner="").digest
