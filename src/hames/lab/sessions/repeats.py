"""Group the tasks that repeat one request, since they are not independent."""

from collections.abc import Mapping
from itertools import combinations

from hames.lab.tasks.from_session import SessionTask


def clusters_of(tasks: Mapping[str, SessionTask]) -> dict[str, str]:
    """Give each task the id of one task of its cluster."""
    clusters = {id: id for id in tasks}
    for one, other in combinations(tasks, 2):
        if is_repeat(tasks[one], tasks[other]):
            kept, merged = sorted((clusters[one], clusters[other]))
            clusters = {id: kept if name == merged else name for id, name in clusters.items()}
    return clusters


def is_repeat(one: SessionTask, other: SessionTask) -> bool:
    """The same words, such as "fix the test", are other work if they were solved in other files."""
    apart = one.changed and other.changed and set(one.changed).isdisjoint(other.changed)
    return one.start == other.start or (one.request == other.request and not apart)
