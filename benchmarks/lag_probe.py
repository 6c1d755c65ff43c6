"""The `hames` command, with a timer on its event loop that notes how late it fires.

Usage: lag_probe.py FILE [ARGUMENTS OF HAMES]. At exit, FILE gets [[time, lateness], ...] as JSON.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from hames.ui.cli import main

PERIOD = 0.005
samples = []
plain_run = asyncio.run


def tick(due):
    now = time.monotonic()
    samples.append((now, now - due))
    asyncio.get_running_loop().call_later(PERIOD, tick, now + PERIOD)


async def probed(work):
    tick(time.monotonic())
    return await work


if __name__ == "__main__":
    file = Path(sys.argv.pop(1))
    asyncio.run = lambda work, **options: plain_run(probed(work), **options)
    try:
        main()
    finally:
        file.write_text(json.dumps(samples))
