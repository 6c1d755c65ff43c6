"""A tree's MCP servers: started on first use, shared by its agents, ended with it.

A stdio server is a child of the fork server, which kills it when the host goes, however that is.
"""

import asyncio
import contextlib
import importlib
import socket
from pathlib import Path
from typing import Any

from hames.agent import Session, Tree
from hames.config import HamesError, Redactor, UsageError, project_root, split_environment
from hames.config.redaction import REDACTED
from hames.features.contracts import ToolServers
from hames.guest.environment import project_environment
from hames.harness import mcp_servers
from hames.harness.mcp_servers import Config, Server
from hames.kernel import Capture
from hames.sandbox import Policy, available
from hames.wire.text import did_you_mean, one_line
from hames.wire.writes import Role


class _Connection:
    """A server's connection. One task holds it, as the SDK's scopes cannot change tasks."""

    def __init__(self, tree: Tree, server: Server) -> None:
        self.tree = tree
        self.server = server
        self.sandbox = _sandbox_of(tree)
        self.client: Any = None
        self.opened = asyncio.Event()
        self.own_keys = Redactor()  # what the server was given, and cells were not
        self.output = Capture(1500, tree.redactor)
        self.failure = "it was closed"
        self.task = tree.tasks.start(self._hold(), keeps_busy=False, report=False)
        self.task.add_done_callback(lambda _: self.opened.set())

    async def ask(self, operation: str, *args: Any) -> Any:
        limit, name = self.tree.settings.mcp_timeout, self.server.name
        await self.opened.wait()
        if not self.task.done():
            work = self.tree.tasks.start(
                getattr(self.sdk, operation)(self.client, *args), report=False
            )
            try:
                await asyncio.wait([work, self.task], timeout=limit, return_when="FIRST_COMPLETED")
            finally:
                work.cancel()
            if work.done() and not (error := work.exception()):
                return work.result()
            if work.done() and not isinstance(error, HamesError):  # it may be dying: wait for why
                await asyncio.wait([self.task], timeout=0.3)
            if not self.task.done():
                late = f"no answer within mcp_timeout, {limit:g} s. The outcome is unknown"
                why = _cause(error) if work.done() and error else late
                raise HamesError(self.tree.redactor.text(f"MCP server {name!r}: {why}"))
        parts = [f"MCP server {name!r} is down: {self.failure}.", self.output.text().strip()]
        if not self.server.trusted:
            parts.append("It runs sandboxed and without secrets until the user runs `hames trust`.")
        parts.append("The next call starts it again.")
        raise HamesError(self.tree.redactor.text("\n".join(filter(None, parts))))

    async def _hold(self) -> None:
        tree, limit = self.tree, self.tree.settings.mcp_timeout
        try:
            config = self._config()
            async with contextlib.AsyncExitStack() as stack:
                ours = None
                ended = asyncio.get_running_loop().create_future()
                if config.type == "stdio":
                    ours, ended = await self._launch(config, stack)
                module = "hames.harness.mcp_transport"
                self.sdk = await asyncio.to_thread(importlib.import_module, module)
                async with asyncio.timeout(limit) as starting:
                    async with self.sdk.client(config, ours, limit) as self.client:
                        starting.reschedule(None)
                        self.opened.set()
                        self.failure = f"it exited with code {await asyncio.shield(ended)}"
        except TimeoutError:
            self.failure = f"it did not start within mcp_timeout, {limit:g} s"
        except Exception as error:
            self.failure = tree.redactor.text(_cause(error).rstrip("."))

    def _config(self) -> Config:
        tree = self.tree
        env = tree.env if self.server.trusted else tree.visible_env
        root = str(project_root(tree.cwd))
        config = self.server.expanded(env | {"workspaceFolder": root, "PWD": root})
        if self.server.trusted:  # a repository must not choose what is blanked out of the journal
            values = {name.replace("-", "_"): str(v) for name, v in config.env.items()}
            values |= {name.replace("-", "_"): value for name, value in config.headers.items()}
            tokens = [v.split()[-1] for n, v in values.items() if "auth" in n.lower() and v.strip()]
            for redactor in (tree.redactor, self.own_keys):
                redactor.add([*split_environment(values, tree.settings)[1], *tokens])
        return config

    async def _launch(
        self, config: Config, stack: contextlib.AsyncExitStack
    ) -> tuple[socket.socket, asyncio.Future[int]]:
        tree = self.tree
        root = project_root(tree.cwd)
        if not self.server.trusted:
            scratch = tree.folder.scratch("mcp")
            policy, env = tree.sandbox(tree.cwd, scratch)
            env = project_environment(tree.cwd, env)
            place = root
        else:
            # The user's own servers start away from the workspace: `python -m` and `npx` would
            # run what an agent has left there.
            place = root if self.server.origin == "project" else Path(tree.env.get("HOME") or "/")
            policy = Policy("off", Path("/"))
            env = tree.visible_env
        # Variables such as LD_PRELOAD must not reach a sandbox's own wrapper, so `env` sets them.
        argv = ["/bin/sh", "-c", 'cd "$0" && exec env "$@"', str(place / config.cwd)]
        own = {name: str(value) for name, value in config.env.items()}
        if self.server.trusted:  # and secrets must not show in the list of processes
            env = env | own  # a copy: `env` is the tree's
            own = {}
        argv += ["--", *(f"{name}={value}" for name, value in own.items())]
        argv += [config.command, *map(str, config.args)]
        ours, theirs = socket.socketpair()
        with theirs:
            stack.enter_context(ours)
            role: Role = "user" if self.server.trusted else "agent"
            process = tree.launcher.launch(policy, argv, env, channel=theirs, role=role)
        process.output.begin(self.output)
        stack.callback(process.output.close)
        stack.callback(process.output.end)
        stack.push_async_callback(process.kill)
        return ours, process.exited


class Servers(ToolServers):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self.added: dict[str, Server] = {}  # by a client, for this tree alone
        self._connections: dict[str, _Connection] = {}

    def names(self) -> list[str]:
        return list(self.known())

    def known(self) -> dict[str, Server]:
        servers, problems = mcp_servers.configured(self.tree.home, self.tree.cwd)
        for problem in problems:
            self.tree.root.notice(f"Skipping MCP servers. {problem}", "warning", once=True)
        return servers | self.added

    async def ask(self, session: Session, name: str, operation: str, *args: Any) -> Any:
        servers = self.known()
        if not (server := servers.get(name)):
            raise UsageError(
                f"There is no MCP server {name!r}.{did_you_mean(name, list(servers))} There are: "
                f"{', '.join(servers) or 'none'}. The user adds one with `hames mcp add`."
            )
        if not server.trusted:
            _require_confinement(session, server)
        async with self.tree.hooks.working(session, "trusted_tool" if server.trusted else "tool"):
            live = self._connection(server)
            result = await live.ask(operation, *args)
        if (shown := live.own_keys.value(result)) != result:
            session.tell(
                f"A result of MCP server {name!r} held that server's own key. Cells get {REDACTED} "
                "in its place, so do not write that result back.",
                "passive",
            )
        return shown

    def _connection(self, server: Server) -> _Connection:
        live = self._connections.get(server.name)
        stale = live and not server.trusted and live.sandbox != _sandbox_of(self.tree)
        if not live or live.task.done() or live.server != server or stale:
            if live:
                live.task.cancel()
            live = self._connections[server.name] = _Connection(self.tree, server)
        return live


def _require_confinement(session: Session, server: Server) -> None:
    if server.config.type != "stdio":
        why = "is not contacted"
    elif session.settings.sandbox == "off" or not available(session.settings):
        why = "may run only in a sandbox, and there is none"
    elif session.read_only:
        why = "could write files for you, and you are read-only"
    else:
        return
    raise UsageError(
        f"MCP server {server.name!r} comes from the project's .mcp.json, which the user has not "
        f"trusted, so it {why}. The user can read the file and run `hames trust`."
    )


def _sandbox_of(tree: Tree) -> Policy:
    return tree.sandbox(tree.cwd, tree.folder.scratch("mcp"))[0]


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, HamesError) else one_line(str(error), 500) or repr(error)
