"""Read whole task sets. Every bad row is named before anything is run."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from hames.config import UsageError
from hames.lab.tasks.folders import NeedsContainer, task_folders
from hames.lab.tasks.public import reader_for
from hames.lab.tasks.readers import Hidden, Item, Note, Readers, rows_from
from hames.lab.tasks.rows import PATH_COLUMNS, doubt_about, labelled, own_task, place
from hames.lab.tasks.table import Row, read_rows, suffix_of
from hames.lab.tasks.task import Task, TaskSet, path_text, typed_path
from hames.sandbox import find_repository

STARTER = "starter"
_MOST_PROBLEMS = 10
_MOST_HIDDEN = 100
_TABLES = (".jsonl", ".ndjson", ".csv", ".tsv")
_Found = Iterator[tuple[str, Task | Note | UsageError]]  # each with its place


def load_tasks(sources: Sequence[str], base: Path, readers: Readers | None = None) -> TaskSet:
    """Load tasks from files and folders relative to `base`, or from the bundled set's name."""
    tasks: dict[str, Task] = {}
    places: dict[str, str] = {}
    contexts: dict[str, str] = {}  # many questions on one long text keep one copy of it
    problems: list[str] = []
    notes: list[str] = []
    hidden: set[Path] = set()
    names = []
    for source in sources:
        reader, _, text = source.partition(":")
        if readers and reader in readers:
            names.append(source)
            hidden.update(_named_path(text, base))
            found = _tasks(rows_from(readers, source, base), hidden)
        else:
            path, name = _locate(source, base)
            names.append(name)
            hidden.add(path)
            found = (_folder if path.is_dir() else _table)(path, hidden)
        for where, task in found:
            if isinstance(task, UsageError):
                problems.append(str(task))
            elif isinstance(task, Note):
                notes.append(task.text)
            elif task.id in tasks:
                problems.append(f"{where}: the id {task.id!r} is taken by {places[task.id]}.")
            else:
                context = contexts.setdefault(task.context, task.context)
                tasks[task.id] = replace(task, context=context)
                places[task.id] = where
    if (more := len(problems) - _MOST_PROBLEMS) > 0:
        problems[_MOST_PROBLEMS:] = [f"… and {more} more."]
    if (more := len(notes) - _MOST_PROBLEMS) > 0:
        notes[_MOST_PROBLEMS:] = [f"… and {more} more notes on the tasks."]
    if problems:
        raise UsageError("\n".join(problems))
    if not tasks:
        raise UsageError("\n".join([*notes, f"There is no task in {', '.join(names)}."]))
    hidden |= _repositories(tasks.values(), hidden)
    # "Maths" and "maths" are one group: split, each half would be too small to show a drop.
    groups = {name.casefold(): name for name in sorted({task.group for task in tasks.values()})}
    tasks = {id: replace(task, group=groups[task.group.casefold()]) for id, task in tasks.items()}
    digests = {id: task.digest for id, task in tasks.items()}
    return TaskSet(tuple(tasks.values()), tuple(names), _covering(hidden), digests, notes=(*notes,))


def would_affect_tasks(path: Path, sources: Collection[str]) -> bool:
    """Whether a report written to `path` would replace tasks, or later be read as tasks."""
    if str(path.parent) in sources and suffix_of(path) in _TABLES:
        return not any(task_folders(path.parent))
    try:
        return path.is_file() and _is_header(next(read_rows(path, _is_header, "")).values)
    except (UsageError, StopIteration):
        return False


def _locate(source: str, base: Path) -> tuple[Path, str]:
    """Return a source's path and its display name."""
    given = typed_path(base, source)
    path = given.resolve()
    if source == STARTER and not path.exists():
        return Path(__file__).with_name("starter.jsonl").resolve(), STARTER
    if not given.exists():
        if re.match(r"\w+:", source):
            raise UsageError(
                f"There are no tasks at {path}, and no extension of the baseline has a task "
                f"reader {source.partition(':')[0]!r}."
            )
        raise UsageError(f"There are no tasks at {path}. For a first try, use {STARTER!r}.")
    if not (path.is_file() or path.is_dir()):
        raise UsageError(
            f"{source} is not a file or folder. Save the tasks in a file, and name that."
        )
    return path, path_text(path)


def _named_path(text: str, base: Path) -> list[Path]:
    path = typed_path(base, text)
    return [path.resolve()] if text and os.path.exists(path) else []


def _repositories(tasks: Iterable[Task], hidden: set[Path]) -> set[Path]:
    """Find where git keeps copies of the hidden paths, and of what the tasks were cut from."""
    origins = {Path(task.repository) for task in tasks if task.repository}
    found = set(origins)
    for path in origins | hidden:
        if repository := find_repository(path):  # what was ever committed can be read from there
            found.add(repository.common_dir)
            if path in origins:
                found.update(repository.working_trees())
    return found


def _covering(paths: set[Path]) -> tuple[str, ...]:
    """Reduce the hidden paths to at most 100 by using their parents, as every trial gets them
    all.
    """
    while True:
        paths = {path for path in paths if paths.isdisjoint(path.parents)}
        deepest = max((len(path.parts) for path in paths), default=0)
        if len(paths) <= _MOST_HIDDEN or deepest <= 3:
            return tuple(sorted(map(path_text, paths)))
        paths = {path.parent if len(path.parts) == deepest else path for path in paths}


def _is_header(names: Collection[str]) -> bool:
    return ("prompt" in names and len(names) > 1) or bool(reader_for(names))


def _table(path: Path, hidden: set[Path]) -> _Found:
    return _tasks(read_rows(path, _is_header, "the columns id, prompt and answer"), hidden)


def _tasks(rows: Iterable[Row | Item], hidden: set[Path]) -> _Found:
    try:
        for row in rows:
            if isinstance(row, Hidden):
                hidden.add(row.path)
            elif isinstance(row, Row):
                where, task = _from_row(row, hidden)
                yield where, task
                if isinstance(task, Task) and (doubt := doubt_about(task, row)):
                    yield where, Note(f"{where}: {doubt}")
            else:
                yield "a benchmark's row", row
    except UsageError as error:
        yield "", error


def _from_row(row: Row, hidden: set[Path]) -> tuple[str, Task | UsageError]:
    try:
        task = labelled((reader_for(row.values) or own_task)(row), row)
    except UsageError as error:
        return "", error
    hidden.update(filter(None, (place(row, column) for column in PATH_COLUMNS)))
    return row.where, task


def _folder(top: Path, hidden: set[Path]) -> _Found:
    found = list(task_folders(top))
    for folder, read in found:
        hidden.update({folder.resolve()} - {folder})  # a folder of links chooses among tasks
        try:
            yield str(folder), read(folder.resolve())
        except NeedsContainer as cause:
            advice = "Run it through Harbor or, if this machine will do, as harbor-here:PATH."
            yield "", Note(f"Left out: {folder} needs a container: {cause}. {advice}")
        except UsageError as error:
            yield "", error
        except (AttributeError, TypeError, ValueError) as error:
            yield "", UsageError(f"{folder}: its configuration has a wrong value ({error}).")
    if found:
        return
    for path in sorted(top.iterdir()):
        if suffix_of(path) in _TABLES and not path.name.startswith("."):
            yield from _table(path, hidden)
