"""Workers as processes on this machine. Each ends, and cleans up, when its socket closes."""

import asyncio
import contextlib
import gc
import itertools
import os
import socket
import subprocess
from collections.abc import AsyncIterator, Mapping
from typing import Any

import msgspec

from hames.base.imports import loading
from hames.config import Home, log
from hames.kernel.starting import python_command
from hames.lab.trials.spec import Finished, OnSpend, TrialSpec
from hames.models import Usage

# Each frame has a trial's number. Down goes its spec, or None to cancel it; up comes its spend or
# its result.
_Down = tuple[int, TrialSpec | None]
_Up = tuple[int, tuple[Usage, bool] | None, Finished | None]
_GRACE = 20.0


class LocalPool:
    def __init__(self, home: Home, env: Mapping[str, str], size: int) -> None:
        self._env = dict(env) | ({"HAMES_HOME": str(home.data)} if env.get("HAMES_HOME") else {})
        self._size = size
        self._processes: list[_Process] = []
        self._numbers = itertools.count()

    async def run(self, spec: TrialSpec, on_spend: OnSpend) -> Finished:
        alive = [each for each in self._processes if not each.reading.done()]
        idlest = min(alive, key=lambda each: len(each.waiting), default=None)
        if idlest is None or (idlest.waiting and len(alive) < self._size):
            self._processes.append(idlest := _Process(self._env))
        finished = await idlest.run(next(self._numbers), spec, on_spend)
        return finished or spec.failed("machine", "The worker process died.")

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._processes))


class _Process:
    def __init__(self, env: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                python_command(__name__),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env=env,
                start_new_session=True,  # it must outlive a kill of our group, to clean up
            )
        self.waiting: dict[int, tuple[OnSpend, asyncio.Future[Finished | None]]] = {}
        self._streams = asyncio.ensure_future(asyncio.open_connection(sock=ours))
        self.reading = asyncio.create_task(self._read())

    async def run(self, number: int, spec: TrialSpec, on_spend: OnSpend) -> Finished | None:
        ending: asyncio.Future[Finished | None] = asyncio.get_running_loop().create_future()
        self.waiting[number] = on_spend, ending
        _, writer = await asyncio.shield(self._streams)
        _send(writer, (number, spec))
        try:
            return await asyncio.shield(ending)
        except asyncio.CancelledError:
            _send(writer, (number, None))  # it stays in `waiting`: a last call may yet be charged
            raise

    async def close(self) -> None:
        _, writer = await self._streams
        with contextlib.suppress(OSError):
            writer.write_eof()
        await asyncio.wait([self.reading], timeout=_GRACE)
        self._process.kill()
        writer.close()
        await asyncio.to_thread(self._process.wait)

    async def _read(self) -> None:
        reader, _ = await self._streams
        try:
            async for number, spent, finished in _frames(reader, _Up):
                if finished:
                    self.waiting.pop(number)[1].set_result(finished)
                else:
                    self.waiting[number][0](*spent)
        finally:
            for _, ending in self.waiting.values():
                ending.set_result(None)


def main() -> None:
    log.start(os.environ)
    asyncio.run(_serve())
    os._exit(0)


async def _serve() -> None:
    with loading():
        from hames.lab.trials.worker import Worker
    gc.set_threshold(20_000)  # each trial makes many objects, and frees most of them at once

    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    worker = Worker(os.environ)
    running: dict[int, asyncio.Task[None]] = {}

    async def run(number: int, spec: TrialSpec) -> None:
        try:
            finished = await worker.run(spec, lambda *spent: _send(writer, (number, spent, None)))
        except Exception as error:
            finished = spec.failed("machine", f"{type(error).__name__}: {error}")
        finally:
            del running[number]
        _send(writer, (number, None, finished))

    async for number, spec in _frames(reader, _Down):
        if spec:
            running[number] = asyncio.create_task(run(number, spec))
        elif number in running:
            running[number].cancel()
    for task in running.values():
        if not task.cancelling():
            task.cancel()
    await asyncio.gather(*running.values(), return_exceptions=True)
    await worker.close()


def _send(writer: asyncio.StreamWriter, frame: _Down | _Up) -> None:
    if not writer.is_closing():
        body = msgspec.msgpack.encode(frame)
        writer.write(len(body).to_bytes(8) + body)


async def _frames(reader: asyncio.StreamReader, kind: Any) -> AsyncIterator[Any]:
    decode = msgspec.msgpack.Decoder(kind).decode
    while True:
        try:
            body = await reader.readexactly(int.from_bytes(await reader.readexactly(8)))
        except (asyncio.IncompleteReadError, OSError):
            return
        yield decode(body)
