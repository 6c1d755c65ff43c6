"""Task sets: reading them (`sets`), scoring replies (`scoring`), and making new ones
(`from_git`, `aggregate`). docs/lab-tasks.md has the formats.
"""

from hames.lab.tasks.sets import STARTER, load_tasks, would_affect_tasks
from hames.lab.tasks.task import OVERLAY, File, Task, TaskSet, digest

__all__ = [
    "OVERLAY",
    "STARTER",
    "File",
    "Task",
    "TaskSet",
    "digest",
    "load_tasks",
    "would_affect_tasks",
]
