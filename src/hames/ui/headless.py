"""`hames -p`: run a tree in this process until it is quiet, and print the answer.

A tree that lives in the background stays there: the run is then a client of its host.
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable

from hames.agent import Listener, Tree, schedules
from hames.host import EXIT_CODES, Client, Result
from hames.host.cards import card_of
from hames.host.client import open_host
from hames.host.server import Server
from hames.journal import Busy, Delta, Event
from hames.journal.catalog import ticket_of
from hames.ui.launch import Launch
from hames.ui.progress import Progress, listed, print_event
from hames.ui.terminal import complain, count, inert, on_stop_signals, print_json
from hames.wire.text import dollars


def run(
    order: Launch,
    *,
    json: bool = False,
    quiet: bool = False,
    prepare: Callable[[Tree], None] | None = None,
) -> int:
    result = asyncio.run(_run(order, Progress(quiet=quiet or json), json, prepare))
    if not (quiet or json):
        order.warn_of_namesake(result.session)
    return report(result, json=json, quiet=quiet)


def report(result: Result, *, json: bool, quiet: bool) -> int:
    """Print how a run ended, and return the exit status."""
    if json:
        print_json(result)
    else:
        _print(result, quiet)
    return EXIT_CODES[result.status]


async def _run(
    order: Launch, progress: Progress, json: bool, prepare: Callable[[Tree], None] | None
) -> Result:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        if stopping.is_set():
            os._exit(130)  # the fork server sees the host go, and ends what it started
        stopping.set()

    def listener(session: str, event: Event | Delta) -> None:
        loop.call_soon(progress, session, event)  # once the cell or the request has gone out
        if json:
            try:
                print_event(session, event)
            except OSError:  # nobody can read it
                stopping.set()

    on_stop_signals(on_signal)
    try:
        if not _in_background(order):
            try:
                return await _run_here(order, listener, stopping, progress, prepare)
            except Busy:
                await asyncio.sleep(1.5)  # a background host may be opening it just now
                if not _in_background(order):
                    raise
        from hames.host import connect

        async with await connect(order.home, os.environ, order.opening, listener) as client:
            if not stopping.is_set():
                await order.begin(client)
            await _until_quiet(client, stopping, progress)
            return await client.wait(order.session)
    finally:
        await asyncio.sleep(0)  # the last events' turn
        progress.clear()


def _in_background(order: Launch) -> bool:
    if not (root := order.opening.resume):
        return False
    card, ticket = card_of(order.home, root), ticket_of(order.home, root)
    return card.kind == "background" if card else bool(ticket and ticket.valid)


async def _run_here(
    order: Launch,
    listener: Listener,
    stopping: asyncio.Event,
    progress: Progress,
    prepare: Callable[[Tree], None] | None,
) -> Result:
    host = await open_host(order.home, os.environ, order.opening, listener)
    client, server = Client(host), Server(host, "headless")
    try:
        with contextlib.suppress(OSError):  # the run can do without visitors
            await server.open()
        if prepare:
            prepare(host.tree)
        if not stopping.is_set():
            await order.begin(client)
        await _until_quiet(client, stopping, progress)
        await server.dismiss("The headless run has ended.")
        if not host.tree.quiet.is_set():  # a last message was acknowledged
            await _until_quiet(client, stopping, progress)
        if order.opening.resume:  # it may have finished what a shutdown had left
            from hames.host.background import settle

            settle(host.tree)
        if schedules.next_wake(host.tree):
            progress.line(
                "A headless run does not wait for heartbeats or schedules. To keep them going: "
                f"hames revive {client.root}",
                dim=False,
            )
    finally:
        await server.close()
    # Closing checks the protected paths once more, so the result is read after it.
    return await client.wait(order.session)


async def _until_quiet(client: Client, stopping: asyncio.Event, progress: Progress) -> None:
    waits = [asyncio.create_task(client.wait()), asyncio.create_task(stopping.wait())]
    try:
        await progress.until_any(waits)
        if stopping.is_set():
            await client.call("stop")
    finally:
        for task in waits:
            task.cancel()
        await asyncio.gather(*waits, return_exceptions=True)


def _print(result: Result, quiet: bool) -> None:
    if result.status == "done":
        print(inert(result.text) if sys.stdout.isatty() else result.text, flush=True)
    else:
        complain(f"{result.status.replace('_', ' ')}: {result.text}")
    if result.tampered:
        complain(f"Tampering with protected files was stopped: {listed(result.tampered)}")
    if result.flagged and result.gates_passed:
        complain(f"The gates passed, but review these flagged changes: {listed(result.flagged)}")
    if result.status != "done":
        complain(f'To go on: hames -r {result.session} -p "PROMPT"')
    elif not quiet:
        usage = result.usage
        cost = "" if usage.cost is None else f", {dollars(usage.cost)}"
        complain(
            f"Session {result.session}: {result.turns} turns, {count(usage.tokens)} tokens{cost}"
        )
