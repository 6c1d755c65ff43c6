"""`hames --detach`: hand the work to a background host, and print the session's id."""

import asyncio
import os

from hames.host import connect
from hames.journal import catalog
from hames.ui.launch import Launch
from hames.ui.progress import Progress
from hames.ui.terminal import complain, print_json


def detach(order: Launch, *, json: bool = False) -> int:
    session = asyncio.run(_start(order))
    if json:
        print_json({"type": "detached", "session": session})
    else:
        print(session)
    if (name := order.opening.name) and (others := catalog.namesakes(order.home, name, session)):
        complain(f"Session {others[0]} is named {name!r} too. Use ids, or `hames rename` one.")
    return 0


async def _start(order: Launch) -> str:
    async with await connect(order.home, os.environ, order.opening, Progress(quiet=True)) as client:
        await order.begin(client)
        return order.session or client.root
