"""A tree's MCP servers: started on first use, shared by its agents, ended with it."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from hames.agent import Session, Tree
from hames.config import UsageError
from hames.config.redaction import REDACTED
from hames.features.contracts import ToolServers
from hames.features.mcp.failures import SessionLost
from hames.harness import mcp_servers
from hames.harness.mcp_servers import Server
from hames.sandbox import available
from hames.wire.text import clip, did_you_mean

if TYPE_CHECKING:
    from hames.features.mcp.connection import Connection

_INSTRUCTIONS_LIMIT = 4000


class SeenInstructions(dict[str, str]):
    """The instructions that are in a session's context, by the server's name."""

    def __init__(self, session: Session) -> None:
        super().__init__()


class Servers(ToolServers):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self.added: dict[str, Server] = {}  # by a client, for this tree alone
        self._connections: dict[str, Connection] = {}

    def names(self) -> list[str]:
        return list(self.known())

    def known(self) -> dict[str, Server]:
        servers, problems = mcp_servers.configured(self.tree.home, self.tree.project)
        for problem in problems:
            self.tree.root.notice(f"Skipping MCP servers. {problem}", "warning", once=True)
        return servers | self.added

    async def ask(self, session: Session, name: str, operation: str, *args: Any) -> dict[str, Any]:
        """Return the answer, and notes for the model.

        The answer goes as JSON, because a frame cannot carry every number that JSON can.
        """
        from hames.features.mcp.read_only import require_harmless

        server = self._allowed(session, name)
        if self.tree.read_only_reason and server.trusted and operation == "call_tool":
            await require_harmless(session, self._connection(server), args[0])
        notes = []
        async with self.tree.hooks.working(session, "trusted_tool" if server.trusted else "tool"):
            live = self._connection(server)
            try:
                answer = await live.ask(session, operation, *args)
            except SessionLost:
                live = self._connection(server)
                answer = await live.ask(session, operation, *args)
                notes.append(
                    f"MCP server {name!r} had lost its session, as after a restart, so this call "
                    "ran in a new one. What the server kept for the old one is gone."
                )
        seen = session.part(SeenInstructions)
        if live.instructions and seen.get(name) != live.instructions:
            seen[name] = live.instructions
            if operation != "instructions":
                whole = f"(await mcp.instructions({name!r}))"
                text = clip(live.own_keys.text(live.instructions), _INSTRUCTIONS_LIMIT, whole=whole)
                notes.append(f"MCP server {name!r} says this about its use: {text}")
        if (shown := live.own_keys.value(answer)) != answer:
            session.tell(
                f"A result of MCP server {name!r} held that server's own key. Cells get {REDACTED} "
                "in its place, so do not write that result back.",
                "passive",
            )
        return {"json": json.dumps(shown, ensure_ascii=False), "notes": notes}

    def _allowed(self, session: Session, name: str) -> Server:
        servers = self.known()
        if not (server := servers.get(name)):
            raise UsageError(
                f"There is no MCP server {name!r}.{did_you_mean(name, list(servers))} There are: "
                f"{', '.join(servers) or 'none'}. The user adds one with `hames mcp add`."
            )
        if not server.trusted:
            _require_confinement(session, server)
        return server

    def _connection(self, server: Server) -> Connection:
        from hames.features.mcp.connection import Connection
        from hames.features.mcp.launch import sandbox_of

        if (live := self._connections.get(server.name)) and live.usable:
            same_sandbox = server.trusted or live.sandbox == sandbox_of(self.tree)[0]
            if live.server == server and same_sandbox:
                return live
            live.close()
        live = self._connections[server.name] = Connection(self.tree, server)
        return live


def _require_confinement(session: Session, server: Server) -> None:
    if server.config.type != "stdio":
        why = "is not contacted"
    elif session.settings.sandbox == "off" or not available(session.settings):
        why = "may run only in a sandbox, and there is none"
    elif session.always_read_only:
        why = "could write files for you, and you are read-only"
    else:
        return
    raise UsageError(
        f"MCP server {server.name!r} comes from the project's .mcp.json, which the user has not "
        f"trusted, so it {why}. The user can read the file and run `hames trust`."
    )
