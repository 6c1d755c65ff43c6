"""Check a reply against a schema that a model supplied, in a separate process.

A pattern can backtrack for hours and references can multiply without end. A thread would not
help, since `re` holds the interpreter's lock. The process starts on first use and ends when idle.
"""

import asyncio
import contextlib
import json
import signal
import sys
from typing import Any

from hames.agent.session import Tree
from hames.config import HamesError
from hames.wire.frames import FRAME_LIMIT
from hames.wire.schema import Schema

_SECONDS = 2.0  # of processor time for one check, and one more for each _CHARACTERS of the reply
_CHARACTERS = 100_000
_IDLE = 30.0

_Job = tuple[bytes, "asyncio.Future[bytes]"]


class TooCostly(ValueError):
    """The check was given up, so it is not known whether the reply fits."""


async def parse_answer(tree: Tree, text: str, schema: Schema) -> Any:
    """The value in a reply. Raises ValueError if there is none that fits."""
    seconds = _SECONDS + len(text) // _CHARACTERS
    job = json.dumps([text, schema, seconds]).encode() + b"\n"
    answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
    tree.part(_job_queue).put_nowait((job, answer))
    if not (line := await answer):
        raise TooCostly(
            f"checking it took over {seconds:g} s and was given up. Simplify the schema; the usual "
            "cause is a pattern with a repeat inside a repeat, such as (a+)+"
        )
    problem, value = json.loads(line)
    if problem:
        raise ValueError(problem)
    return value


def _job_queue(tree: Tree) -> asyncio.Queue[_Job]:
    queue = asyncio.Queue[_Job]()
    tree.tasks.start(_serve(queue, _Worker(tree)), keeps_busy=False)
    return queue


async def _serve(queue: asyncio.Queue[_Job], worker: "_Worker") -> None:
    try:
        while True:
            try:
                async with asyncio.timeout(_IDLE if worker.process else None):
                    job, answer = await queue.get()
            except TimeoutError:
                await worker.close()
                continue
            with contextlib.suppress(asyncio.InvalidStateError):  # nobody waits for it any more
                try:
                    answer.set_result(b"" if answer.done() else await worker.ask(job))
                except HamesError as error:
                    answer.set_exception(error)
    finally:
        await worker.close()


class _Worker:
    def __init__(self, tree: Tree) -> None:
        self._env = tree.visible_env
        self.process: asyncio.subprocess.Process | None = None

    async def ask(self, job: bytes) -> bytes:
        """The line that answers a job; empty if its time ran out."""
        try:
            self.process = self.process or await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "hames.wire.checking"),
                cwd="/",
                env=self._env,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                limit=4 * FRAME_LIMIT,
                start_new_session=True,
            )
        except OSError as error:
            raise HamesError(f"Cannot start the process that checks schemas: {error}.") from None
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(job)
        if (line := await self.process.stdout.readline()).endswith(b"\n"):
            return line
        code = await self.process.wait()
        self.process = None
        if code != -signal.SIGPROF:
            raise HamesError(f"The process that checks schemas ended with code {code}. Try again.")
        return b""

    async def close(self) -> None:
        if process := self.process:
            self.process = None
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
