"""Tell the agent's changes to the workspace from everyone else's."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hames.agent.session import Session


@asynccontextmanager
async def working(session: Session) -> AsyncIterator[None]:
    """Mark the time in which a cell or a gate of `session` can write files."""
    await session.tree.checkpoint_taken()
    yield
