"""`hames rewind`: list a session's checkpoints, compare with one, or go back to it."""

import argparse
import asyncio
import os
import time

from hames.agent.rewind import checkpoints
from hames.config import Home, UsageError
from hames.host import Client, visit
from hames.journal import Folder, catalog
from hames.journal.events import Checkpointed
from hames.ui.terminal import Parser, inert, print_json, print_table


def rewind(argv: list[str]) -> int:
    parser = Parser(
        prog="hames rewind",
        usage="hames rewind [SESSION] [NUMBER] [--diff | --files | --conversation | --undo]",
        description="Without a number, list the checkpoints. With one, go back to it: in the "
        "files and the conversation, unless you choose one of them.",
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--to", type=int, metavar="NUMBER", help="the same as NUMBER")
    parser.add_argument("--cwd", default=".", metavar="DIR", help="take this folder's last session")
    parser.add_argument("--json", action="store_true")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--diff", action="store_true", help="show what has changed since, and change nothing")
    only("--files", dest="scope", action="store_const", const="files", default="both")
    only("--conversation", dest="scope", action="store_const", const="conversation")
    only("--undo", action="store_true", help="go back to before the last rewind")
    args, home = parser.parse_intermixed_args(argv), Home.find(os.environ)
    if args.words and args.to is None and args.words[-1].isdecimal() and len(args.words[-1]) < 6:
        args.to = int(args.words.pop())
    if len(args.words) > 1 or (args.to is None and args.scope != "both"):
        raise UsageError("Name one checkpoint by its number. `hames rewind` lists them.")
    found = catalog.find_or_latest(home, args.words[0] if args.words else None, args.cwd)
    taken = checkpoints(Folder.of(home, found.root).journal(found.root))
    if args.undo:
        undoing = [n for n, each in enumerate(taken, 1) if each.undoes]
        if not undoing:
            raise UsageError("This session has not been rewound.")
        args.to = undoing[-1]
    if args.to is None and not args.diff:
        _list(taken, args.json)
    else:
        args.to = len(taken) if args.to is None else args.to
        asyncio.run(_rewind(home, found.root, args))
    return 0


async def _rewind(home: Home, root: str, args: argparse.Namespace) -> None:
    async with visit(home, os.environ, root) as client:
        if not args.diff:
            await _restore(client, args)
        elif args.json:
            print_json({"diff": await client.call("diff", number=args.to)})
        else:
            print(inert(await client.call("diff", number=args.to)) or "No file has changed.")


def _list(taken: list[Checkpointed], json: bool) -> None:
    if json:
        print_json(
            [
                {"number": number, "id": each.id, "time": each.time, "label": each.text}
                for number, each in enumerate(taken, 1)
            ]
        )
    elif taken:
        rows = [
            (number, time.strftime("%b %d %H:%M:%S", time.localtime(each.time)), each.text)
            for number, each in enumerate(taken, 1)
        ]
        print_table(("NUMBER", "TAKEN", "BEFORE"), rows)
        print("\n`hames rewind NUMBER --diff` compares; `hames rewind NUMBER` goes back.")
    else:
        print("This session has no checkpoints.")


async def _restore(client: Client, args: argparse.Namespace) -> None:
    done = await client.call("rewind", number=args.to, scope=args.scope)
    if args.json:
        print_json(done)
        return
    removed = set(done.get("removed", ()))  # an older host does not say
    for path in done["changed"]:
        print(f"{'removed' if path in removed else 'restored'} {inert(path)}")
    what = {"both": "files and conversation are", "files": "files are"}.get(args.scope)
    print(f"The {what or 'conversation is'} back at checkpoint {args.to}.")
    print(f"To undo this: hames rewind {client.root} {done['undo']}")
