"""`hames agents`: the Agents View, or without a terminal the same sessions as a list."""

import os
from pathlib import Path

from hames.config import Home
from hames.ui.terminal import Parser, interactive


def agents(argv: list[str]) -> int:
    parser = Parser(
        prog="hames agents",
        description="Every session and its descendants as a live tree. Preview, attach, reply, "
        "rename or stop any of them. Without a terminal, print them once.",
    )
    parser.add_argument("--json", action="store_true", help="print them once, as `hames list` does")
    args = parser.parse_args(argv)
    if args.json or not interactive():
        from hames.ui.commands.sessions import list_

        return list_(["--tree", *(["--json"] if args.json else [])])
    from hames.agent import Opening
    from hames.ui.launch import Launch
    from hames.ui.tui import chat

    return chat(Launch(Home.find(os.environ), Opening(cwd=str(Path.cwd()))), agents=True)
