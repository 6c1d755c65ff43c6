"""A trusted server runs outside the sandbox. While the tree is read-only, its tools are vetted."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hames.agent import Session, Tree
from hames.features.contracts import NotAllowed, Questions

if TYPE_CHECKING:
    from hames.features.mcp.connection import Connection


class _Harmless(set[tuple[str, str, int]]):
    """Each server and tool that may be called, with the version of the sandbox at the time."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()


async def require_harmless(session: Session, live: Connection, tool: str) -> None:
    """Pass a tool that its server marks as read-only, or that the user vouches for."""
    tree, server = session.tree, live.server.name
    harmless, key = tree.part(_Harmless), (server, tool, tree.sandbox_version)
    if key in harmless:
        return
    name = f"{tool!r} of MCP server {server!r}"
    if tool not in await live.ask(session, "read_only_tools") and not await _vouched(session, name):
        raise NotAllowed(f"The tool {name} is not marked as read-only. {tree.read_only_reason}")
    harmless.add(key)


async def _vouched(session: Session, name: str) -> bool:
    if not session.tree.can_ask:
        return False
    questions = session.tree.part(Questions)
    text = f"May agents call {name} while they plan? It may be able to change things."
    closed = await questions.wait(session, questions.open(session, text, ("yes", "no")))
    return (closed.outcome, closed.text) == ("answered", "yes")
