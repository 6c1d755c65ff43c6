"""A selection from one of the public sets that the lab knows by its columns."""

from collections.abc import Iterator

from hames.lab.benchmarks.source import Source, rows_in
from hames.lab.tasks import Task
from hames.lab.tasks.public import reader_for
from hames.lab.tasks.table import Row


def read(source: Source) -> Iterator[Task]:
    return source.tasks(rows_in(source.path), _task)


def _task(row: Row) -> Task:
    if not (reader := reader_for(row.values)):
        raise row.error("these are not the columns of a public set. Name the file without public:.")
    return reader(row)
