"""The command `./play`, by which an agent without the kernel reaches an environment.

It talks through two named pipes in the workspace. Unlike a port or a socket, they work with a
closed network and inside an agent's own sandbox, and no other trial can open them. The worker opens
them before the agent starts, so it never follows a path that the agent could have changed.
"""

import asyncio
import os
import re
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

from hames.agent.functions import served
from hames.config import UsageError
from hames.lab.environments.counted import CountedEnvironment
from hames.lab.environments.players import Agent
from hames.lab.tasks import Task
from hames.wire.text import encodable

_COMMAND, _FOLDER = "play", ".play"
_CALL_LIMIT = 1 << 22  # bytes; more than a command line can hold
_AGENT = Agent("", "the agent")  # another harness's sub-agents cannot be told apart
_Functions = Mapping[str, Callable[..., Awaitable[Any]]]


def check_command(task: Task) -> None:
    if taken := {_COMMAND, _FOLDER}.intersection(name.split("/")[0] for name in task.files):
        raise UsageError(
            f"Task {task.id} has a file named {min(taken)}, which variants without the kernel "
            "need for the game's command. Rename it."
        )


def instructions(game: CountedEnvironment) -> str:
    """Reword the game's instructions, which show calls as they are written in a cell."""

    def as_command(found: re.Match[str]) -> str:
        call = found[1] if '"' in found[1] else found[1].replace("'", '"')
        return f"`./{_COMMAND} {shlex.quote(call)}`"

    text = re.sub(
        r"`await ((?:observe|act)\([^`]*\))`", as_command, game.instructions("In a shell")
    )
    return (
        f"{text}\n`./{_COMMAND}` is in the working folder. It takes one call or several, with "
        "Python literals as arguments, and prints each result as a line of JSON. Your scripts may "
        "run it too."
    )


@asynccontextmanager
async def offered_in(workspace: Path, game: CountedEnvironment) -> AsyncIterator[None]:
    """Put the command into the workspace, and answer it until the block ends."""
    loop = asyncio.get_running_loop()
    folder = _install(workspace)
    functions = {name: served(name, f, ()) for name, f in game.functions(lambda: _AGENT).items()}
    with ExitStack() as stack:

        def both_ends(name: str) -> list[Any]:
            """The end that goes unused keeps the pipe open between one command and the next."""
            os.mkfifo(folder / name, 0o600)
            return [
                stack.enter_context(open(os.open(folder / name, flag | os.O_NONBLOCK), mode, 0))
                for flag, mode in ((os.O_RDONLY, "rb"), (os.O_WRONLY, "wb"))
            ]

        calls = asyncio.StreamReader(_CALL_LIMIT)
        protocol = asyncio.StreamReaderProtocol(calls)
        reading, _ = await loop.connect_read_pipe(lambda: protocol, both_ends("calls")[0])
        stack.callback(reading.close)
        flow = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        writing, _ = await loop.connect_write_pipe(lambda: flow, both_ends("results")[1])
        stack.callback(writing.abort)
        results = asyncio.StreamWriter(writing, flow, None, loop)
        serving = asyncio.create_task(_serve(calls, results, functions))
        try:
            yield
        finally:
            serving.cancel()
            await asyncio.wait([serving])


def _install(workspace: Path) -> Path:
    (folder := workspace / _FOLDER).mkdir()
    client = folder / "client.py"
    client.write_bytes(Path(__file__).with_name(client.name).read_bytes())
    words = shlex.join([sys.executable, "-IS", str(client)])
    (workspace / _COMMAND).write_bytes(os.fsencode(f'#!/bin/sh\nexec {words} "$@"\n'))
    (workspace / _COMMAND).chmod(0o755)
    return folder


async def _serve(
    calls: asyncio.StreamReader, results: asyncio.StreamWriter, functions: _Functions
) -> None:
    while not calls.at_eof():
        try:
            tag, _, call = (await calls.readline()).partition(b" ")
        except ValueError:  # a line over the limit, which is dropped
            continue
        if call:
            results.write(b"\n%s %s\n" % (tag, await _answer(call, functions)))
            await results.drain()


async def _answer(call: bytes, functions: _Functions) -> bytes:
    verb = _COMMAND
    try:
        verb, args, kwargs = msgspec.json.decode(call, type=tuple[str, list[Any], dict[str, Any]])
        return b"ok " + msgspec.json.encode(await functions[verb](*args, **kwargs))
    except Exception as error:  # as a cell would be told
        text = encodable(f"{verb} raised {type(error).__name__}: {error}")
        return b"error " + msgspec.json.encode(text)
