"""Check a task's environment, find its class, and start it."""

import runpy
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from hames.config import UsageError
from hames.lab.environments.counted import CountedEnvironment, Environment
from hames.lab.tasks import Task

MAX_ACTIONS = 5000


class _BuiltIn(NamedTuple):
    kind: str
    package: str
    if_missing: str


_BUILT_IN = {
    "arc": _BuiltIn(
        "hames.lab.environments.arc:Arc",
        "arc_agi",
        "ARC-AGI-3 needs its toolkit, which needs Python 3.12 or later. "
        "Install hames there, with `arc-agi` beside it.",
    ),
    "crafter": _BuiltIn(
        "hames.lab.environments.crafter:Crafter",
        "crafter",
        "Crafter needs its package. Install `crafter==1.8.3` beside hames.",
    ),
    "factorio": _BuiltIn(
        "hames.lab.environments.factorio:Factorio",
        "fle",
        "Factorio needs `factorio-learning-environment==0.4.3` beside hames, and a game server.",
    ),
}


def check_environment(task: Task, added: Collection[str] = ()) -> None:
    """Raise the errors that can be found without running the environment's code."""
    module, _, name = task.environment.partition(":")
    limit = task.options.get("max_actions", MAX_ACTIONS)
    if not isinstance(limit, int) or limit < 1:
        raise UsageError(f"Task {task.id}: max_actions is a whole number above 0.")
    if task.environment in added:
        return
    if built_in := _BUILT_IN.get(task.environment):
        if not find_spec(built_in.package):
            raise UsageError(built_in.if_missing)
    elif not (name and module):
        names = ", ".join([*_BUILT_IN, *added])
        raise UsageError(
            f"Task {task.id}: `environment` is {names}, FILE.py:Class or MODULE:Class."
        )
    elif module not in task.checks and (
        module.endswith(".py") or not find_spec(module.split(".")[0] or "_")
    ):
        raise UsageError(f"Task {task.id}: {module} is neither in its `checks` nor installed.")


def open_environment(
    task: Task, folder: Path, seed: int, added: Mapping[str, Callable[..., Environment]] = {}
) -> CountedEnvironment:
    """`added` has the classes that extensions offer."""
    check_environment(task, added)
    options = dict(task.options)
    limit = options.pop("max_actions", MAX_ACTIONS)
    kind = added.get(task.environment) or _find_class(task, folder)
    return CountedEnvironment(kind(folder, seed, **options), limit, task)


def _find_class(task: Task, folder: Path) -> Any:
    built_in = _BUILT_IN.get(task.environment)
    module, _, name = (built_in.kind if built_in else task.environment).partition(":")
    names = (
        runpy.run_path(str(folder / module))
        if module in task.checks
        else vars(import_module(module))
    )
    if name not in names:
        raise UsageError(f"Task {task.id}: {module} has no class {name}.")
    return names[name]
