"""`hames lab report`, and the report output that `run` and `improve` share."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from hames.config import UsageError
from hames.lab.ledger import Ledger, Run
from hames.lab.tasks import would_affect_tasks
from hames.lab.verdicts import sheets, tables
from hames.lab.verdicts.answer import answer
from hames.lab.verdicts.history import reported
from hames.lab.verdicts.report import Report
from hames.ui.commands.lab import WHICH, this_user, writable
from hames.ui.terminal import (
    Parser,
    count,
    escape_controls,
    print_json,
    print_table,
    print_text,
    warn,
)
from hames.wire.text import dollars, user_path


def report(argv: list[str]) -> int:
    parser = Parser(prog="hames lab report", description="An experiment's result.")
    parser.add_argument("experiment", nargs="?", help=f"{WHICH} (default: the latest)")
    add_outputs(parser)
    args = parser.parse_args(argv)
    ledger = Ledger(this_user().home)
    for name in filter(None, (args.csv, args.trials)):
        if not args.experiment and name != "-" and not Path(name).suffix and ledger.matches(name):
            raise UsageError(f"{name} is an experiment, not a file. Put it before the options.")
    run = ledger.find(args.experiment)
    namesakes = [id for id, line in ledger.begun().items() if line.name == run.plan.name]
    if args.experiment and not run.id.startswith(args.experiment) and len(namesakes) > 1:
        warn(
            f"This is {run.id}, the last to begin of {len(namesakes)} runs of that name. If its "
            "files have changed since, `hames lab run` reports on them as they are."
        )
    check_outputs(args, run.plan.sources)
    show(run, result := reported(ledger, run), args)
    return gate_code(result, args)


def add_outputs(parser: Parser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print one object")
    add("--html", metavar="FILE", help="write a page, with transcripts and figures beside it")
    add("--figures", metavar="FOLDER", help="write only the figures, as SVG")
    add("--csv", metavar="FILE", nargs="?", const="-", help="a row for each variant")
    add("--trials", metavar="FILE", nargs="?", const="-", help="CSV with a row for each trial")
    add(
        "--fail-on",
        choices=("regression", "inconclusive"),
        action="append",
        default=[],
        help="exit with 3 if any variant has this verdict",
    )


def gate_code(result: Report, args: argparse.Namespace) -> int:
    """Return the exit status that --fail-on asks for, and name what failed."""
    variants = (pair for section in result.sections for pair in section.variants.items())
    failed = [(name, each) for name, each in variants if each.word in args.fail_on]
    for name, each in failed:
        warn(f"{name}: {each.word} ({each.reason}).")
    if unfinished := args.fail_on and result.status != "finished":
        warn("The experiment has not finished, so it cannot pass --fail-on.")
    return 3 if failed or unfinished else 0


def check_outputs(
    args: argparse.Namespace, sources: Sequence[str], kept: Sequence[Path] = ()
) -> None:
    """Check the output options before any money is spent.

    `sources` are the task files, and `kept` other files that must not be overwritten.
    """
    if [args.csv, args.trials].count("-") + args.json > 1:
        raise UsageError(
            "Only one of --json, --csv and --trials can print. Give the others a file."
        )
    if args.html == "-":
        raise UsageError("--html needs a file, as transcripts go in a folder beside it.")
    if args.figures and not user_path(args.figures).is_dir():
        if user_path(args.figures).exists():
            raise UsageError(f"--figures takes a folder, and {args.figures} is a file.")
        writable(args.figures)
    named = [name for name in (args.html, args.csv, args.trials) if name and name != "-"]
    paths = [writable(name).resolve() for name in named]
    for name, path in zip(named, paths, strict=True):
        if paths.count(path) > 1:
            raise UsageError(f"{name} is named for two reports. Give each its own file.")
        if path in (each.resolve() for each in kept):
            raise UsageError(
                f"{name} would overwrite the results that are read. Choose another name."
            )
        if path.suffix == ".toml" or would_affect_tasks(path, sources):
            raise UsageError(
                f"{name} would overwrite or alter tasks or an experiment. Choose another name."
            )


def show(run: Run, result: Report, args: argparse.Namespace) -> None:
    """Write the report files, then print the report even if that failed.

    Files come first because a reader may close our output early.
    """
    texts = {}
    if args.csv:
        texts[args.csv] = sheets.variants_csv(result)
    if args.trials:
        texts[args.trials] = sheets.trials_csv(run)
    printed = texts.pop("-", None)
    try:
        for name, text in texts.items():
            user_path(name).write_bytes(text.encode())
        if args.figures:
            from hames.lab.verdicts.page import write_figures

            write_figures(user_path(args.figures), result)
        if args.html:
            from hames.lab.verdicts.page import write_page
            from hames.ui.html.trial import transcript

            write_page(user_path(args.html), run, result, transcript)
            warn(f"The report is in {args.html}")
    finally:
        if args.json:
            print_json(result)
        elif printed and sys.stdout.isatty():
            print(escape_controls(printed), end="")
        elif printed:
            sys.stdout.buffer.write(printed.encode())
        else:
            print_report(result)


def print_report(result: Report) -> None:
    spent = f"{count(result.usage.tokens)} tokens, cost {dollars(result.usage.cost)}"
    print_text(f"{result.name} ({result.id}): {result.status}; {spent}")
    details = (tables.grid_table, tables.groups_table, tables.measures_table, tables.features_table)
    for section in result.sections:
        print_text(f"\n{tables.heading(section, result.repeats)}")
        if (verdicts := tables.verdicts_table(section))[1]:
            print_text("\n".join([*answer(section), ""]))
            print_table(*verdicts)
            print()
        print_table(*tables.variants_table(section, result))
        print_text("\n".join(["", *tables.remarks(section)]))
        for header, rows in (table(section) for table in details):
            if rows:
                print()
                print_table(header, rows)
    if result.notes:
        print_text("\n".join(["", *result.notes]))
