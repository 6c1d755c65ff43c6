"""Calls that models make by habit, and that would hang or fail in a cell."""

import asyncio
from collections.abc import Awaitable
from typing import Any, NoReturn


def no_input(*_: object, **__: object) -> NoReturn:
    raise EOFError("Nobody can type into a cell. To ask the user, end your turn with the question.")


def allow_nested_run() -> None:
    """Let asyncio.run(...), which models write by habit, work inside the cell's running loop."""
    plain = asyncio.run

    def run(main: Awaitable[Any], **options: Any) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        running: list[asyncio.Task[Any]] = []

        async def tracked() -> Any:
            running.extend(filter(None, [asyncio.current_task()]))
            return await main

        if asyncio._get_running_loop() is None:
            return plain(tracked(), **options)
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(lambda: plain(tracked(), **options)).result()
        finally:
            pool.shutdown(wait=False)
            for task in running:
                if not task.done():
                    task.get_loop().call_soon_threadsafe(task.cancel)

    asyncio.run = run
