"""Tasks from a reader. An extension's yields rows in hames's own columns, a benchmark's `Item`s."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from hames.config import UsageError
from hames.config.log import describe
from hames.lab.tasks.table import Row, column_name
from hames.lab.tasks.task import Task

Readers = Mapping[str, Callable[[str, Path], Any]]


@dataclass(frozen=True)
class Note:
    """Something to tell the user about the set, such as a task that was left out."""

    text: str


@dataclass(frozen=True)
class Hidden:
    """A path that could give an answer away."""

    path: Path


Item = Task | Note | Hidden


@dataclass(frozen=True)
class _YieldedRow(Row):
    source: str = ""

    @property
    def where(self) -> str:
        return f"{self.source}, row {self.line}"


def rows_from(readers: Readers, source: str, base: Path) -> Iterator[Row | Item]:
    """Read the source NAME or NAME:TEXT. Paths in its rows start at `base`."""
    name, _, text = source.partition(":")
    try:
        rows = [
            each if isinstance(each, Item) else msgspec.to_builtins(each, enc_hook=os.fspath)
            for each in readers[name](text, base)
        ]
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"The task reader {name} failed: {describe(error)}") from None
    for number, values in enumerate(rows, 1):
        if isinstance(values, Item):
            yield values
            continue
        row = _YieldedRow(base / name, number, {}, source=source)
        if not isinstance(values, dict):
            raise row.error(f"a row is a dict with `prompt` and `answer`, not {values!r:.60}.")
        row.values.update({column_name(str(key)): value for key, value in values.items()})
        yield row
