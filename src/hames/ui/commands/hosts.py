"""Commands on the hosts of this home as a whole: status, revive and shutdown."""

import asyncio
import os
import time
from collections.abc import Iterator
from typing import Any

from hames.config import HamesError, Home, duration
from hames.host import fleet
from hames.host.discovery import live_roots
from hames.journal import catalog
from hames.ui.terminal import Parser, print_json, print_table, print_text, span, warn
from hames.wire.text import encodable, one_line


def status(argv: list[str]) -> int:
    parser = Parser(prog="hames status", description="The hosts of this home, and the keeper.")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    found = asyncio.run(fleet.survey(home))
    # A host that is killed soon after its work ended leaves its wake record behind.
    found["waiting"] = [tree for tree in found["waiting"] if not _is_over(home, tree["root"])]
    if args.json:
        print_json(found | {"home": encodable(found["home"])})
        return 0
    keeper = found["keeper"]
    print_text(f"Home: {found['home']}")
    print(f"Keeper: {', '.join(map(str, keeper['processes'])) if keeper else 'not running'}")
    if found["hosts"]:
        header = ("SESSION", "KIND", "PID", "HAMES", "UP", "CLIENTS", "AT WORK", "ITS PROCESSES")
        print_table(header, list(map(_host_row, found["hosts"])))
    else:
        print("No host is running.")
    for line in _remarks(found):
        print_text(line)
    return 0


def _host_row(host: dict[str, Any]) -> tuple[object, ...]:
    others = " ".join(str(pid) for pid in host["processes"] if pid != host["pid"])
    counts = (host["clients"], len(host["working"])) if host["answers"] else ("?", "no answer")
    age = span(time.time() - host["started"])
    return host["root"], host["kind"], host["pid"], host["hames"], age, *counts, others


def _remarks(found: dict[str, Any]) -> Iterator[str]:
    yield from (
        f"{host['root']}: {host['broken']}" for host in found["hosts"] if host.get("broken")
    )
    for host in found["hosts"]:
        if why := next(iter(host.get("outages", {}).values()), None):
            yield f"{host['root']}: {why}"
    yield from (f"{root}: open in a program that takes no clients." for root in found["embedded"])
    yield from (f"{tree['root']}: {why_waiting(tree)}" for tree in found["waiting"])


def why_waiting(tree: dict[str, Any]) -> str:
    if tree["state"] == "failed":
        return f"failed. {tree['why']}"
    if tree["state"] == "halted" and tree["why"]:
        return f"{tree['why']} `hames revive` resumes it."
    if not tree["kept"]:
        how = "shut down" if tree["state"] == "halted" else "left without a host"
        return f"{how}, with work or schedules to come. `hames revive` resumes it."
    if tree["state"] == "asleep":
        return f"asleep; wakes in {span(tree['wake'] - time.time())}."
    return "its host is being started again."


def shutdown(argv: list[str]) -> int:
    parser = Parser(
        prog="hames shutdown",
        description="End this home's background hosts and keeper. Unfinished work and schedules "
        "wait for `hames revive`, or for a message.",
    )
    parser.add_argument("--timeout", default="30s", help="then hosts are killed (default 30s)")
    parser.add_argument("--force", action="store_true", help="the same as --timeout 1s")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    ended = asyncio.run(fleet.shut_down(home, 1 if args.force else duration(args.timeout)))
    waiting = [
        root
        for root, wake_record in fleet.wake_records(home).items()
        if wake_record.state == "halted"
    ]
    headless = list(live_roots(home))
    if args.json:
        print_json({"ended": ended, "waiting": waiting, "headless": headless})
        return 0
    print(f"Ended the hosts of {', '.join(ended)}." if ended else "No background host was running.")
    if waiting:
        print(f"Work or schedules of {', '.join(waiting)} wait for `hames revive`.")
    if headless:
        print(f"Headless runs continue: {', '.join(headless)}. `hames stop` ends one.")
    return 0


def revive(argv: list[str]) -> int:
    parser = Parser(
        prog="hames revive",
        description="Resume the unfinished work and the schedules of background sessions, with "
        "the keys of this environment. That includes a run that its provider ended. What was "
        "stopped stays stopped.",
    )
    parser.add_argument("sessions", nargs="*", metavar="SESSION", help="these, headless ones too")
    parser.add_argument(
        "--boot", action="store_true", help="leave out what was shut down, or has failed"
    )
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    wake_records = fleet.wake_records(home)
    named = dict.fromkeys(catalog.find(home, name).root for name in args.sessions)
    if named:
        roots = [root for root in named if root in wake_records or _has_pending_work(home, root)]
    else:
        roots = [
            root for root, wake_record in wake_records.items() if wake_record.valid or not args.boot
        ]
    before = {root: _last_ending(catalog.sessions(home, root=root)) for root in roots}
    failures = asyncio.run(_revive(home, roots))
    reached = (root for root in dict.fromkeys([*roots, *named]) if root not in failures)
    trees = {root: rows for root in reached if (rows := catalog.sessions(home, root=root))}
    revived = [
        root
        for root, rows in trees.items()
        if root in before
        and (any(map(_has_work, rows)) or _last_ending(rows) != before[root])  # or it was quick
    ]
    resting = [rows[0] for root, rows in trees.items() if root not in revived]
    if args.json:
        print_json({"revived": revived, "failed": failures})
    elif revived or not failures:
        print(f"Resumed {', '.join(revived)}." if revived else "There is nothing to resume.")
    for row in resting:
        if row.status == "limit":
            warn(f"{row.id} is still held by a limit. {one_line(row.detail, 200)}")
        elif row.status == "interrupted" and row.id in named:
            warn(f"{row.id} was stopped, and stays so. To go on: hames send {row.id} TEXT")
    for root, why in failures.items():
        warn(f"{root}: {why}")
    return int(bool(failures))


def _has_pending_work(home: Home, root: str) -> bool:
    """Whether a tree has work to resume. An unreadable one counts, so that its error is shown."""
    return any(
        row.state != "inactive"
        or row.status == "unreadable"
        or _has_work(row)
        or (row.ended_by_provider and not row.parent)
        for row in catalog.sessions(home, root=root)
    )


def _has_work(row: catalog.Row) -> bool:
    return row.status in ("working", "unfinished", "asking") or row.scheduled


def _is_over(home: Home, root: str) -> bool:
    """Whether a tree is done or was stopped, and nothing in it is left to do."""
    rows = catalog.sessions(home, root=root)
    has_ended = bool(rows) and rows[0].status in ("done", "interrupted")
    return has_ended and not any(map(_has_work, rows))


def _last_ending(rows: list[catalog.Row]) -> float:
    return max((row.ended for row in rows), default=0.0)


async def _revive(home: Home, roots: list[str]) -> dict[str, str]:
    from hames.agent import Opening
    from hames.host import connect

    failures = {}
    for root in roots:
        wake_record = catalog.wake_record_of(home, root)
        env = dict(os.environ) | (wake_record.env if wake_record else {})
        try:
            async with await connect(home, env, Opening(resume=root)) as client:
                rows = await asyncio.to_thread(catalog.sessions, home, root=root, children=False)
                failed = any(row.ended_by_provider for row in rows)
                await client.call("resume" if failed else "take_up")
        except HamesError as error:
            failures[root] = str(error)
    return failures
