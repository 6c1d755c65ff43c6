"""End an embedded tree's work, for front ends that share their event loop with it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from hames.host.client import Client
from hames.host.result import AT_WORK

T = TypeVar("T")


async def interrupt_all(client: Client) -> None:
    """End every agent's turn. Unlike `stop`, this keeps kernels and what runs in them."""
    while True:  # one may have started a child in the meantime
        everyone = await client.statuses()
        if not (busy := [each.id for each in everyone if each.status in AT_WORK]):
            return
        calls = (client.call("interrupt", id) for id in busy)
        await asyncio.gather(*calls, return_exceptions=True)  # or deleted one


async def run_to_completion(work: Coroutine[Any, Any, T]) -> T:
    """Run clean-up to its end. A cancellation that came meanwhile is raised afterwards."""
    task = asyncio.create_task(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    value = task.result()
    if cancelled:
        raise cancelled
    return value
