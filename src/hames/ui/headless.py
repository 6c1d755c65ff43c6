"""`hames -p`: run a tree in this process until it is quiet, and print the answer."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable

import msgspec

from hames.agent import Tree
from hames.host import EXIT_CODES, Client, Embedded, Result, embed
from hames.journal import Delta, Event
from hames.ui.launch import Launch
from hames.ui.progress import Progress, listed
from hames.ui.terminal import complain, count, dollars, inert, print_json


def run(
    order: Launch,
    *,
    json: bool = False,
    quiet: bool = False,
    prepare: Callable[[Tree], None] | None = None,
) -> int:
    result = asyncio.run(_run(order, Progress(quiet=quiet or json), json, prepare))
    if json:
        print_json(result)
    else:
        _print(result, quiet)
    return EXIT_CODES[result.status]


async def _run(
    order: Launch, progress: Progress, json: bool, prepare: Callable[[Tree], None] | None
) -> Result:
    stopping = asyncio.Event()

    def on_signal() -> None:
        if stopping.is_set():
            os._exit(130)  # the fork server sees the host go, and ends what it started
        stopping.set()

    def listener(session: str, event: Event | Delta) -> None:
        progress(session, event)
        if json and not isinstance(event, Delta):
            try:
                print_json(msgspec.to_builtins(event) | {"session": session})
            except BrokenPipeError:
                stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
    async with await embed(order.home, os.environ, order.opening, listener) as client:
        assert isinstance(client.transport, Embedded)
        if prepare:
            prepare(client.transport.tree)
        try:
            if not stopping.is_set():
                await order.begin(client)
            await _until_quiet(client, stopping, progress)
        finally:
            progress.clear()
    # Closing checks the protected paths once more, so the result is read after it.
    return await client.wait(order.session)


async def _until_quiet(client: Client, stopping: asyncio.Event, progress: Progress) -> None:
    waits = [asyncio.create_task(client.wait()), asyncio.create_task(stopping.wait())]
    try:
        while not (await asyncio.wait(waits, timeout=1, return_when="FIRST_COMPLETED"))[0]:
            progress.draw()
        if stopping.is_set():
            await client.call("stop")
    finally:
        for task in waits:
            task.cancel()


def _print(result: Result, quiet: bool) -> None:
    if result.status == "done":
        print(inert(result.text) if sys.stdout.isatty() else result.text, flush=True)
    else:
        complain(f"{result.status.replace('_', ' ')}: {result.text}")
    if result.tampered:
        complain(f"Tampering with protected paths was undone: {listed(result.tampered)}")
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
