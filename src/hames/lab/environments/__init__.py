"""Interactive environments. They live in the worker, where no cell can reach them.

The kernel gets `observe` and `act` and nothing else, and the count of actions is kept here.
"""

from hames.lab.environments.counted import CountedEnvironment, check_environment, open_environment

__all__ = ["CountedEnvironment", "check_environment", "open_environment"]
