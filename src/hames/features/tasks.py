"""Each agent's task list, which it keeps with `todo` for the user to see."""

from collections.abc import Sequence

from msgspec.structs import replace

from hames.agent import Hames, Session
from hames.config import UsageError
from hames.journal import events as e
from hames.journal.tasks import as_checklist, progress_of
from hames.wire.text import one_line

_MOST_TASKS = 100


def setup(hames: Hames) -> None:
    hames.requests.add("todo")(_change)
    hames.requests.add("todo.show")(_show)
    hames.command(_show, "tasks", "")

    @hames.on_compaction
    def carry_over(session: Session) -> str | None:
        tasks = session.state.tasks
        return f"# Your task list (`todo`)\n{as_checklist(tasks)}" if tasks else None


async def _show(session: Session, text: str = "") -> str:
    """The agent's task list"""
    return as_checklist(session.state.tasks) or "The task list is empty."


async def _change(
    session: Session, tasks: list[e.Task] | None, marks: list[tuple[int | str, e.TaskStatus]]
) -> str:
    """Replace the list, and then give some tasks a new status."""
    items = list(session.state.tasks if tasks is None else tasks)
    if len(items) > _MOST_TASKS:
        raise UsageError(f"The list holds at most {_MOST_TASKS} tasks. Group some.")
    items = [replace(each, text=one_line(each.text, 200)) for each in items]
    if any(status == "doing" for _, status in marks):
        items = [e.Task(each.text) if each.status == "doing" else each for each in items]
    for which, status in marks:
        index = _find(items, which)
        items[index] = e.Task(items[index].text, status)
    statuses = [each.status for each in items]
    if "pending" in statuses and "doing" not in statuses:
        index = statuses.index("pending")
        items[index] = e.Task(items[index].text, "doing")
    if tuple(items) != session.state.tasks:
        session.record(e.Tasks(tuple(items)))
    return progress_of(items) or "The task list is empty."


def _find(tasks: Sequence[e.Task], which: int | str) -> int:
    """The index of the task with this number, text or unique part of its text."""
    wanted = one_line(str(which), 200).casefold()
    texts = [each.text.casefold() for each in tasks]
    if wanted.isdecimal():
        found = [index for index in range(len(tasks)) if str(index + 1) == wanted]
    elif wanted in texts:
        same = [index for index, text in enumerate(texts) if text == wanted]
        found = [min(same, key=lambda index: tasks[index].status == "done")]
    else:
        found = [index for index, text in enumerate(texts) if wanted in text]
    if len(found) != 1:
        listed = as_checklist(tasks) or 'The list is empty. Start one: await todo(["step", …])'
        raise UsageError(f"{which!r} is not one task's number or text.\n{listed}")
    return found[0]
