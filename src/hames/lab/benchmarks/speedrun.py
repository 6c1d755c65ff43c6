"""A speedrun: reach a target loss sooner. The grader trains, and holds the clock."""

import tomllib
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from hames.config import UsageError, read_small
from hames.lab.benchmarks.source import Source, graded_by
from hames.lab.tasks import Task
from hames.lab.tasks.task import files_in

_Seconds = Annotated[float, Meta(gt=0)]


class Speedrun(Struct, forbid_unknown_fields=True):
    instruction: str
    editable: Annotated[list[str], Meta(min_length=1)]
    train: str
    evaluate: str
    target: float
    prepare: str = "true"
    timeout: _Seconds = 600  # of each command
    runs: Annotated[int, Meta(ge=1)] = 3
    reference_seconds: _Seconds | None = None
    max_bytes: Annotated[int, Meta(ge=1)] = 100_000


def read(source: Source) -> Iterator[Task]:
    path = source.find("speedrun.toml")
    try:
        run = msgspec.convert(tomllib.loads(read_small(path).decode()), Speedrun)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {str(error).replace('$.', '')}.") from None
    files = files_in(source.find("workspace"))
    if missing := next((name for name in run.editable if name not in files), None):
        raise UsageError(f"{path}: `editable` names {missing}, which is not in workspace/.")
    rules = (
        f"The grader takes only {', '.join(run.editable)} from you, up to {run.max_bytes:,} bytes. "
        f"In a fresh copy of the other files it runs `{run.prepare}`, times `{run.train}`, and "
        f"reads the loss from `{run.evaluate}`. The first and the last get a secret $SEED. The "
        f"mean loss of {run.runs} such runs must be at most {run.target:g}, or you score 0. Then "
        "your score is how many times faster than the given code your training is."
    )
    task = Task(
        id=f"speedrun/{source.path.name}",
        prompt=f"{run.instruction.strip()}\n\n{rules}",
        files=files,
        checks={f"start/{name}": file for name, file in files.items()},
        timeout=6 * run.runs * run.timeout + 60,
        unbounded=True,
        public=f"speedrun {source.path.name}",
    )
    yield graded_by("speedrun", msgspec.to_builtins(run), task)
