"""`hames lab tasks` and `hames lab ablate`: getting to an experiment. Neither calls a model."""

import argparse
import asyncio
import contextlib
import json
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from hames.config import HamesError, UsageError, duration, load_settings, override
from hames.lab.ablate import ablation
from hames.lab.experiment import Experiment, checked, read_experiment
from hames.lab.mining import mine
from hames.lab.plan import prepare
from hames.lab.tasks import STARTER, TaskSet, load_tasks
from hames.lab.tasks.aggregate import aggregation_tasks, labelled
from hames.lab.tasks.from_git import DEFAULT_TEST, History
from hames.ui import flags
from hames.ui.commands.lab import this_user
from hames.ui.terminal import Parser, complain, inert, print_json, print_table
from hames.wire.text import one_line, user_path

N = TypeVar("N", int, float)


def between(low: N, high: N) -> Callable[[str], N]:
    def number(text: str) -> N:
        if not low <= (value := type(low)(text)) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low:,} to {high:,}")
        return value

    return number


def experiment_on(
    sources: list[str], settings: dict[str, Any], repeats: int | None
) -> tuple[Experiment, TaskSet]:
    """A baseline alone: from tasks and flags, or from an experiment file with flags over it."""
    first, base = user_path(sources[0]), Path.cwd()
    if len(sources) == 1 and first.suffix.lower() == ".toml":
        given, base = read_experiment(first), first.resolve().parent
    else:
        given = Experiment(tasks=sources, name=first.stem, repeats=3)
    baseline = override(given.baseline, checked(settings, "the flags", Path.cwd()))
    experiment = replace(
        given, baseline=baseline, variants={}, grid={}, repeats=repeats or given.repeats
    )
    return experiment, load_tasks(given.sources, base)


def ablate(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab ablate",
        description="Write the experiment that takes away one part of the harness at a time. "
        "The flags of a run make its baseline.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("tasks", nargs="*", default=[STARTER], help="task files or folders, or an experiment")
    add("-o", "--output", metavar="FILE", help="a new file (default: print it)")
    add("--repeats", metavar="N", type=between(1, 10_000), help="of each task (default 3)")
    add("--grid", metavar="MODEL", action="append", default=[], help="cross with this model too")
    flags.add_settings(parser)
    args = parser.parse_intermixed_args(argv)
    experiment, found = experiment_on(args.tasks, flags.settings_of(args), args.repeats)
    prepared = prepare(experiment, found, this_user(args.cwd))
    paths = list(found.sources)
    if args.output:  # so that the folder can be moved, or committed
        beside = Path(args.output).resolve().parent
        paths = [os.path.relpath(p, beside) if Path(p).is_relative_to(beside) else p for p in paths]
    text = ablation(
        replace(experiment, tasks=paths if paths[1:] else paths[0]), prepared, args.grid
    )
    _write(args.output, text)
    if args.output:
        complain(f"Wrote {args.output}. For its cost: hames lab run {args.output} --dry-run")
    return 0


def tasks(argv: list[str]) -> int:
    makers = {"from-git": _from_git, "from-csv": _from_csv}
    if argv and argv[0] in makers:
        return makers[argv[0]](argv[1:])
    parser = Parser(
        prog="hames lab tasks",
        usage="hames lab tasks [check] [TASKS …] [--json]\n"
        "       hames lab tasks from-git [REPOSITORY] -o FOLDER [--help]\n"
        "       hames lab tasks from-csv FILE [-o FILE] [--help]",
        description="Read a task set, name every bad row, and say what is in it.",
    )
    parser.add_argument("tasks", nargs="*", default=[STARTER], help="files or folders")
    parser.add_argument("--json", action="store_true", help="with every task")
    args = parser.parse_intermixed_args(argv[argv[:1] in (["check"], ["list"]) :])
    found = load_tasks(args.tasks, Path.cwd())
    if args.json:
        keys = ("id", "prompt", "answer", "grader", "group", "cluster", "public")
        rows = [{key: getattr(task, key) for key in keys} for task in found.tasks]
        print_json({"version": found.version, "tasks": rows})
        return 0
    clusters = len({task.cluster or (task.id,) for task in found.tasks})
    print(f"{len(found.tasks):,} tasks in {clusters:,} clusters; version {found.version}\n")
    kinds = Counter((task.public or "own", task.group, task.grader) for task in found.tasks)
    print_table(["set", "group", "grader", "tasks"], [[*k, n] for k, n in sorted(kinds.items())])
    return 0


def _from_csv(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab tasks from-csv",
        description="Make long aggregation tasks from texts with labels.",
    )
    add = parser.add_argument
    add("file", help="CSV or JSON Lines")
    add("-o", "--output", metavar="FILE", help="a new .jsonl file (default: print it)")
    add("--text", metavar="COLUMN", help="default: text, or the like")
    add("--label", metavar="COLUMN", help="default: label, category, or the like")
    add("--contexts", metavar="N", type=between(1, 10_000), default=20, help="up to 4 tasks each")
    add("--size", metavar="N", type=between(2, 10**7), default=200, help="texts in a context")
    add("--labels", metavar="N", type=between(2, 10**4), default=6, help="at least, in a context")
    add("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    items = labelled(Path(args.file), args.text, args.label)
    shape = {key: getattr(args, key) for key in ("contexts", "size", "labels", "seed")}
    rows = [json.dumps(row, ensure_ascii=False) for row in aggregation_tasks(items, **shape)]
    _write(args.output, "\n".join(rows) + "\n")
    complain(f"{len(rows)} tasks on {args.contexts} contexts, from {len(items):,} texts.")
    return 0


def _from_git(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab tasks from-git",
        description="Make a task of each commit whose tests fail without its fix and pass with it.",
    )
    add = parser.add_argument
    add("repository", nargs="?", default=".")
    add("-o", "--output", metavar="FOLDER", required=True, help="best kept outside the repository")
    add("--test", metavar="COMMAND", default=DEFAULT_TEST, help="default: %(default)s")
    add("--revision", default="HEAD", help="a commit or a range (default: HEAD)")
    add("--commits", metavar="N", type=between(1, 10**6), default=500, help="to look at (500)")
    add("--limit", metavar="N", type=between(1, 10**6), default=50, help="tasks to make (50)")
    add("--timeout", type=duration, default=600.0, help="of one run of the tests (10m)")
    add("--json", action="store_true")
    args = parser.parse_args(argv)
    user, history = this_user(), History(user_path(args.repository).resolve())
    out = user_path(args.output).resolve()
    out.mkdir(parents=True, exist_ok=True)
    commits = list(history.candidates(args.revision, args.commits))
    settings = msgspec.to_builtins(load_settings(user.home, Path("/"), {})[0])
    made, skipped = list[str](), dict[str, str]()

    async def work() -> None:
        mined = mine(history, commits, out, user, settings, args.test, args.timeout)
        async with contextlib.aclosing(mined):
            async for commit, why in mined:
                complain(f"{commit.id[:10]} {one_line(commit.message, 50)}: {why or 'a task'}")
                skipped.update({commit.id[:10]: why}) if why else made.append(commit.id[:10])
                if len(made) >= args.limit:
                    break

    asyncio.run(work())
    if args.json:
        print_json({"folder": str(out), "tasks": made, "skipped": skipped})
    if not made:
        raise HamesError(
            f"No task came of {len(commits)} commits that change both tests and code. "
            "If their tests do not run, give the command with --test."
        )
    if not args.json:
        print(
            inert(f"{len(made)} tasks are in {out}. Read each instruction.md: it is the commit's")
        )
        print("message, which may say too little, or give the fix away.")
    return 0


def _write(name: str | None, text: str) -> None:
    if not name:
        print(text, end="")
        return
    try:
        with open(name, "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{name} exists. Remove it, or choose another name.") from None
