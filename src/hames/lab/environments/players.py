"""Which agent drives which character, in a game with several."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Agent:
    """Whoever calls `observe` or `act`. The host says who that is, and not the caller."""

    id: str
    name: str
    is_gone: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class Player:
    """What an environment is told of a call."""

    number: int  # of the character, from 0
    agent: str  # the name of the agent that calls


class Players:
    """A character belongs to the first agent that acts with it, until that agent is deleted.

    One agent may drive several, so a variant without sub-agents can still play the whole game.
    """

    def __init__(self, count: int) -> None:
        self._drivers: list[Agent | None] = [None] * count
        self.instructions = (
            f"The game has {count} characters, numbered from 0. Add `player=N` to either call to "
            "pick one. Without it you get your own, or else the first free one. A character "
            "belongs to the first agent that acts with it, and an agent may have several."
        )

    def to_observe(self, agent: Agent, wanted: object) -> Player:
        """Any agent may look through any character's eyes."""
        return Player(self._number(agent, wanted), agent.name)

    def to_act(self, agent: Agent, wanted: object) -> Player:
        number = self._number(agent, wanted)
        if (driver := self._driver(number)) and driver.id != agent.id:
            free = self._free()
            way_on = f"Free: {', '.join(map(str, free))}" if free else "None is free"
            raise ValueError(
                f"character {number} belongs to {driver.name}, until it is deleted. {way_on}"
            )
        return Player(number, agent.name)

    def give(self, player: Player, agent: Agent) -> None:
        self._drivers[player.number] = agent

    def _number(self, agent: Agent, wanted: object) -> int:
        if wanted is None:
            own = (n for n, each in enumerate(self._drivers) if each and each.id == agent.id)
            return [*own, *self._free(), 0][0]
        if type(wanted) is not int or not 0 <= wanted < len(self._drivers):
            raise ValueError(f"player is a whole number from 0 to {len(self._drivers) - 1}")
        return wanted

    def _driver(self, number: int) -> Agent | None:
        driver = self._drivers[number]
        return None if driver is None or driver.is_gone() else driver

    def _free(self) -> list[int]:
        return [number for number in range(len(self._drivers)) if not self._driver(number)]
