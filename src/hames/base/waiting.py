"""Wait with a time limit that is not an error."""

import asyncio
import contextlib


async def wait_until_set(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait for `event`. Return False if the time ran out first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await event.wait()
    return False
