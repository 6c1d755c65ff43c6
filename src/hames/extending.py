"""The names that an extension may import. They keep working in later versions."""

from hames.agent import Hames, Session, Tree
from hames.agent.hooks import Delivery, FinishedCell, Response
from hames.agent.policy import LimitReached
from hames.config import HamesError, UsageError

__all__ = [
    "Delivery",
    "FinishedCell",
    "Hames",
    "HamesError",
    "LimitReached",
    "Response",
    "Session",
    "Tree",
    "UsageError",
]
