"""`hames lab run`."""

from msgspec.structs import replace

from hames.lab.experiment import read_experiment
from hames.lab.prepare import prepare
from hames.lab.tasks import load_tasks
from hames.ui.commands.lab_report import add_outputs, check_outputs, gate_code, show
from hames.ui.commands.lab_spending import (
    add_bench_flags,
    add_budget_flags,
    bench_for,
    dry_run,
    exit_code,
    until_signalled,
)
from hames.ui.terminal import Parser, warn
from hames.wire.text import encodable, user_path


def run(argv: list[str]) -> int:
    parser = Parser(prog="hames lab run", description="Run an experiment, or resume it.")
    add = parser.add_argument
    add("file", help="the experiment, in TOML")
    add("--again", action="store_true", help="start afresh, though it was run before")
    add("--reuse-older", action="store_true", help="reuse trials from before an upgrade too")
    add_budget_flags(parser)
    add_bench_flags(parser)
    add_outputs(parser)
    args = parser.parse_args(argv)
    path = user_path(args.file)
    experiment = read_experiment(path)
    experiment = replace(experiment, budget=experiment.budget.but(args.max_cost, args.max_tokens))
    bench = bench_for(args, experiment)
    bench.reuse_older = args.reuse_older
    readers = bench.user.task_readers(experiment)
    tasks = load_tasks(experiment.sources, path.resolve().parent, readers)
    for note in tasks.notes:
        warn(note)
    check_outputs(args, tasks.sources)
    prepared = prepare(experiment, tasks, bench.user, file=encodable(str(path.resolve())))
    if args.dry_run:
        dry_run(prepared, bench, json=args.json, again=args.again)
        return 0
    done, report = until_signalled(bench, bench.run_plan(prepared, again=args.again))
    show(done, report, args)
    return exit_code(report.status) or gate_code(report, args)
