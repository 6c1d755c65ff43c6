"""The task list. It takes the forms that models know from other agents."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hames.guest.link import link

_STATUSES = {
    **dict.fromkeys(("done", "completed", "complete", "finished", "x", "✓", "true"), "done"),
    **dict.fromkeys(("doing", "inprogress", "active", "current", "started", ">", "~"), "doing"),
    **dict.fromkeys(("pending", "todo", "open", "notstarted", "", "false", "none"), "pending"),
}
_TEXT_KEYS = ("text", "content", "task", "title", "step", "name", "description")
_LINE = r"\s*(?:[-*•]\s+|\d+[.)]\s+)?(?:\[([^\]]{0,12})\]\s*)?(.*)"


async def todo(*tasks: Any, done: Any = None, doing: Any = None) -> str | None:
    """Keep a task list, which the user sees. It outlasts a compaction.

        await todo(["Find the cause", "Fix it", "Run the tests"])    # replaces the list
        await todo(done=1)       # by its number or words; several in a list. The next one begins
        await todo(doing=3)
        await todo(["[x] Find the cause", "[>] Fix it", "Add a test"])
        print(await todo())

    `await todo([])` clears it.
    """
    if not tasks and done is None and doing is None:
        shown: str = await link.ask("todo.show")
        return shown
    given = _listed(tasks[0] if len(tasks) == 1 else tasks) if tasks else None
    marks = [(each, "doing") for each in _names(doing)] + [(each, "done") for each in _names(done)]
    link.notes.append(await link.ask("todo", tasks=given, marks=marks))
    return None


def _listed(tasks: Any) -> list[dict[str, str]]:
    if isinstance(tasks, str):
        tasks = tasks.splitlines()
    elif isinstance(tasks, Mapping):
        tasks = [tasks] if any(key in tasks for key in _TEXT_KEYS) else tasks.items()
    elif not isinstance(tasks, Iterable):
        raise TypeError('todo() takes a list, such as ["step", …]. To tick one off: todo(done=1).')
    parsed = (_task(task) for task in tasks if task is not None)
    return [{"text": text[:1000], "status": status} for text, status in parsed if text.strip()]


def _task(task: Any) -> tuple[str, str]:
    if isinstance(task, Mapping):
        text = next((task[key] for key in _TEXT_KEYS if isinstance(task.get(key), str)), None)
        if text is None:
            raise ValueError(f"The task {task!r:.80} has no text. Give each task as a string.")
        said = next((task[key] for key in ("status", "state", "done") if key in task), "")
    elif isinstance(task, list | tuple) and len(task) == 2:
        text, said = task if _status(task[1]) else task[::-1]
    else:
        found = re.match(_LINE, str(task), re.S)
        assert found
        status = _status(found[1] or "")
        return (found[2], status) if status else (str(task), "pending")  # as in "[api] Add it"
    if not (status := _status(said)):
        raise ValueError(f"A task's status is pending, doing or done, not {said!r:.80}.")
    return str(text), status


def _status(said: object) -> str | None:
    return _STATUSES.get(re.sub(r"[\s_-]", "", str(said).lower()))


def _names(given: Any) -> list[int | str]:
    if isinstance(given, bool):
        raise TypeError("Name the task by its number or words, as in todo(done=1).")
    many = isinstance(given, Iterable) and not isinstance(given, str)
    names = given if many else [] if given is None else [given]
    return [each if isinstance(each, int) else str(each) for each in names]
