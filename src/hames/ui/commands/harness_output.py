"""How `hames harness` prints entries and changes, as text or as JSON."""

import argparse
import time
from typing import Any

from msgspec.structs import asdict

from hames.harness import Change, Entry, Harness, Skill
from hames.harness.changes import Use
from hames.ui.terminal import print_json, print_table, print_text, span
from hames.wire.text import one_line

Args = argparse.Namespace
_FACTS = ("quarantine", "batch", "trigger", "expected", "observed", "experiment", "reason")


def _plain_change(change: Change) -> dict[str, Any]:
    about = {"entry": change.entry.id, "scope": change.scope, "action": change.action}
    return asdict(change) | about | {"diff": change.diff}


def print_entry(args: Args, entry: Entry, place: str, history: list[Change]) -> None:
    if args.json:
        print_json(asdict(entry) | {"changes": list(map(_plain_change, history))})
        return
    print_text(f"{entry.id}: {entry.kind}, {entry.scope} {place}".strip() + f"\n{entry.text}\n")
    if history:
        print_changes(args, history)


def print_entries(
    store: Harness, args: Args, entries: list[Entry], folders: dict[str, Skill]
) -> None:
    uses = store.uses()
    rows = []
    for entry in entries:
        use, folder = uses.get(entry.id, Use(entry.id)), folders.get(entry.id)
        more = {"file": folder and str(folder.file), "calls": use.calls, "failures": use.failures}
        rows.append(asdict(entry) | more)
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
        print_json(list(map(_plain_change, changes)))
    elif not changes:
        print("No changes.")
    else:
        rows = [
            (c.id, span(time.time() - c.time), c.scope, c.status, c.author, c.entry.id, c.summary)
            for c in changes
        ]
        print_table(("CHANGE", "AGE", "SCOPE", "STATUS", "AUTHOR", "ENTRY", ""), rows)


def print_details(args: Args, changes: list[Change]) -> None:
    if args.json:
        print_changes(args, changes)
        return
    for change in changes:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(change.time))
        facts = {"author": f"{change.author}, {when}", "decided by": change.approver}
        facts |= {name: getattr(change, name) for name in _FACTS}
        lines = [f"{change.id} {change.status}: {change.summary} in the {change.scope} scope"]
        lines += [f"  {name}: {value}" for name, value in facts.items() if value]
        lines += [f"  evidence: {e.session}[{e.seq}] {e.text}" for e in change.evidence]
        print_text("\n".join([*lines, change.diff, ""]))


def report(args: Args, verb: str, changes: list[Change]) -> None:
    if args.json:
        print_changes(args, changes)
        return
    for change in changes:
        head = f"{verb} {change.reverts}, by this" if verb == "Rolled back" else verb
        what = f"{change.summary} in the {change.scope} scope"
        print_text(f"{head}: {what}, as change {change.id}.")
    if not changes:
        print("There is nothing to change.")
    elif verb == "Proposed":
        print(f"See `hames harness review`, or `hames harness approve {changes[-1].batch}`.")
