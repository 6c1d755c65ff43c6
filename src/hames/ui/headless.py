"""`hames -p`: run a tree in this process until it is idle, and print the answer.

If the tree already has a background host, the run is a client of that host.
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable

from hames.agent import Listener, Tree
from hames.features.schedules.ticks import next_wake
from hames.host import EXIT_CODES, Client, Result
from hames.host.client import open_host
from hames.host.discovery import belongs_in_background, registration_of
from hames.host.result import ChangedFiles
from hames.host.server import Server
from hames.journal import Busy, Delta, Event
from hames.journal.catalog import mark_seen
from hames.kernel.starting import end_unused_server
from hames.ui.launch import Launch
from hames.ui.progress import Progress, listed, print_event
from hames.ui.returning import with_value
from hames.ui.terminal import count, escape_controls, on_stop_signals, print_json, warn
from hames.wire.text import dollars


def run(
    launch: Launch,
    *,
    json: bool = False,
    quiet: bool = False,
    prepare: Callable[[Tree], None] | None = None,
) -> int:
    _keep_standard_output()
    changed = ChangedFiles()
    progress = Progress(quiet=quiet or json, waits=True)
    result = asyncio.run(_run(launch, progress, changed, json, prepare))
    root = launch.opening.resume or result.session
    result = with_value(changed.added_to(result), launch.returns, launch.home, root)
    mark_seen(launch.home, root)
    if not (quiet or json):
        launch.warn_if_name_taken(result.session)
    return report(result, json=json, quiet=quiet)


def _keep_standard_output() -> None:
    """Send to standard error what an extension's subprocess prints, since this may carry JSON."""
    ours = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    sys.stdout.flush()
    sys.stdout = ours
    os.dup2(2, 1)


def report(result: Result, *, json: bool, quiet: bool) -> int:
    """Print how a run ended, and return the exit status."""
    if json:
        print_json(result)
    else:
        _print(result, quiet)
    return EXIT_CODES[result.status]


async def warn_if_asking(client: Client, session: str) -> None:
    if (await client.status(session)).questions:
        warn(f"The session waits for an answer first. See `hames answer {session}`.")


async def _run(
    launch: Launch,
    progress: Progress,
    changed: ChangedFiles,
    json: bool,
    prepare: Callable[[Tree], None] | None,
) -> Result:
    stopping = asyncio.Event()

    def on_signal() -> None:
        if stopping.is_set():
            os._exit(130)  # the fork server notices, and kills the kernels
        stopping.set()

    def listener(session: str, event: Event | Delta) -> None:
        progress.soon(session, event)
        changed(session, event)
        if json:
            try:
                print_event(session, event)
            except OSError:  # the output was closed
                stopping.set()

    on_stop_signals(on_signal)
    try:
        if not _in_background(launch):
            try:
                return await _run_here(launch, listener, stopping, progress, prepare)
            except Busy:
                await asyncio.sleep(1.5)  # a background host may be opening it just now
                if not _in_background(launch):
                    raise
        from hames.host import connect

        end_unused_server()
        async with await connect(launch.home, os.environ, launch.opening, listener) as client:
            if not stopping.is_set():
                await launch.begin(client)
                await warn_if_asking(client, launch.session or client.root)
            await _until_quiet(client, stopping, progress)
            return await client.wait(launch.session)
    finally:
        progress.catch_up()
        progress.clear()


def _in_background(launch: Launch) -> bool:
    if not (root := launch.opening.resume):
        return False
    if registration := registration_of(launch.home, root):
        return registration.kind == "background"
    return belongs_in_background(launch.home, root)


async def _run_here(
    launch: Launch,
    listener: Listener,
    stopping: asyncio.Event,
    progress: Progress,
    prepare: Callable[[Tree], None] | None,
) -> Result:
    host = await open_host(launch.home, os.environ, launch.opening, listener)
    client = Client(host)
    server = Server(host, "headless")
    try:
        with contextlib.suppress(OSError):  # the run works without a socket for clients
            await server.open()
        if prepare:
            prepare(host.tree)
        if not stopping.is_set():
            await launch.begin(client)
        await _until_quiet(client, stopping, progress)
        await server.disconnect_all("The headless run has ended.")
        if not host.tree.tasks.quiet.is_set():  # a message arrived at the last moment
            await _until_quiet(client, stopping, progress)
        if launch.opening.resume:  # it may have finished work left by a shutdown
            from hames.host.background import update_wake_record

            update_wake_record(host.tree)
        if next_wake(host.tree):
            progress.catch_up()
            progress.line(
                "A headless run does not wait for heartbeats or schedules. To keep them going: "
                f"hames revive {client.root}",
                dim=False,
            )
    finally:
        await server.close()
    # Closing checks the protected paths once more, so the result is read after it.
    return await client.wait(launch.session)


async def _until_quiet(client: Client, stopping: asyncio.Event, progress: Progress) -> None:
    await progress.until_any(client.wait(), stopping.wait())
    if stopping.is_set():
        await client.call("stop")


def _print(result: Result, quiet: bool) -> None:
    if result.status == "done":
        print(escape_controls(result.text) if sys.stdout.isatty() else result.text, flush=True)
    else:
        warn(f"{result.status.replace('_', ' ')}: {result.text}")
    if result.tampered:
        warn(f"Tampering with protected files was stopped: {listed(result.tampered)}")
    if result.flagged and result.gates_passed:
        warn(f"The gates passed, but review these flagged changes: {listed(result.flagged)}")
    if result.plan == "proposed":
        warn(f"This is only the plan. To accept it: hames -r {result.session} -p --accept-plan")
    elif result.worktree and not quiet:
        warn(f"Its work is in a worktree. To bring it back: hames merge {result.session}")
    if result.status != "done":
        how = "  # with a higher limit" * (result.status == "limit" and result.failure != "loop")
        warn(f'To continue: hames -r {result.session} -p "PROMPT"{how}')
    elif not quiet:
        usage = result.usage
        cost = "" if usage.cost is None else f", {dollars(usage.cost)}"
        warn(f"Session {result.session}: {result.turns} turns, {count(usage.tokens)} tokens{cost}")
