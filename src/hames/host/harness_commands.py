"""The commands that concern the continual harness. Review is in `review_commands`."""

from typing import Any

from hames.agent import Session
from hames.harness import mcp_servers
from hames.host.commands import commands


@commands.add("refine")
async def _refine(session: Session, instructions: str = "", preview: bool = False) -> None:
    """Returns at once. The outcome comes as a notice of the kind `refine`."""
    session.tree.learning.refining.request(session, "user", instructions, preview=preview)


@commands.add("mcp.add")
async def _add_server(session: Session, name: str, server: dict[str, Any]) -> None:
    """For this tree, until its host ends. `server` has the form of an entry of .mcp.json."""
    learning, config = session.tree.learning, mcp_servers.checked(name, server)
    learning.servers.added[name] = mcp_servers.Server(name, config, "client")
    learning.rescan()
