"""Connect to a tree in another process: join its host, start one, or make a short visit."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping

import msgspec

from hames.agent import Listener, Opening
from hames.config import Home, UsageError
from hames.host.background import update_wake_record
from hames.host.client import Client, open_host
from hames.host.remote import Remote
from hames.journal import Busy, new_id


async def connect(
    home: Home, env: Mapping[str, str], opening: Opening, listener: Listener | None = None
) -> Client:
    """Join the tree's live host, or start a background one with this environment."""
    root = opening.resume or opening.id or new_id()
    cwd = opening.cwd or (None if opening.resume or opening.fork else ".")
    cwd = cwd and os.path.realpath(os.path.expanduser(cwd))
    opening = msgspec.structs.replace(opening, cwd=cwd, id=None if opening.resume else root)
    remote = Remote(home, root, env, listener)
    started = await remote.open(opening)
    client = Client(remote)
    try:
        if not started:
            await _apply(client, opening)
    except BaseException:
        await client.close()
        raise
    return client


async def join(
    home: Home,
    root: str,
    listener: Listener | None = None,
    cursors: Mapping[str, int] | None = None,
) -> Client | None:
    """The tree's host, if it has one. With `cursors`, `listener` first hears what came since."""
    remote = Remote(home, root, None, listener, cursors)
    await remote.open(None)
    return Client(remote) if remote.connected else None


@contextlib.asynccontextmanager
async def visit(
    home: Home, env: Mapping[str, str], root: str, listener: Listener | None = None
) -> AsyncIterator[Client]:
    """Yield a client that starts no work: of the live host, or of one here with no model.

    `listener` hears only a host that is opened here.
    """
    while not (client := await join(home, root)):
        try:
            quiet = Opening(resume=root, needs_model=False, warm=False)
            host = await open_host(home, env, quiet, listener)
        except Busy:
            await asyncio.sleep(0.05)
            continue
        async with Client(host) as own:
            yield own
            update_wake_record(host.tree)
        return
    async with client:
        yield client


async def _apply(client: Client, opening: Opening) -> None:
    if opening.cwd:
        status = await client.status()
        if opening.cwd not in (cwd := status.cwd, status.project):
            raise UsageError(
                f"Session {client.root} is open in {cwd}, and cannot move while it is. Leave out "
                "--cwd, or work on a copy with --fork."
            )
    if "worktree" in opening.modes and not (await client.status()).worktree:
        raise UsageError(
            f"Session {client.root} cannot move to a worktree. Go on in a copy: "
            f"hames --fork {client.root} --worktree"
        )
    if opening.settings:
        await client.call("configure", settings=opening.settings)
    if "plan" in opening.modes:
        await client.call("plan")
    if opening.name:
        await client.call("rename", name=opening.name)
