"""Start a stdio server, as a child of the fork server, which kills it when the host goes."""

import asyncio
import contextlib
import socket
from pathlib import Path

from hames.agent import Tree
from hames.config import project_root
from hames.guest.environment import project_environment
from hames.harness.mcp_servers import Config, Server
from hames.kernel import Capture
from hames.sandbox import Policy
from hames.wire.writes import Role


def sandbox_of(tree: Tree) -> tuple[Policy, dict[str, str]]:
    """Return the policy and environment of an untrusted server."""
    return tree.sandbox(tree.cwd, tree.folder.scratch("mcp"))


def root_of(tree: Tree, server: Server) -> Path:
    """The scripts of a project's trusted server are the user's, and not a worktree's copies."""
    is_vetted = server.trusted and server.origin == "project"
    return project_root(tree.project if is_vetted else tree.cwd)


def launch(
    tree: Tree, server: Server, config: Config, output: Capture, stack: contextlib.AsyncExitStack
) -> tuple[socket.socket, asyncio.Future[int]]:
    """Return the server's channel and its exit code. Closing `stack` kills it."""
    place = root_of(tree, server)
    own = {name: str(value) for name, value in config.env.items()}
    if server.trusted:
        # The user's own servers start away from the workspace: `python -m` and `npx` would
        # run what an agent has left there.
        if server.origin != "project":
            place = Path(tree.env.get("HOME") or "/")
        policy, env = Policy("off", Path("/")), tree.visible_env | own
        variables = []  # secrets must not show in the list of processes
    else:
        policy, env = sandbox_of(tree)
        env = project_environment(tree.cwd, env)
        # Variables such as LD_PRELOAD must not reach a sandbox's own wrapper, so `env` sets them.
        variables = [f"{name}={value}" for name, value in own.items()]
    argv = ["/bin/sh", "-c", 'cd "$0" && exec env "$@"', str(place / config.cwd), "--"]
    argv += [*variables, config.command, *map(str, config.args)]
    ours, theirs = socket.socketpair()
    with theirs:
        stack.enter_context(ours)
        role: Role = "user" if server.trusted else "agent"
        process = tree.launcher.launch(policy, argv, env, channel=theirs, role=role)
    process.output.begin(output)
    stack.callback(process.output.close)
    stack.callback(process.output.end)
    stack.push_async_callback(process.kill)
    return ours, process.exited
