"""Interactive environments. They live in the worker, where no agent's process can reach them.

An agent gets `observe` and `act` and nothing else: as functions in its kernel, or through the
command `./play` (`command`, with `client` on the agent's side). Either way `counted` counts the
actions, and `players` says who drives which character. `opening` finds a task's class; `arc`,
`crafter` and `factorio` are the built-in ones.
"""

from hames.lab.environments.counted import CountedEnvironment, Lesson
from hames.lab.environments.opening import check_environment, open_environment
from hames.lab.environments.players import Agent, Player

__all__ = [
    "Agent",
    "CountedEnvironment",
    "Lesson",
    "Player",
    "check_environment",
    "open_environment",
]
