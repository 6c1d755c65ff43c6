"""`hames lab regrade`."""

from hames.lab.ledger import Ledger
from hames.lab.regrade import prepare_regrade
from hames.ui.commands.lab import WHICH, add_pool_flags, this_user
from hames.ui.commands.lab_report import add_outputs, check_outputs, gate_code, show
from hames.ui.commands.lab_spending import add_budget_flags, bench_for, exit_code, until_signalled
from hames.ui.terminal import Parser


def regrade(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab regrade",
        description="Grade an experiment's replies and files again, by its tasks and judge as they "
        "are now. The result is a new experiment; the old one stays.",
    )
    add = parser.add_argument
    add("experiment", nargs="?", help=f"{WHICH} (default: the latest)")
    add("--tasks", metavar="PATH", action="append", default=[], help="in place of its own")
    add_budget_flags(parser)
    add_pool_flags(parser)
    add_outputs(parser)
    args = parser.parse_args(argv)
    user = this_user()
    earlier = Ledger(user.home).find(args.experiment)
    prepared, experiment = prepare_regrade(earlier, args.tasks, user)
    check_outputs(args, prepared.plan.sources)
    bench = bench_for(args, experiment)
    bench.budget = bench.budget.but(args.max_cost, args.max_tokens)
    done, report = until_signalled(bench, bench.regrade(prepared, earlier))
    show(done, report, args)
    return exit_code(report.status) or gate_code(report, args)
