"""`hames schedule`: prompts for later, once or repeatedly."""

import argparse
import asyncio
import contextlib
import os
import time
from datetime import datetime
from typing import Any

from hames.agent import Opening
from hames.config import Home, UsageError
from hames.features.schedules import ticks, timing
from hames.host import connect, fleet
from hames.host.discovery import registration_of
from hames.journal import catalog
from hames.ui.commands.sessions import call_on
from hames.ui.terminal import Parser, print_json, print_table, span, split_at_dashes, warn
from hames.wire.text import encodable, one_line


def schedule(argv: list[str]) -> int:
    parser = Parser(prog="hames schedule", description="Prompts for later, once or repeatedly.")
    verbs = parser.add_subparsers(dest="verb", metavar="add|list|cancel|pause|resume")
    add = verbs.add_parser("add", help='hames schedule add SESSION "every 10m" PROMPT')
    add.add_argument("session")
    add.add_argument("when", help='"in 30m", "at 09:00", "every 10m", or cron: "0 9 * * 1-5"')
    add.add_argument("words", nargs="+", metavar="PROMPT")
    add.add_argument("--timezone", metavar="ZONE", help="as Europe/Berlin; default: yours")
    add.add_argument("--steer", action="store_true", help="don't wait for the turn to end")
    add.add_argument("--heartbeat", action="store_true", help="replaces your heartbeat")
    listing = verbs.add_parser("list", help="of all sessions, or of one and its descendants")
    listing.add_argument("session", nargs="?")
    changes = [verbs.add_parser(verb, help="by id") for verb in ("cancel", "pause", "resume")]
    for each in changes:
        each.add_argument("ids", nargs="+", metavar="ID")
    for each in (add, listing, *changes):
        each.add_argument("--json", action="store_true")
    # `--` may stand before the prompt, wherever the options are.
    before, prompt = split_at_dashes(argv)
    argv = [*before, *(f" {word}" for word in prompt)]
    args = parser.parse_args(["list", *argv] if argv in ([], ["--json"]) else argv)
    home = Home.find(os.environ)
    if args.verb == "add":
        rows = [_add(home, args)]
    elif args.verb == "list":
        rows = _list(home, args.session)
    else:
        rows = [_change(home, args.verb, row) for row in _named(home, args.ids)]
    if args.json:
        print_json(rows[0] if args.verb == "add" else rows)
    elif args.verb == "cancel":
        print(f"Cancelled {', '.join(row['id'] for row in rows)}.")
    else:
        _print(rows)
    if args.verb == "list" and rows:
        _warn_if_unwatched(home, rows)
    return 0


def _add(home: Home, args: argparse.Namespace) -> dict[str, Any]:
    found = catalog.find(home, args.session)
    timezone = timing.local_zone(os.environ) if args.timezone is None else args.timezone
    words = [encodable(word).strip() for word in (args.when, *args.words)]
    length = _length_of_when(words, timezone)
    when, text = " ".join(words[:length]), " ".join(words[length:])
    timing.normal(when, timezone, time.time())  # validate before starting a host
    return _in_background(
        home,
        found,
        "schedule.add",
        text=text,
        when=when,
        timezone=timezone,
        delivery="steer" if args.steer else "follow_up",
        heartbeat=args.heartbeat,
    )


def _length_of_when(words: list[str], timezone: str) -> int:
    """Count the words of the time expression.

    Unquoted it has two, or three as in `every 2 hours`.
    """
    if words[0].lower() not in ("in", "at", "every"):
        return 1
    with contextlib.suppress(UsageError):
        timing.normal(" ".join(words[:3]), timezone, time.time())
        return 3
    return 2


def _change(home: Home, verb: str, row: dict[str, Any]) -> dict[str, Any]:
    found = catalog.Found(row["root"], row["session"])
    if verb == "resume":
        return _in_background(home, found, "schedule.update", id=row["id"], paused=False)
    if verb == "pause":
        return dict(call_on(home, found, "schedule.update", id=row["id"], paused=True))
    call_on(home, found, "schedule.cancel", id=row["id"])
    return row


def _in_background(home: Home, found: catalog.Found, op: str, **args: Any) -> dict[str, Any]:
    """Run `op` on a background host, which gives the keeper this environment for later wake-ups."""

    async def call() -> Any:
        async with await connect(home, os.environ, Opening(resume=found.root)) as client:
            return await client.call(op, found.id, **args)

    if (registration := registration_of(home, found.root)) and registration.kind == "headless":
        warn(f"This is a headless run. When it has ended: hames revive {found.root}")
    return dict(asyncio.run(call()))


def _list(home: Home, name: str | None) -> list[dict[str, Any]]:
    found = None if name is None else catalog.find(home, name)
    inside = {found and found.id}
    rows = []
    for row in catalog.sessions(home, root=found.root if found else None):
        if row.id in inside or row.parent in inside:
            inside.add(row.id)
            rows += [ticks.describe(row.id, each) | {"root": row.root} for each in row.schedules]
    return sorted(rows, key=lambda row: row["next"] or float("inf"))


def _named(home: Home, ids: list[str]) -> list[dict[str, Any]]:
    """Find schedules by id or unique prefix, without duplicates."""
    known = _list(home, None)
    chosen = {}
    for id in ids:
        found = [row for row in known if id and row["id"].startswith(id)]
        if len(found) != 1:
            raise UsageError(
                f"{len(found) or 'No'} schedules match {id!r}. `hames schedule list` shows them."
            )
        chosen[found[0]["id"]] = found[0]
    return list(chosen.values())


def _print(rows: list[dict[str, Any]]) -> None:
    def coming(row: dict[str, Any]) -> str:
        if row["next"] is None:
            return "paused" if row["paused"] else "never"
        wait = row["next"] - time.time()
        moment = datetime.fromtimestamp(row["next"], timing.zone(row["timezone"]))
        return f"{moment:%Y-%m-%d %H:%M %Z} ({f'in {span(wait)}' if wait > 0 else 'due'})"

    def cells(row: dict[str, Any]) -> tuple[str, ...]:
        when = "once" if row["when"].startswith("at ") else row["when"]
        return row["id"], row["session"], when, coming(row), row["owner"], one_line(row["text"], 50)

    if rows:
        print_table(("ID", "SESSION", "WHEN", "NEXT", "BY", "PROMPT"), list(map(cells, rows)))
    else:
        print("No schedules.")


def _warn_if_unwatched(home: Home, rows: list[dict[str, Any]]) -> None:
    watched = fleet.watched_roots(home)
    for root in dict.fromkeys(row["root"] for row in rows if row["next"]):
        if held := [each for each in catalog.sessions(home, root=root) if each.held_back]:
            why = f"its last run ended with the status {held[0].status}"
            warn(f"Ticks of {held[0].id} are held back until you write to it: {why}.")
        elif root not in watched and not catalog.is_open(home, root):
            warn(f"Nothing is running that would wake {root}. To start it: hames revive {root}")
