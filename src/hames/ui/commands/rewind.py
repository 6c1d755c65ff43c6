"""`hames rewind`: list a session's checkpoints, compare with one, or go back to it."""

import argparse
import asyncio
import os
import sys
import time

import msgspec

from hames.config import Home, UsageError
from hames.features.rewind.rewinding import Report, checkpoints
from hames.host import visit
from hames.journal import Folder, catalog
from hames.journal.events import Checkpointed
from hames.ui.rewinding import outcome, preview_lines
from hames.ui.terminal import Parser, escape_controls, print_json, print_table, print_text
from hames.workspace.diff import quoted

_NEEDS_NUMBER = "Name one checkpoint by its number. `hames rewind {}` lists them."


def rewind(argv: list[str]) -> int:
    parser = Parser(
        prog="hames rewind",
        usage="hames rewind [SESSION] [NUMBER] [--diff | --files | --conversation | --undo] "
        "[--force | --all]",
        description="Without a number, list the checkpoints. With one, undo the session's work "
        "since then: in the files and the conversation, unless you choose one of them. What "
        "others changed is left alone, and whatever is replaced or removed is kept.",
    )
    parser.add_argument("words", nargs="*", metavar="SESSION", help=argparse.SUPPRESS)
    parser.add_argument("--to", type=int, metavar="NUMBER", help="the same as NUMBER")
    parser.add_argument("--cwd", default=".", metavar="DIR", help="take this folder's last session")
    parser.add_argument("--json", action="store_true")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--diff", action="store_true", help="show what would be undone, and change nothing")
    only("--files", dest="scope", action="store_const", const="files", default="both")
    only("--conversation", dest="scope", action="store_const", const="conversation")
    only("--undo", action="store_true", help="go back to before the last rewind")
    reach = parser.add_mutually_exclusive_group().add_argument
    reach(
        "--force",
        action="store_true",
        help="also if HEAD has moved, and in files that others may have changed too",
    )
    reach("--all", action="store_true", help="restore every file, whoever changed it")
    args = parser.parse_intermixed_args(argv)
    home = Home.find(os.environ)
    if args.words and args.to is None and args.words[-1].isdecimal() and len(args.words[-1]) < 6:
        args.to = int(args.words.pop())
    acts = args.scope != "both" or ((args.force or args.all) and not (args.undo or args.diff))
    if len(args.words) > 1:
        raise UsageError(_NEEDS_NUMBER.format("SESSION"))
    found = catalog.find_or_latest(home, args.words[0] if args.words else None, args.cwd)
    if args.to is None and acts:
        raise UsageError(_NEEDS_NUMBER.format(found.root))
    taken = checkpoints(Folder.of(home, found.root).journal(found.root))
    if args.undo:
        undoing = [n for n, each in enumerate(taken, 1) if each.undoes]
        if not undoing:
            raise UsageError("This session has not been rewound.")
        args.to = undoing[-1]
    if args.to is None and not args.diff:
        _list(found.root, taken, args.json)
    else:
        args.to = len(taken) if args.to is None else args.to
        asyncio.run(_rewind(home, found.root, args))
    return 0


async def _rewind(home: Home, root: str, args: argparse.Namespace) -> None:
    # An older host does not accept `reach`.
    reach = {"reach": "all" if args.all else "force"} if args.all or args.force else {}
    async with visit(home, os.environ, root) as client:
        if args.diff:
            done = await client.call("rewind.preview", number=args.to, **reach)
        else:
            done = await client.call("rewind", number=args.to, scope=args.scope, **reach)
    report = msgspec.convert(done, Report)
    if args.json:
        print_json(done)
    elif args.diff:
        # The patch stands alone on stdout, so that it can be piped.
        print(escape_controls(report.diff), end="")
        said = escape_controls("\n".join(preview_lines(report, root)))
        if said:
            print(said, file=sys.stderr if report.diff else sys.stdout)
    else:
        removed = set(report.removed)
        for path in report.changed:
            print_text(f"{'removed' if path in removed else 'restored'} {quoted(path)}")
        print_text("\n".join(outcome(report, root, args.scope, args.to)))
        print(f"To undo this: hames rewind {root} {report.undo}")


def _list(root: str, taken: list[Checkpointed], json: bool) -> None:
    if json:
        print_json(
            [
                {"number": number, "id": each.id, "time": each.time, "label": each.text}
                for number, each in enumerate(taken, 1)
            ]
        )
    elif taken:
        rows = [
            (
                number,
                time.strftime("%b %d %H:%M:%S", time.localtime(each.time)),
                each.text if each.id else f"(conversation only) {each.text}",
            )
            for number, each in enumerate(taken, 1)
        ]
        print_table(("NUMBER", "TAKEN", "BEFORE"), rows)
        command = f"hames rewind {root} NUMBER"
        print(f"\n`{command} --diff` compares; `{command}` goes back.")
    else:
        print("This session has no checkpoints.")
