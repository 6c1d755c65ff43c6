"""The names that an extension may import. They keep working in later versions."""

from hames.agent import Hames, Session, Tree
from hames.agent.hooks import Delivery, FinishedCell, Response
from hames.agent.policy import LimitReached
from hames.agent.requests import caller
from hames.config import HamesError, UsageError
from hames.models import Assistant, Call, ModelError, Reply, ToolResult, Usage, User
from hames.models.provided import ProviderRequest

__all__ = [
    "Assistant",
    "Call",
    "Delivery",
    "FinishedCell",
    "Hames",
    "HamesError",
    "LimitReached",
    "ModelError",
    "ProviderRequest",
    "Reply",
    "Response",
    "Session",
    "ToolResult",
    "Tree",
    "Usage",
    "UsageError",
    "User",
    "calling_session",
]


def calling_session() -> Session:
    """In a function that kernels call: the session whose cell has called it."""
    return caller.get()
