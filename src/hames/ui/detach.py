"""`hames --detach`: hand the work to a background host, and print the session's id."""

import asyncio
import os

from hames.host import connect
from hames.ui.launch import Launch
from hames.ui.progress import Progress
from hames.ui.terminal import print_json


def detach(launch: Launch, *, json: bool = False) -> int:
    session = asyncio.run(_start(launch))
    if json:
        print_json({"type": "detached", "session": session})
    else:
        print(session)
    launch.warn_if_name_taken(session)
    return 0


async def _start(launch: Launch) -> str:
    async with await connect(
        launch.home, os.environ, launch.opening, Progress(quiet=True)
    ) as client:
        await launch.begin(client)
        return launch.session or client.root
