"""`hames lab report`, `ledger` and `promote`."""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from hames.config import UsageError
from hames.harness import person
from hames.lab import promotion
from hames.lab.bench import reported
from hames.lab.ledger import Ledger, Run
from hames.lab.verdicts import tables
from hames.lab.verdicts.report import Report
from hames.ui.commands.lab import this_user
from hames.ui.terminal import Parser, complain, count, inert, print_json, print_table
from hames.wire.text import dollars

_WHICH = "its id, the start of one, or its name"


def report(argv: list[str]) -> int:
    parser = Parser(prog="hames lab report", description="An experiment's result.")
    parser.add_argument("experiment", nargs="?", help=f"{_WHICH} (default: the latest)")
    add_outputs(parser)
    args = parser.parse_args(argv)
    check_outputs(args)
    kept = Ledger(this_user().home)
    run = kept.find(args.experiment and Path(args.experiment).name.removesuffix(".toml"))
    show(run, reported(kept, run), args)
    return 0


def add_outputs(parser: Parser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print one object")
    add("--html", metavar="FILE", help="write a page, and transcripts in a folder beside it")
    add("--csv", metavar="FILE", nargs="?", const="-", help="a row for each variant")
    add("--trials", metavar="FILE", nargs="?", const="-", help="CSV with a row for each trial")


def check_outputs(args: argparse.Namespace) -> None:
    """Before the run, not after it."""
    if [args.json and "-", args.csv, args.trials].count("-") > 1:
        raise UsageError(
            "Only one of --json, --csv and --trials can print. Give the others a file."
        )
    for name in filter(None, (args.html, args.csv, args.trials)):
        path = Path(name)
        if path.is_dir() or not path.parent.is_dir() or path.suffix == ".toml":
            raise UsageError(f"Cannot write a report to {name}. Name a file in an existing folder.")


def show(run: Run, result: Report, args: argparse.Namespace) -> None:
    if args.json:
        print_json(result)
    elif "-" not in (args.csv, args.trials):
        print_report(result)
    for name, text in (
        (args.csv, args.csv and tables.variants_csv(result)),
        (args.trials, args.trials and tables.trials_csv(run)),
    ):
        if name == "-":
            print(inert(text) if sys.stdout.isatty() else text, end="")
        elif name:
            Path(name).write_text(text, "utf-8-sig" if not text.isascii() else "utf-8", newline="")
    if args.html:
        from hames.lab.verdicts.page import write_page
        from hames.ui.html import export_html

        write_page(Path(args.html), run, result, export_html)
        complain(f"The report is in {args.html}")


def print_report(result: Report) -> None:
    spent = f"{count(result.usage.tokens)} tokens, cost {dollars(result.usage.cost)}"
    print(inert(f"{result.name} ({result.id}): {result.status}; {spent}"))
    for section in result.sections:
        print(inert(f"\n{tables.heading(section, result.repeats)}"))
        print_table(*tables.variants_table(section, result))
        print(inert("\n".join(["", *tables.remarks(section)])))
        for header, rows in (tables.grid_table(section), tables.groups_table(section)):
            if rows:
                print()
                print_table(header, rows)
    if result.notes:
        print(inert("\n".join(["", *result.notes])))


def ledger(argv: list[str]) -> int:
    parser = Parser(prog="hames lab ledger", description="Every experiment so far, newest first.")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    runs: dict[str, dict[str, Any]] = {}
    asked: dict[str, str] = {}
    for line in Ledger(this_user().home).lines():
        if line.run not in runs:
            runs[line.run] = {"id": line.run, "name": line.name, "time": line.time, "verdicts": {}}
            runs[line.run] |= {"task_set": line.task_set, "repeats_run": asked.get(line.question)}
            runs[line.run] |= {"usage": None, "reason": "", "drift": "", "promotion": []}
            asked[line.question] = line.run
        entry = runs[line.run]
        if line.event in ("begun", "ended"):
            entry["status"] = line.ending or "unfinished"
        if line.event == "ended":
            entry |= {key: getattr(line, key) for key in ("verdicts", "usage", "reason", "drift")}
        elif line.by:
            keys = ("event", "by", "time", "variant", "changes")
            entry["promotion"].append({key: getattr(line, key) for key in keys})
    entries = list(runs.values())[::-1]
    if args.json:
        print_json(entries)
    elif entries:
        print_table(
            ["id", "begun", "name", "tasks", "status", "tokens", "result"], [*map(_row, entries)]
        )
    else:
        print("There is no experiment yet. See `hames lab --help`.")
    return 0


def _row(entry: dict[str, Any]) -> list[str]:
    said = [f"{name}: {verdict}" for name, verdict in entry["verdicts"].items()]
    if len(said) > 3:
        verdicts = list(entry["verdicts"].values())
        said = [f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts))]
    said += [f"run before as {entry['repeats_run']}"] * bool(entry["repeats_run"])
    said += ["the baseline has drifted"] * bool(entry["drift"])
    said += [f"{step['event'].replace('_', ' ')} by {step['by']}" for step in entry["promotion"]]
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["time"]))
    tokens = count(entry["usage"].tokens) if entry["usage"] else ""
    return [
        entry["id"],
        when,
        entry["name"],
        entry["task_set"][:8],
        entry["status"],
        tokens,
        ", ".join(said),
    ]


def promote(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab promote",
        description="Put in force the harness changes that an experiment has shown to help.",
    )
    add = parser.add_argument
    add("experiment", help=_WHICH)
    add("--variant", help="if it tried several")
    add("--approver", "--by", metavar="NAME", help="default: $HAMES_USER, or your login")
    add("--independent", action="store_true", help="refuse if the approver is the proposer")
    add("--rollback", action="store_true", help="take the promotion back")
    add("--force", action="store_true", help="though the harness has changed since")
    add("--json", action="store_true")
    args = parser.parse_args(argv)
    user = this_user()
    run, by = (
        Ledger(user.home).find(args.experiment),
        (args.approver or "").strip() or person(user.env),
    )
    if args.rollback:
        changes = promotion.roll_back(user, run, by, force=args.force)
    else:
        options = {"independent": args.independent, "force": args.force}
        changes = promotion.promote(user, run, args.variant, by, **options)
    if args.json:
        print_json({"experiment": run.id, "by": by, "changes": changes})
        return 0
    print(inert("".join(f"{change.id}  {change.summary}\n" for change in changes)), end="")
    undo = f"To undo: hames lab promote {run.id} --rollback"
    print(inert(f"Rolled back by {by}." if args.rollback else f"Promoted by {by}. {undo}"))
    return 0
