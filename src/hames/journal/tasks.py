"""Put an agent's task list into words."""

from collections.abc import Sequence

from hames.journal.events import Task

_BOXES = {"pending": "[ ]", "doing": "[>]", "done": "[x]"}


def as_checklist(tasks: Sequence[Task]) -> str:
    return "\n".join(f"{n}. {_BOXES[each.status]} {each.text}" for n, each in enumerate(tasks, 1))


def progress_of(tasks: Sequence[Task]) -> str:
    """One line, or none for an empty list."""
    done = sum(each.status == "done" for each in tasks)
    now = [f" Now: {n}. {each.text}" for n, each in enumerate(tasks, 1) if each.status == "doing"]
    return f"Tasks: {done} of {len(tasks)} done.{''.join(now[:1])}" if tasks else ""
