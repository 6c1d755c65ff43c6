"""`hames improve`."""

import argparse
import asyncio

from hames.config import UsageError
from hames.lab.experiment import baseline_on
from hames.lab.improve import Improver
from hames.lab.search.candidates import assignments
from hames.lab.search.result import Improvement
from hames.lab.search.split import Split
from hames.ui import flags
from hames.ui.commands.lab import between, this_user
from hames.ui.commands.lab_report import check_outputs, print_report
from hames.ui.commands.lab_spending import (
    add_bench_flags,
    bench_for,
    dry_run,
    exit_code,
    until_signalled,
)
from hames.ui.terminal import Parser, count, print_json, print_text
from hames.wire.text import dollars, one_line, user_path


def improve(argv: list[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    settings = flags.settings_of(args)
    if settings.get("frozen"):
        raise UsageError("--frozen rules out any change to the harness, so nothing can improve.")
    experiment, tasks = baseline_on(
        args.tasks, settings, args.repeats, this_user(args.cwd).task_readers
    )
    check_outputs(args, tasks.sources)
    bench = bench_for(args, experiment, args.cwd)
    improver = Improver(
        bench,
        experiment,
        Split.of(tasks, args.split),
        args.lessons,
        independent=args.independent,
        by_agent=args.proposer == "agent",
        resamples=not args.no_resampling,
        again=args.again,
    )
    if args.dry_run:
        asyncio.run(improver.require_ready())
        basis = f"{args.rounds} rounds of one candidate each, without the proposer's tokens"
        sample, look = improver.sample(args.rounds), improver.sample_look()
        dry_run(sample, bench, json=args.json, again=True, basis=basis, judged=look)
        return 0
    made = until_signalled(bench, improver.improve(args.rounds))
    try:
        if args.html:
            from hames.lab.search.page import write_page

            write_page(user_path(args.html), made)
    finally:
        print_json(made) if args.json else _print_improvement(made)
    return exit_code(made.status)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="hames improve",
        description="Search for better notes, skills and settings on some of the tasks, and "
        "propose the best only if it does better on the others. The same command resumes a search "
        "that was stopped. Here --max-cost and --max-tokens are for the whole search.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("tasks", nargs="+", help="task files or folders, or an experiment, for its baseline too")
    add("--rounds", metavar="N", type=between(1, 1000), default=10, help="proposals, at most (10)")
    add("--repeats", metavar="N", type=between(1, 10_000), help="of each held-out task")
    add("--split", metavar="SHARE", type=between(0.05, 0.95), default=0.5, help="held out (0.5)")
    add("--lessons", metavar="N", type=between(1, 1000), default=8, help="trajectories a call (8)")
    add(
        "--proposer",
        choices=("call", "agent"),
        default="call",
        help="one model call, or an agent with all training trajectories as a variable",
    )
    add("--no-resampling", action="store_true", help="do not set the winner beside mere retries")
    add("--again", action="store_true", help="start a new search, though one is unfinished")
    add("--independent", action="store_true", help="someone else must approve the result")
    add("--json", action="store_true", help="print one object")
    add("--html", metavar="FILE", help="write a page with the candidates and the learning curve")
    parser.set_defaults(csv=None, trials=None, figures=None)
    add_bench_flags(parser)
    flags.add_settings(parser)
    return parser


def _print_improvement(made: Improvement) -> None:
    print(f"Search {made.search}: {made.split}\n")
    for depth, each in made.tree():
        mark = "  ← the winner" if each.number == made.winner else ""
        print_text(f"{'  ' * depth}#{each.number} {one_line(each.change, 300)}{mark}")
        print_text(f"{'  ' * depth}   {each.outcome}")
    if report := made.report:
        print_text("\n".join(filter(None, [" ", made.diff, *assignments(made.settings), " "])))
        print_report(report)
        if objection := made.rounds[-1].objection:
            print_text(f"Not proposed: {objection}.")
    spent = f"Spent {count(made.usage.tokens)} tokens; cost: {dollars(made.usage.cost)}."
    print_text("\n".join(["", *made.worth(), *made.notes, spent]))
    if made.experiment:
        read = "Read it with `hames harness review`, then apply it" if made.changes else "Apply it"
        print(f"The candidate passed. {read}:\n  hames lab promote {made.experiment}")
    else:
        print_text(f"Nothing is proposed, and the harness is as it was. {made.reason}".strip())
