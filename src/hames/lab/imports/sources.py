"""Find the result files that a path stands for, and read each in its format."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from hames.config import UsageError
from hames.lab.imports import harbor, plain, verifiers
from hames.lab.imports.result import Result
from hames.lab.tasks.task import path_text
from hames.wire.text import user_path

_IN_A_FOLDER = ("result.json", "traces.jsonl")
_DEPTH = 3  # a folder of jobs, a job, a trial


def read_sources(sources: Sequence[str], score: str) -> list[Result]:
    """Read each PATH or NAME=PATH. `score` names the reward or column, if that is needed."""
    found: list[Result] = []
    for source in sources:
        results = _source(source, score)
        if twice := {each.where for each in found} & {each.where for each in results}:
            raise UsageError(f"{min(twice)} is in two of the sources, and would count twice.")
        found += results
    return found


def _source(source: str, score: str) -> list[Result]:
    name, _, rest = source.partition("=")
    if not rest or user_path(source).exists():
        name, rest = "", source
    path = user_path(rest).resolve()
    if not (path.is_file() or path.is_dir()):
        raise UsageError(f"There are no results at {path}.")
    path_text(path)
    if path.name == "result.json":  # a job's only sums up its trials'
        path = path.parent
    files = list(_files(path, _DEPTH)) if path.is_dir() else [path]
    found = [result for file in files for result in _read(file, score)]
    trials = [result for result in found if not result.is_total]
    if not trials:
        kinds = "a job of Harbor's, a run of verifiers', or a table"
        raise UsageError(f"{path} holds no trial's result. Name {kinds}.")
    if name:
        if len({(each.variant, each.harness, each.model) for each in trials}) > 1:
            raise UsageError(f"{path} holds several variants, so it cannot be named {name!r}.")
        for result in found:
            result.variant = name
    return found


def _files(folder: Path, depth: int) -> Iterator[Path]:
    yield from (folder / name for name in _IN_A_FOLDER if (folder / name).is_file())
    if depth and not (folder / "verifier").is_dir():  # beneath a trial are the agent's own files
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _files(child, depth - 1)


def _read(path: Path, score: str) -> Iterator[Result]:
    try:
        if path.name == "result.json":
            if harbor.is_trial(record := _object(path.read_bytes())):
                yield harbor.result_of(record, path, score)
        elif _holds_episodes(path):
            yield from _episodes(path, score)
        else:
            yield from plain.results_in(path, score)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} cannot be read: {error}.") from None


def _object(data: bytes) -> dict[str, Any]:
    return msgspec.json.decode(data, type=dict[str, Any])


def _holds_episodes(path: Path) -> bool:
    with path.open("rb") as file, suppress(ValueError, RecursionError):
        return verifiers.is_episode(_object(file.readline()))
    return path.name == "traces.jsonl"


def _episodes(path: Path, score: str) -> list[Result]:
    """Read a line at a time, since the file holds every message of every rollout."""
    job = path.parent.name if path.name == "traces.jsonl" else path.stem
    found = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            where = f"{path}, line {number}"
            try:
                if line.strip():
                    found.append(verifiers.result_of(_object(line), where, job, score))
            except msgspec.DecodeError as error:
                raise UsageError(f"{where} is not a whole episode: {error}.") from None
    # An episode that failed before its agent started does not say which that was.
    agents = Counter((each.harness, each.model, each.setup) for each in found if each.setup)
    for result in found:
        if agents and not result.setup:
            result.harness, result.model, result.setup = agents.most_common(1)[0][0]
    return found
