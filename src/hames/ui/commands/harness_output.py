"""How `hames harness` prints entries and changes, as text or as JSON."""

import argparse
import time
from typing import Any

import msgspec

from hames.harness import Change, Entry, Harness
from hames.ui.terminal import inert, print_json, print_table, span
from hames.wire.text import one_line

Args = argparse.Namespace


def plain_entry(entry: Entry) -> dict[str, Any]:
    return msgspec.structs.asdict(entry)


def plain_change(change: Change) -> dict[str, Any]:
    about = {"entry": change.entry.id, "scope": change.scope, "action": change.action}
    return msgspec.structs.asdict(change) | about | {"diff": change.diff}


def print_entries(store: Harness, args: Args, entries: list[Entry], at: dict[str, str]) -> None:
    uses = store.uses()
    rows: list[dict[str, Any]] = [
        plain_entry(entry) | {"file": at.get(entry.id), "calls": 0, "failures": 0}
        for entry in entries
    ]
    for row in rows:
        if use := uses.get(row["id"]):
            row |= {"calls": use.calls, "failures": use.failures}
    if args.json:
        print_json(rows)
    elif not rows:
        print("No entries.")
    else:
        print_table(("ID", "KIND", "SCOPE", "CALLS", "FAILED", "TITLE", ""), list(map(_row, rows)))


def _row(row: dict[str, Any]) -> tuple[object, ...]:
    scope = f"{row['scope']} {'folder' if row['file'] else row['session'][:6]}"
    gist = one_line(row["description"] or row["content"], 50)
    counts = row["calls"] or "", row["failures"] or ""
    return row["id"], row["kind"], scope, *counts, one_line(row["title"], 40), gist


def print_changes(args: Args, changes: list[Change]) -> None:
    if args.json:
        print_json(list(map(plain_change, changes)))
    elif not changes:
        print("No changes.")
    else:
        rows = [
            (c.id, span(time.time() - c.time), c.scope, c.status, c.author, c.entry.id, c.summary)
            for c in changes
        ]
        print_table(("CHANGE", "AGE", "SCOPE", "STATUS", "AUTHOR", "ENTRY", ""), rows)


def print_whole(args: Args, changes: list[Change]) -> None:
    if args.json:
        return print_json(list(map(plain_change, changes)))
    for change in changes:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(change.time))
        lines = [f"{change.id} {change.status}: {change.summary} in the {change.scope} scope"]
        facts = {"author": f"{change.author}, {when}", "decided by": change.approver}
        for name in (
            "quarantine",
            "batch",
            "trigger",
            "expected",
            "observed",
            "experiment",
            "reason",
        ):
            facts[name] = getattr(change, name)
        lines += [f"  {name}: {value}" for name, value in facts.items() if value]
        lines += [f"  evidence: {e.session}[{e.seq}] {e.text}" for e in change.evidence]
        print(inert("\n".join([*lines, change.diff, ""])))
    return None


def report(args: Args, verb: str, changes: list[Change]) -> None:
    if args.json:
        return print_json(list(map(plain_change, changes)))
    for change in changes:
        print(
            inert(f"{verb}: {change.summary} in the {change.scope} scope, as change {change.id}.")
        )
    if verb == "Proposed" and changes:
        print(f"See `hames harness review`, or `hames harness approve {changes[-1].batch}`.")
    return None if changes else print("There is nothing to change.")
