"""`hames lab import`."""

import contextlib
import math
from collections.abc import Sequence

import msgspec

from hames.config import UsageError
from hames.lab.bench import note_end
from hames.lab.imports.record import Options, imported
from hames.lab.imports.sources import read_sources
from hames.lab.ledger import Ledger
from hames.lab.run import Stop
from hames.lab.thresholds import Thresholds
from hames.lab.verdicts.history import reported
from hames.ui.commands.lab import between, this_user
from hames.ui.commands.lab_report import add_outputs, check_outputs, gate_code, show
from hames.ui.terminal import Parser
from hames.wire.text import encodable, user_path

_OWN_HEADERS = (b"set,variant,", b"variant,task,repeat,score,status,")


def import_(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab import",
        description="Judge trials that ran elsewhere: Harbor's jobs, verifiers' runs, or tables "
        "with the columns task, variant and score.",
    )
    add = parser.add_argument
    add(
        "results",
        nargs="+",
        metavar="[NAME=]PATH",
        help="a folder or a file; NAME is its variant's",
    )
    add("--baseline", metavar="NAME", default="", help="default: the one so named, or the first")
    add("--name", default="imported", help="of the experiment, in the ledger")
    add("--score", metavar="NAME", default="", help="the reward or column, if there are several")
    scale = parser.add_mutually_exclusive_group().add_argument
    scale("--max-score", metavar="N", type=between(1e-9, 1e15), default=1.0, help="default 1")
    scale("--unbounded", action="store_true", help="scores have no upper bound")
    add("--shared-tasks", action="store_true", help="leave out tasks that some variant lacks")
    add("--threshold", metavar="KEY=VALUE", action="append", default=[], help="as in [thresholds]")
    add_outputs(parser)
    args = parser.parse_intermixed_args(argv)
    check_outputs(args, [], kept=[user_path(each.rpartition("=")[2]) for each in args.results])
    for name in filter(None, (args.csv, args.trials)):
        if _holds_results(name):
            raise UsageError(
                f"{name} holds results, and a report would overwrite it. To print the report, put "
                "--csv or --trials after the files."
            )
    user = this_user()
    results = read_sources(args.results, args.score)
    options = Options(
        name=encodable(args.name),
        project=str(user.cwd),
        sources=tuple(map(encodable, args.results)),
        baseline=args.baseline,
        max_score=math.inf if args.unbounded else args.max_score,
        shared_tasks=args.shared_tasks,
        thresholds=_thresholds(args.threshold),
    )
    plan, trials = imported(results, options)
    ledger = Ledger(user.home)
    if not (run := ledger.run_of(plan)).trials:
        with run.locked():
            ledger.begin(run)
            run.add(*trials)
            run.charge(sum((trial.usage for trial in trials[1:]), trials[0].usage))
            note_end(ledger, run, Stop("finished"))
    show(run, report := reported(ledger, run), args)
    return gate_code(report, args)


def _thresholds(pairs: Sequence[str]) -> Thresholds:
    table = {
        key.strip(): value.strip() for key, _, value in (each.partition("=") for each in pairs)
    }
    try:
        return msgspec.convert(table, Thresholds, strict=False)
    except msgspec.ValidationError as error:
        keys = ", ".join(Thresholds.__struct_fields__)
        raise UsageError(f"--threshold: {str(error).replace('$.', '')}. It takes {keys}.") from None


def _holds_results(name: str) -> bool:
    """As in `--csv *.csv`. A report that hames wrote may be written again."""
    with contextlib.suppress(OSError, UsageError):
        if user_path(name).is_file():
            with user_path(name).open("rb") as file:
                is_ours = file.readline().startswith(_OWN_HEADERS)
            return not is_ours and bool(read_sources([name], ""))
    return False
