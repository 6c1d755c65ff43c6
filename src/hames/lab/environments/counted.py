"""The Environment protocol, and the wrapper that counts an agent's actions in one."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from msgspec import Struct

from hames.config import HamesError
from hames.lab.environments.players import Agent, Players
from hames.lab.tasks import Task


class Environment(Protocol):
    """An interactive task, built as `Class(folder, seed, **options)`. `folder` has its checks.

    It may also have `players`, `measures()`, `learned(lessons)` and `close()`. With `players`, a
    count, `observe` and `act` get the keyword `player`.
    """

    instructions: str

    def observe(self, **player: Any) -> Any:
        """Return the current state as plain data."""

    def act(self, *args: Any, **kwargs: Any) -> Any:
        """Take one action. One that is refused with ValueError does not count."""

    def score(self) -> float:
        """Return the score, from 0 to 1 unless the task is `unbounded`."""


class Lesson(Struct, frozen=True, omit_defaults=True):
    """An entry that a trial's agents wrote, and that was in force or proposed at its end."""

    kind: str
    title: str
    text: str
    code: str = ""
    proposed: bool = False  # for later sessions too


class CountedEnvironment:
    def __init__(self, environment: Environment, limit: int, task: Task) -> None:
        self._environment, self._limit, self._task = environment, limit, task
        self._lock = threading.Lock()  # sub-agents share the one environment
        self._fault: Exception | None = None
        self._count: int = getattr(environment, "players", 0)
        self._players = Players(self._count) if self._count else None
        self._acted: set[str] = set()
        self.actions = 0

    def instructions(self, where: str = "In the kernel") -> str:
        lines = [
            self._environment.instructions,
            f"{where}, `await observe()` is free, and each `await act(...)` is counted. "
            f"You have {self._limit:,} actions.",
        ]
        if self._players and self._count > 1:
            lines.append(self._players.instructions)
        return "\n".join(lines)

    def functions(self, caller: Callable[[], Agent]) -> dict[str, Callable[..., Any]]:
        """Return `observe` and `act`. During a call of either, `caller` says whose it is."""

        def observe(**kwargs: Any) -> Any:
            """await observe()  # the present state; free"""
            with self._playing():
                if self._players:
                    kwargs["player"] = self._players.to_observe(caller(), kwargs.get("player"))
                return self._environment.observe(**_only_player(kwargs, self._players))

        def act(*args: Any, **kwargs: Any) -> Any:
            with self._playing():
                if self.actions >= self._limit:
                    raise ValueError(f"all {self._limit:,} actions (max_actions) are used")
                agent = caller()
                if self._players:
                    kwargs["player"] = self._players.to_act(agent, kwargs.get("player"))
                seen = self._environment.act(*args, **kwargs)
                if self._players:
                    self._players.give(kwargs["player"], agent)
                self._acted.add(agent.id)
                self.actions += 1
                return seen

        # Children get no prompt of the task's, so they find the rules here.
        summary = "await act(...)  # take one counted action; help(act) has the rules"
        act.__doc__ = f"{summary}\n\n{self.instructions()}"
        return {"observe": observe, "act": act}

    def finish(self, lessons: Sequence[Lesson]) -> tuple[float, dict[str, float]]:
        """Return the score, and the other figures of this play."""
        with self._lock:
            if self._fault:
                raise HamesError(f"The environment broke: {self._fault}")
            getattr(self._environment, "learned", lambda _: None)(lessons)
            if not self._task.allows(score := float(self._environment.score())):
                raise HamesError(
                    f"The environment gave the score {score}, not one {self._task.score_range}."
                )
            given: dict[Any, Any] = getattr(self._environment, "measures", dict)()
            measures = {str(name): float(value) for name, value in given.items()}
            if not all(map(math.isfinite, measures.values())):
                raise HamesError(f"The environment's measures are not all finite: {measures}.")
            if self._count > 1:
                measures["agents that acted"] = len(self._acted)
            return score, measures

    def close(self) -> None:
        getattr(self._environment, "close", lambda: None)()

    @contextmanager
    def _playing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (OSError, RuntimeError) as error:
                self._fault = error
                raise


def _only_player(kwargs: dict[str, Any], players: Players | None) -> dict[str, Any]:
    """Keep an agent from setting any other parameter that a class's `observe` may have."""
    if unknown := kwargs.keys() - ({"player"} if players else set()):
        raise TypeError(f"observe() has no argument {min(unknown)!r}")
    return kwargs
