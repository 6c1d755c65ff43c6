"""What a benchmark's reader is given: a path, and the options in `NAME:PATH?key=value&…`."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hames.config import UsageError
from hames.lab.tasks import File, Task, digest
from hames.lab.tasks.readers import Hidden, Item, Note
from hames.lab.tasks.rows import labelled
from hames.lab.tasks.table import Row, column_name, read_rows
from hames.lab.tasks.task import typed_path
from hames.wire.text import did_you_mean


class Source:
    def __init__(self, name: str, text: str, folder: Path) -> None:
        self.name = name
        given, _, query = text.partition("?")
        if not given:
            raise UsageError(f"hames downloads no benchmark. Name your copy, as in {name}:PATH.")
        self.path = typed_path(folder, given).resolve()
        if not self.path.exists():
            raise UsageError(f"There is nothing at {self.path}, which {name} is to read.")
        pairs = (part.partition("=") for part in query.split("&") if part)
        self._options = {column_name(key): value.strip() for key, _, value in pairs}
        self._known: set[str] = set()

    def read(self, reader: Callable[["Source"], Iterable[Item]]) -> Iterator[Item]:
        """Run a reader, and apply the options that all readers have."""
        sample, longest = self.count("sample"), self.count("max_context")
        contexts: dict[str, str] = {}  # many questions on one long text keep one copy of it
        tasks = []
        for item in reader(self):
            if not isinstance(item, Task):
                yield item
            elif not longest or len(item.context) <= longest:
                tasks.append(replace(item, context=contexts.setdefault(item.context, item.context)))
        if unknown := next(iter(self._options.keys() - self._known), None):
            hint = did_you_mean(unknown, sorted(self._known))
            raise UsageError(f"{self.name} has no option or column {unknown!r}.{hint}")
        if not tasks:
            yield Note(f"{self.name} found no task in {self.path} that fits.")
        yield Hidden(self.path)
        # By a digest of the id, so that a larger sample holds the smaller and reuses its trials.
        yield from sorted(tasks, key=lambda task: digest(task.id))[:sample] if sample else tasks

    def option(self, key: str, default: str = "", among: Iterable[str] = ()) -> str:
        self._known.add(key)
        value = self._options.get(key, default)
        if (choices := list(among)) and value not in choices:
            raise UsageError(f"{self.name}: `{key}` is {' or '.join(choices)}, not {value!r}.")
        return value

    def count(self, key: str, default: int = 0) -> int:
        if not (value := self.option(key)):
            return default
        if not (value.isdecimal() and int(value)):
            raise UsageError(f"{self.name}: `{key}` is a whole number above 0, not {value!r}.")
        return int(value)

    def wants(self, columns: Mapping[str, Any]) -> bool:
        """Whether a row has one of the values that each option lists for its column."""
        self._known.update(columns)
        return all(
            str(columns[key]).casefold() in map(str.strip, wanted.casefold().split(","))
            for key, wanted in self._options.items()
            if key in columns
        )

    def tasks(self, rows: Iterable[Row], make: Callable[[Row], Task]) -> Iterator[Task]:
        return (labelled(make(row), row) for row in rows if self.wants(row.values))

    def find(self, *names: str) -> Path:
        """Return the first of these paths that exists beneath the source."""
        if found := next((self.path / n for n in names if (self.path / n).exists()), None):
            return found
        raise UsageError(f"{self.name} needs a folder that holds {names[0]}. {self.path} lacks it.")


def rows_in(path: Path) -> Iterator[Row]:
    """Read a file of rows. Plain JSON Lines may have any size, as it is read a line at a time."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Name the file that has the rows.")
    if path.suffix != ".jsonl":
        yield from read_rows(path, lambda names: "answer" in names, "the column answer")
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield _row(path, number, _parsed(line, f"{path}, line {number}"))


def rows_under(path: Path, key: str) -> Iterator[Row]:
    """Read a JSON file that is a list of rows, or has one under `key`."""
    whole = read_json(path)
    rows = whole.get(key) if isinstance(whole, dict) else whole
    if not isinstance(rows, list):
        raise UsageError(f"{path} has no list of rows under {key!r}.")
    return (_row(path, number, values) for number, values in enumerate(rows, 1))


def read_json(path: Path) -> Any:
    return _parsed(path.read_bytes(), str(path))


def graded_by(program: str, known: object, task: Task) -> Task:
    """Have a program in `graders` score the task. It finds `known` in task.json."""
    code = files(__package__).joinpath(f"graders/{program}.py").read_bytes()
    checks = task.checks | {"grade.py": File(code), "task.json": File(json.dumps(known).encode())}
    command = '"$HAMES_PYTHON" -I -B "$HAMES_CHECKS/grade.py"'
    return replace(task, grader="command", command=command, rewarded=True, checks=checks)


def official_code(package: Path, name: str) -> dict[str, File]:
    """Return a checkout's Python files as checks, so that a change to them grades trials again."""
    return {
        f"official/{name}/{path.relative_to(package).as_posix()}": File(path.read_bytes())
        for path in sorted(package.rglob("*.py"))
    }


def installed_data(package: str) -> Iterator[Hidden]:
    """Hide the answers in a copy of the benchmark that is installed, and which cells could read."""
    spec = find_spec(package)
    for folder in (spec.submodule_search_locations or ()) if spec else ():
        yield Hidden(Path(folder, "data").resolve())


def _parsed(data: bytes, where: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where}: this is not valid JSON ({error}).") from None


def _row(path: Path, number: int, values: object) -> Row:
    row = Row(path, number, {})
    if not isinstance(values, dict):
        raise row.error("a row is a JSON object.")
    row.values.update({column_name(key): value for key, value in values.items()})
    return row
