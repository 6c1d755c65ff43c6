"""`hames command`: what the terminal UI runs as /NAME TEXT, for any session."""

import asyncio
import os

from hames.agent import Opening
from hames.config import Home
from hames.host import connect
from hames.journal import catalog
from hames.ui.progress import Progress
from hames.ui.terminal import Parser, print_json, print_text
from hames.wire.text import encodable


def command(argv: list[str]) -> int:
    parser = Parser(
        prog="hames command",
        description="Run a session's command, such as goal, heartbeat or an extension's. Without "
        "a name, list them.",
    )
    parser.add_argument("session")
    parser.add_argument("name", nargs="?")
    parser.add_argument("words", nargs="*", metavar="TEXT")
    parser.add_argument("--json", action="store_true")
    args, home = parser.parse_intermixed_args(argv), Home.find(os.environ)
    found = catalog.find(home, args.session)

    async def run() -> str:
        opening = Opening(resume=found.root, warm=False)
        async with await connect(home, os.environ, opening, Progress(quiet=True)) as client:
            if not args.name:
                known = (await client.call("commands", found.id)).items()
                return "\n".join(f"{name} {usage}: {about}" for name, (usage, about) in known)
            name, text = encodable(args.name).removeprefix("/"), encodable(" ".join(args.words))
            response = await client.command(name, text, found.id)
            if response.prompt:
                await client.call("send", found.id, text=response.prompt)
            return response.text

    text = asyncio.run(run())
    if args.json:
        print_json({"type": "command", "session": found.id, "text": text})
    elif text:
        print_text(text)
    return 0
