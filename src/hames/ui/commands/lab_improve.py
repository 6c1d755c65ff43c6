"""`hames improve`."""

import asyncio

from hames.config import UsageError
from hames.lab.experiment import baseline_on
from hames.lab.improve import Improvement, Improver, split
from hames.ui import flags
from hames.ui.commands.lab import between, this_user
from hames.ui.commands.lab_report import print_report
from hames.ui.commands.lab_spending import (
    add_bench_flags,
    bench_for,
    dry_run,
    exit_code,
    until_signalled,
)
from hames.ui.terminal import Parser, count, print_json, print_text
from hames.wire.text import counted, dollars


def improve(argv: list[str]) -> int:
    parser = Parser(
        prog="hames improve",
        description="Learn from some of the tasks, and propose the result only if it does better "
        "on the others. Here --max-cost and --max-tokens are for the whole command.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("tasks", nargs="+", help="task files or folders, or an experiment, for its baseline too")
    add("--rounds", metavar="N", type=between(1, 1000), default=3, help="at most (default 3)")
    add("--repeats", metavar="N", type=between(1, 10_000), help="of each held-out task")
    add("--split", metavar="SHARE", type=between(0.05, 0.95), default=0.5, help="held out (0.5)")
    add("--lessons", metavar="N", type=between(1, 1000), default=8, help="trajectories a round (8)")
    add("--independent", action="store_true", help="someone else must approve the result")
    add("--json", action="store_true", help="print one object")
    add_bench_flags(parser)
    flags.add_settings(parser)
    args = parser.parse_intermixed_args(argv)
    settings = flags.settings_of(args)
    if settings.get("frozen"):
        raise UsageError("--frozen rules out any change to the harness, so nothing can improve.")
    experiment, tasks = baseline_on(
        args.tasks, settings, args.repeats, this_user(args.cwd).task_readers
    )
    bench = bench_for(args, experiment, args.cwd)
    training, held_out = split(tasks, args.split)
    improver = Improver(bench, experiment, training, held_out, args.lessons, args.independent)
    if args.dry_run:
        asyncio.run(improver.require_ready())
        sample, look = improver.sample_round(), improver.sample_look()
        dry_run(sample, bench, json=args.json, again=True, rounds=args.rounds, judged=look)
        return 0
    made = until_signalled(bench, improver.improve(args.rounds))
    if args.json:
        print_json(made)
    else:
        _print_improvement(made)
    return exit_code(made.status)


def _print_improvement(made: Improvement) -> None:
    print(f"{counted(made.training_tasks, 'task')} to learn from, {made.held_out_tasks} held out.")
    for number, each in enumerate(made.rounds, 1):
        score = "" if each.training_score is None else f", scoring {each.training_score:.3f}"
        print(f"\nRound {number}: trained in {each.training}{score}.")
        for edit in each.edits:
            print_text(f"  {edit}")
        if each.report:
            print_report(each.report)
        if each.objection:
            print_text(f"Not proposed: {each.objection}.")
    print(f"\nSpent {count(made.usage.tokens)} tokens; cost: {dollars(made.usage.cost)}.")
    if made.experiment:
        print("The candidate passed. Read it with `hames harness review`, then apply it:")
        print(f"  hames lab promote {made.experiment}")
    else:
        print_text(f"Nothing is proposed, and the harness is as it was. {made.reason}".strip())
