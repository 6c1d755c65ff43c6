"""Ways to wait that asyncio lacks."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


async def wait_until_set(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait for `event`. Return False if the time ran out first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await event.wait()
    return False


def is_interruption(error: BaseException) -> bool:
    """Whether this task is being cancelled, as opposed to having awaited a cancelled one."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


async def settled(value: Any) -> Any:
    """The result of a function that may be plain or async."""
    return await value if inspect.isawaitable(value) else value


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread. If cancelled, wait for it, so that nothing after it overlaps it."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


async def in_daemon_thread(function: Callable[..., Any], *args: Any) -> Any:
    """Unlike `asyncio.to_thread`, a call that hangs holds up neither other work nor the exit."""
    loop = asyncio.get_running_loop()
    outcome = asyncio.Queue[tuple[Any, BaseException | None]]()

    def run() -> None:
        result, failure = None, None
        try:
            result = function(*args)
        except BaseException as error:
            failure = error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(outcome.put_nowait, (result, failure))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    result, failure = await outcome.get()
    if failure:
        raise failure
    return result
