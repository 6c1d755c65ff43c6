"""Commands on sessions. Each imports the agent only if it needs it, so that `list` stays quick."""

import asyncio
import os
import time
from typing import Any

from hames.config import HamesError, Home, UsageError, working_folder
from hames.host import fleet
from hames.journal import catalog
from hames.journal.questions import headline
from hames.ui.terminal import Parser, count, print_json, print_table, span, warn
from hames.wire.text import dollars, encodable, one_line

_SHOWN = 30


def list_(argv: list[str]) -> int:
    parser = Parser(prog="hames list", description="List sessions, most recently active first.")
    parser.add_argument("-a", "--all", action="store_true", help=f"not just the last {_SHOWN}")
    parser.add_argument("--tree", action="store_true", help="with their descendants")
    parser.add_argument("--here", action="store_true", help="only those of this folder")
    parser.add_argument("--json", action="store_true", help="all, with descendants, as an array")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    cwd = working_folder(".") if args.here else None
    rows = catalog.sessions(home, cwd=cwd, children=args.tree or args.json)
    if live := [row for row in rows if row.state != "inactive"]:
        _ask_hosts(home, live)
    if args.json:
        print_json(rows)
        return 0
    roots = [row for row in rows if not row.parent]
    if not args.all:
        used = [row for row in roots if not row.empty]
        roots = used[:_SHOWN] + [row for row in roots if row.state != "inactive" or row.schedules]
    shown = {row.id for row in roots}
    _print_sessions([row for row in rows if row.root in shown])
    if hidden := sum(not row.parent for row in rows) - len(shown):
        warn(f"{hidden:,} more; --all shows them.")
    return 0


def _ask_hosts(home: Home, rows: list[catalog.Row]) -> None:
    """Update `rows` from their live hosts. A journal cannot show waiting, or a failed write."""
    said = asyncio.run(fleet.infos(home, list({row.root for row in rows}), 0.5))
    for row in rows:
        if not (info := said.get(row.root)):
            continue
        row.status = info["working"].get(row.id, row.status)
        row.outage = row.outage if info.get("outages") else ""
        row.detail = row.outage or row.detail
        if info["broken"] and (row.status == "working" or not row.parent):
            row.state = "idle"
            row.status = "paused"
            row.detail = info["broken"]
            row.needs_person = not row.parent
        elif row.status == "working" and not info["working"]:  # open, but not resumed
            row.state, row.status = "idle", "unfinished"


def _print_sessions(rows: list[catalog.Row]) -> None:
    if not rows:
        print('No sessions. Start one: hames, or hames --detach "PROMPT"')
        return
    now = time.time()
    table = []
    depths: dict[str | None, int] = {None: -1}
    for row in rows:
        depth = depths[row.id] = depths.get(row.parent, 0) + 1
        table.append(
            (
                "  " * depth + row.id,
                one_line(row.name, 24),
                row.state,
                row.status + _schedule_mark(row),
                span(now - row.updated) if row.updated else "",
                count(row.total.tokens),
                "" if row.total.cost is None else dollars(row.total.cost),
                one_line(row.cwd.rpartition("/")[2], 20) if not depth else "",
                one_line(row.title, 40),
            )
        )
    print_table(("ID", "NAME", "STATE", "STATUS", "AGO", "TOKENS", "COST", "IN", "TASK"), table)
    for row in rows:
        for question in row.questions:
            warn(f"{row.id}: {one_line(headline(question), 200)} See `hames answer {row.id}`.")
        if row.needs_person and row.status in ("failed", "paused", "unreadable"):
            warn(f"{row.id}: {row.detail}")
        elif row.outage and not row.parent:
            warn(f"{row.id}: {row.outage}")


def _schedule_mark(row: catalog.Row) -> str:
    if row.scheduled:
        return " +schedule"
    return " +paused schedule" if row.schedules else ""


def call_on(home: Home, found: catalog.Found, op: str, **args: Any) -> Any:
    """Run one operation that starts no work, whether or not the session has a host."""
    from hames.host import visit

    async def call() -> Any:
        async with visit(home, os.environ, found.root) as client:
            return await client.call(op, found.id, **args)

    return asyncio.run(call())


def stop(argv: list[str]) -> int:
    parser = Parser(
        prog="hames stop",
        description="Stop a session and its descendants, end their processes and pause their "
        "schedules. A new message resumes it.",
    )
    parser.add_argument("sessions", nargs="+", metavar="SESSION")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    status = 0
    for found in dict.fromkeys(catalog.find(home, name) for name in args.sessions):
        try:
            paused = call_on(home, found, "stop")["paused"]
        except HamesError as error:  # still stop the others, which cost money
            warn(f"{found.id}: {error}")
            status = 1
            continue
        note = f" Paused its schedules ({paused}); `hames schedule list` shows them."
        print(f"Stopped {found.id}.{note * bool(paused)}")
    return status


def rename(argv: list[str]) -> int:
    parser = Parser(prog="hames rename", description="Name a session.")
    parser.add_argument("session")
    parser.add_argument("name", nargs="+")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    found = catalog.find(home, args.session)
    name = encodable(" ".join(args.name)).strip()
    if found.id == found.root:
        catalog.require_free_name(home, name, found.id)
    call_on(home, found, "rename", name=name)
    return 0


def search(argv: list[str]) -> int:
    parser = Parser(
        prog="hames search",
        description="Find messages, replies, cells and outputs that have all these words. Case "
        "and accents don't matter. An argument of several words is a phrase.",
    )
    parser.add_argument("words", nargs="+", metavar="WORD")
    parser.add_argument("--in", dest="session", metavar="SESSION", help="every match in this one")
    parser.add_argument("-n", "--limit", type=int, default=50)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_intermixed_args(argv)
    home = Home.find(os.environ)
    if not 0 < args.limit < 10**9:
        raise UsageError("--limit takes a number from 1 to 999999999.")
    session = None if args.session is None else catalog.find(home, args.session).id
    hits = _hits(home, args.words, session, args.limit + 1)
    hits, more = hits[: args.limit], hits[args.limit :]
    if args.json:
        print_json(hits)
    elif hits:
        rows = [
            (hit.session, span(time.time() - hit.time), hit.seq, hit.matches, hit.snippet)
            for hit in hits
        ]
        print_table(("SESSION", "AGO", "LINE", "HITS", "TEXT"), rows)
    else:
        warn("Nothing matches.")
    if more:
        warn(f"These are the newest {args.limit:,}; a higher --limit shows more.")
    return 0


def _hits(home: Home, words: list[str], session: str | None, limit: int) -> list[catalog.Hit]:
    loose = " ".join(words)
    exact = " ".join(f'"{word}"' if " " in word and '"' not in word else word for word in words)
    hits = catalog.search(home, exact, session=session, limit=limit)
    if hits or exact == loose:
        return hits
    # People also quote a few loose words, as for a search box.
    if hits := catalog.search(home, loose, session=session, limit=limit):
        warn("Nothing has that phrase. These have its words.")
    return hits
