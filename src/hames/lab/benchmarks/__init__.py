"""Readers of public benchmarks, each with its scoring. docs/lab-benchmarks.md describes them.

They are registered as an extension's readers are, and a module is imported when its tasks are
named. `source` has what they share, and `graders` the programs that run in the grader's sandbox.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from hames.agent import Hames
from hames.lab.tasks import Task

# The name in `tasks = "NAME:PATH"`, and its module and function.
_READERS = {
    "emulator": "emulator.read",
    "harbor-here": "harbor.read",
    "longbench-pro": "longbench_pro.read",
    "longcot": "longcot.read",
    "manyih-coding": "manyih.read_coding",
    "manyih-if": "manyih.read_following",
    "obliq": "obliq.read",
    "oolong-real": "oolong_real.read",
    "polyglot": "polyglot.read",
    "public": "public.read",
    "speedrun": "speedrun.read",
}


def setup(hames: Hames) -> None:
    for name in _READERS:
        hames.task_reader(partial(_read, name), name)


def scorer(grader: str) -> Callable[[Task, str], float]:
    """Return the `score` of the module that a task names as its grader."""
    return import_module(f"{__name__}.{grader}").score  # type: ignore[no-any-return]


def _read(name: str, text: str, folder: Path) -> Any:
    module, function = _READERS[name].split(".")
    source = import_module(f"{__name__}.source").Source(name, text, folder)
    return source.read(getattr(import_module(f"{__name__}.{module}"), function))
