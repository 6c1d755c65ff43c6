"""The Environment protocol, and the wrapper that counts an agent's actions in one."""

import runpy
import threading
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from hames.config import HamesError, UsageError
from hames.lab.tasks import Task

MAX_ACTIONS = 5000


class Environment(Protocol):
    """An interactive task, built as `Class(folder, seed, **options)`. `folder` has its checks."""

    instructions: str

    def observe(self) -> Any:
        """Return the current state as plain data."""

    def act(self, *args: Any, **kwargs: Any) -> Any:
        """Take one action. One that is refused with ValueError does not count."""

    def score(self) -> float:
        """Return the score, from 0 to 1 unless the task is `unbounded`."""


class CountedEnvironment:
    def __init__(self, environment: Environment, limit: int, task: Task) -> None:
        self._environment, self._limit, self._task = environment, limit, task
        self._lock = threading.Lock()  # sub-agents share the one environment
        self._fault: Exception | None = None
        self.actions = 0
        self.instructions = (
            f"{environment.instructions}\nIn the kernel, `await observe()` is free, and each "
            f"`await act(...)` is counted. You have {limit:,} actions."
        )

    def functions(self) -> dict[str, Callable[..., Any]]:
        def observe() -> Any:
            """await observe()  # the present state; free"""
            with self._lock:
                return self._environment.observe()

        def act(*args: Any, **kwargs: Any) -> Any:
            """await act(...)  # take one counted action, as the task describes"""
            with self._lock:
                if self.actions >= self._limit:
                    raise ValueError(f"all {self._limit:,} actions (max_actions) are used")
                try:
                    seen = self._environment.act(*args, **kwargs)
                except (OSError, RuntimeError) as error:
                    self._fault = error
                    raise
                self.actions += 1
                return seen

        return {"observe": observe, "act": act}

    def score(self) -> float:
        with self._lock:
            if self._fault:
                raise HamesError(f"The environment broke: {self._fault}")
            if not self._task.allows(score := float(self._environment.score())):
                raise HamesError(
                    f"The environment gave the score {score}, not one {self._task.score_range}."
                )
            return score

    def close(self) -> None:
        getattr(self._environment, "close", lambda: None)()


def check_environment(task: Task, added: Collection[str] = ()) -> None:
    """Raise the errors that can be found without running the environment's code."""
    module, _, name = task.environment.partition(":")
    limit = task.options.get("max_actions", MAX_ACTIONS)
    if not isinstance(limit, int) or limit < 1:
        raise UsageError(f"Task {task.id}: max_actions is a whole number above 0.")
    if task.environment in added:
        return
    if task.environment == "arc":
        if not find_spec("arc_agi"):
            raise UsageError(
                "ARC-AGI-3 needs its toolkit, which needs Python 3.12 or later. "
                "Install hames there, with `arc-agi` beside it."
            )
    elif not (name and module):
        names = ", ".join(["arc", *added])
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
    given = "hames.lab.environments.arc:Arc" if task.environment == "arc" else task.environment
    module, _, name = given.partition(":")
    names = (
        runpy.run_path(str(folder / module))
        if module in task.checks
        else vars(import_module(module))
    )
    if name not in names:
        raise UsageError(f"Task {task.id}: {module} has no class {name}.")
    return names[name]
