"""`hames delete`: choose sessions, show what would go, and ask."""

import argparse
import asyncio
import os
import time

from hames.config import HamesError, Home, UsageError, duration
from hames.host import deleting, fleet
from hames.journal import catalog
from hames.ui.terminal import Parser, confirmed, interactive, print_json, print_table, warn
from hames.wire.text import first_few, one_line, size


def delete(argv: list[str]) -> int:
    parser = Parser(
        prog="hames delete",
        description="Delete sessions with their children, snapshots, worktrees and checkpoints. "
        "Without --yes, show what would go, and on a terminal ask.",
    )
    parser.add_argument("sessions", nargs="*", metavar="SESSION")
    parser.add_argument("--older-than", metavar="30d", help="all that were inactive for this long")
    parser.add_argument("--snapshots", action="store_true", help="only their saved variables")
    parser.add_argument("--discard", action="store_true", help="also work that is not merged")
    parser.add_argument("-y", "--yes", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_intermixed_args(argv)
    home = Home.find(os.environ)
    if bool(args.sessions) == (args.older_than is not None):
        raise UsageError("Name the sessions to delete, or give --older-than 30d; not both.")
    chosen = _named(home, args.sessions) if args.sessions else _old(home, args.older_than)
    previews = [deleting.preview(home, row, snapshots=args.snapshots) for row in chosen]
    previews = _deletable(previews, args)
    what = "1 session" if len(previews) == 1 else f"{len(previews)} sessions"
    if args.snapshots:
        what = f"the snapshots of {what}"
    what += f" ({size(sum(each.bytes for each in previews))})"
    if previews and not args.json:
        table = [
            (d.id, d.name, d.sessions, d.worktrees, size(d.bytes), one_line(d.title, 50))
            for d in previews
        ]
        print_table(("ID", "NAME", "AGENTS", "WORKTREES", "SIZE", "TASK"), table)
    can_ask = not args.json and interactive()
    agreed = bool(previews) and (args.yes or (can_ask and confirmed(f"Delete {what}?")))
    if agreed:
        roots = [each.id for each in previews]
        asyncio.run(fleet.release(home, roots, halt=not args.snapshots))
        deleting.delete(home, roots, snapshots=args.snapshots)
    if args.json:
        print_json({"deleted": agreed, "sessions": previews})
    elif previews:
        print(f"Deleted {what}." if agreed else f"Nothing is deleted yet. --yes deletes {what}.")
    else:
        print("No inactive session is that old." if not chosen else "Nothing is deleted.")
    return 0


def _deletable(
    previews: list[deleting.Deletion], args: argparse.Namespace
) -> list[deleting.Deletion]:
    """Name all work that would be lost. A root's own worktree goes only with --discard."""
    deletable = []
    for each in previews:
        if (own := each.unmerged.get(each.id)) and not args.discard:
            text = (
                f"Session {each.id} has changes that are not merged: {first_few(own, 5)}. Bring "
                f"them back with `hames merge {each.id}`, or add --discard."
            )
            if args.sessions:
                raise HamesError(text)
            warn(text)
            continue
        for id, files in each.unmerged.items():
            warn(f"Deleting {each.id} drops the unmerged changes of {id}: {first_few(files, 5)}.")
        if each.ignored:
            names = first_few(each.ignored, 5)
            warn(f"Deleting {each.id} drops what it wrote in ignored paths: {names}.")
        deletable.append(each)
    return deletable


def _named(home: Home, names: list[str]) -> list[catalog.Row]:
    rows = []
    for found in dict.fromkeys(catalog.find(home, name) for name in names):
        if found.id != found.root:
            raise UsageError(f"{found.id} is a child. Delete it with its root, {found.root}.")
        rows += catalog.sessions(home, root=found.root, children=False)
    return rows


def _old(home: Home, age: str) -> list[catalog.Row]:
    """List the sessions older than `age`, except unreadable ones and those with pending work."""
    seconds = duration(age)
    if not age.strip()[-1].isalpha():
        raise UsageError(f"--older-than needs a unit, as in {age.strip()}d for days.")
    before = time.time() - seconds
    awaited = {root for root, each in catalog.wake_records(home).items() if each.valid or each.wake}
    return [
        row
        for row in catalog.sessions(home, children=False)
        if row.state == "inactive" and 0 < row.updated < before and row.id not in awaited
    ]
