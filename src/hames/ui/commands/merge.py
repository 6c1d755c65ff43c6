"""`hames merge`: bring a session's worktree back into the user's files."""

import argparse
import asyncio
import contextlib
import os

from msgspec.structs import asdict, replace

from hames.agent import Opening
from hames.config import HamesError, Home, UsageError
from hames.features.worktree.merging import Merged
from hames.host import connect, fleet, visit
from hames.journal import Folder, catalog, load
from hames.ui.progress import Progress
from hames.ui.terminal import Parser, print_json, print_text


def merge(argv: list[str]) -> int:
    parser = Parser(
        prog="hames merge",
        description="Put the changes of a session that has a worktree into your files, beside your "
        "own. On a conflict nothing changes. A PATH starts at the repository's top.",
    )
    add = parser.add_argument
    add("session")
    add("--keep", action="append", default=[], metavar="PATH", help="your version stays")
    add("--take", action="append", default=[], metavar="PATH", help="the session's replaces yours")
    add("--resolve", action="store_true", help="have the agent resolve any conflicts")
    add("--json", action="store_true")
    args, home = parser.parse_args(argv), Home.find(os.environ)
    found = catalog.find(home, args.session)
    if found.id != found.root:
        raise UsageError(f"{found.id} is a child, which its parent merges. Name {found.root}.")
    merged = asyncio.run(_merge(home, found.root, args))
    if args.json:
        print_json({"type": "merge", "session": found.root} | asdict(merged))
    else:
        print_text(merged.text)
    return 1 if merged.conflicts else 0


async def _merge(home: Home, root: str, args: argparse.Namespace) -> Merged:
    async with visit(home, os.environ, root) as client:
        merged = await client.get(Merged, "merge", keep=args.keep, take=args.take)
    if merged.conflicts and args.resolve:  # only this needs a model
        async with await connect(
            home, os.environ, Opening(resume=root), Progress(quiet=True)
        ) as client:
            merged = await client.get(Merged, "merge", keep=args.keep, take=args.take, resolve=True)
    if merged.conflicts:
        return merged
    with contextlib.suppress(HamesError):  # a host that is in use removes the worktree as it ends
        await fleet.release(home, [root], halt=False)
    worktree = load(Folder.of(home, root).journal(root)).state.worktree
    if worktree and worktree.status == "removed":
        return replace(merged, text=f"{merged.text}\n{worktree.text}")
    return replace(merged, text=f"{merged.text}\nThe worktree stays while the session uses it.")
