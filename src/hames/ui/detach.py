"""`hames --detach`: hand the work to a background host, and print the session's id."""

import asyncio
import os

from hames.host import connect
from hames.ui.launch import Launch
from hames.ui.progress import Progress
from hames.ui.terminal import print_json


def detach(order: Launch, *, json: bool = False) -> int:
    session = asyncio.run(_start(order))
    if json:
        print_json({"type": "detached", "session": session})
    else:
        print(session)
    order.warn_of_namesake(session)
    return 0


async def _start(order: Launch) -> str:
    async with await connect(order.home, os.environ, order.opening, Progress(quiet=True)) as client:
        await order.begin(client)
        return order.session or client.root
