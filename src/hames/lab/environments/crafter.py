"""Crafter, a survival game with 22 achievements. A trial is one life in one world."""

from pathlib import Path
from typing import Any

from hames.config import UsageError

_ACROSS, _DOWN = 4, 3  # the tiles to each side of the player that the game's own picture shows
_FACING = {(-1, 0): "left", (1, 0): "right", (0, -1): "up", (0, 1): "down"}
_RULES = (
    "Stay alive, and unlock as many achievements as you can. `await observe()` gives a dict: "
    "`view` (7 rows of 9 tiles by name, with you in the middle), `facing`, `inventory` (with "
    "health, food, drink and energy), `daylight`, `sleeping`, `unlocked`, `steps` and `over`. "
    '`await act("move_left")` takes one step and returns the same dict. "do" collects, drinks or '
    "attacks what you face. An action that you lack the means for still takes its step."
)


class Crafter:
    def __init__(self, folder: Path, seed: int, world: int = 0) -> None:
        import crafter

        if type(world) is not int:
            raise UsageError(f"Crafter's option `world` is a whole number, not {world!r}.")
        # Its own limit on steps is off, since `max_actions` is the limit.
        self._game = crafter.Env(seed=world * 2**32 + seed, length=None)
        self._game.reset()
        # The package's public state is a picture, or a map of the whole world.
        self._player, self._world = self._game._player, self._game._world
        self._actions: list[str] = self._game.action_names
        self._steps = 0
        self._over = False
        self.instructions = (
            f"{_RULES}\nActions: {', '.join(self._actions)}.\n"
            f"Achievements: {', '.join(self._player.achievements)}."
        )

    def observe(self) -> dict[str, Any]:
        x, y = self._player.pos
        return {
            "view": [
                [self._tile(x + across, y + down) for across in range(-_ACROSS, _ACROSS + 1)]
                for down in range(-_DOWN, _DOWN + 1)
            ],
            "facing": _FACING[tuple(self._player.facing)],
            "inventory": dict(self._player.inventory),
            "daylight": round(float(self._world.daylight), 2),
            "sleeping": self._player.sleeping,
            "unlocked": self._unlocked(),
            "steps": self._steps,
            "over": self._over,
        }

    def act(self, action: str) -> dict[str, Any]:
        if self._over:
            raise ValueError("you have died, and the game is over")
        if action not in self._actions:
            raise ValueError(f"the actions are {', '.join(self._actions)}")
        self._over = bool(self._game.step(self._actions.index(action))[2])
        self._steps += 1
        return self.observe()

    def measures(self) -> dict[str, float]:
        unlocked = self._unlocked()
        each = {name: name in unlocked for name in self._player.achievements}
        return {"achievements": len(unlocked), "died": self._over, **each}

    def score(self) -> float:
        return len(self._unlocked()) / len(self._player.achievements)

    def _unlocked(self) -> list[str]:
        return [name for name, times in self._player.achievements.items() if times]

    def _tile(self, x: int, y: int) -> str:
        material, thing = self._world[x, y]
        if thing is None:
            return str(material or "edge")
        return "ripe_plant" if getattr(thing, "ripe", False) else type(thing).__name__.lower()
