"""`hames lab ablate`."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from hames.lab.ablate import ablation
from hames.lab.experiment import baseline_on
from hames.lab.prepare import prepare
from hames.lab.tasks import STARTER
from hames.ui import flags
from hames.ui.commands.lab import between, this_user, write_new
from hames.ui.terminal import Parser, warn
from hames.wire.text import user_path


def ablate(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab ablate",
        description="Write the experiment that takes away one part of the harness at a time. "
        "The flags of a run make its baseline; --max-cost and --max-tokens, its budget.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("tasks", nargs="*", default=[STARTER], help="task files or folders, or an experiment")
    add("-o", "--output", metavar="FILE", help="a new file (default: print it)")
    add("--repeats", metavar="N", type=between(1, 10_000), help="of each task (default 3)")
    add("--grid", metavar="MODEL", action="append", default=[], help="cross with this model too")
    flags.add_settings(parser)
    args = parser.parse_intermixed_args(argv)
    user = this_user(args.cwd)
    experiment, found = baseline_on(
        args.tasks, flags.settings_of(args), args.repeats, user.task_readers
    )
    prepared = prepare(experiment, found, user)
    paths = list(found.sources)
    to_file = args.output not in (None, "", "-")
    if to_file:  # so that the folder can be moved, or committed
        beside = user_path(args.output).resolve().parent
        paths = [os.path.relpath(p, beside) if Path(p).is_relative_to(beside) else p for p in paths]
    experiment = replace(experiment, tasks=paths if len(paths) > 1 else paths[0])
    text = ablation(experiment, prepared, args.grid, user)
    write_new(args.output, text)
    if to_file:
        name = shlex.quote(args.output)
        warn(f"Wrote {args.output}. For its cost: hames lab run {name} --dry-run")
    return 0
