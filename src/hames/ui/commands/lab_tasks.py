"""`hames lab tasks`: check a task set, or make one."""

import asyncio
import contextlib
import json
from collections import Counter
from pathlib import Path

import msgspec

from hames.config import HamesError, UsageError, duration, load_settings
from hames.lab.experiment import baseline_on
from hames.lab.mining import mine
from hames.lab.tasks import STARTER
from hames.lab.tasks.aggregate import aggregation_tasks, labelled
from hames.lab.tasks.from_git import DEFAULT_TEST, History
from hames.ui.commands.lab import between, this_user, write_new
from hames.ui.commands.lab_sessions import from_sessions
from hames.ui.terminal import Parser, print_json, print_table, print_text, warn
from hames.wire.text import counted, did_you_mean, one_line, user_path


def tasks(argv: list[str]) -> int:
    makers = {"from-git": _from_git, "from-csv": _from_csv, "from-sessions": from_sessions}
    if argv and argv[0] in makers:
        return makers[argv[0]](argv[1:])
    parser = Parser(
        prog="hames lab tasks",
        usage="hames lab tasks [check] [TASKS …] [--json]\n"
        "       hames lab tasks from-git [REPOSITORY] -o FOLDER [--help]\n"
        "       hames lab tasks from-csv FILE [-o FILE] [--help]\n"
        "       hames lab tasks from-sessions [--prove [CHANGE]] [--help]",
        description="Read a task set, name every bad row, and say what is in it.",
    )
    parser.subcommands = ("check", *makers)
    parser.add_argument(
        "tasks", nargs="*", default=[STARTER], help="files, folders or an experiment"
    )
    parser.add_argument("--json", action="store_true", help="with every task")
    args = parser.parse_intermixed_args(argv[1:] if argv[:1] in (["check"], ["list"]) else argv)
    first = args.tasks[0]
    if not user_path(first).exists() and (hint := did_you_mean(first, [*makers])):
        raise UsageError(f"There is no file or command {first!r}.{hint}")
    _, found = baseline_on(args.tasks, {}, None, this_user(None).task_readers)
    for note in found.notes:
        warn(note)
    if args.json:
        keys = ("id", "prompt", "answer", "grader", "group", "cluster", "public")
        rows = [{key: getattr(task, key) for key in keys} for task in found.tasks]
        print_json({"version": found.version, "tasks": rows})
        return 0
    sizes = counted(len(found.tasks), "task"), counted(found.clusters, "cluster")
    print(f"{' in '.join(sizes)}; version {found.version}\n")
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
    items = labelled(user_path(args.file), args.text, args.label)
    shape = {key: getattr(args, key) for key in ("contexts", "size", "labels", "seed")}
    rows = [json.dumps(row, ensure_ascii=False) for row in aggregation_tasks(items, **shape)]
    write_new(args.output, "\n".join(rows) + "\n")
    warn(f"{len(rows)} tasks on {counted(args.contexts, 'context')}, from {len(items):,} texts.")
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
    user = this_user()
    history = History(user_path(args.repository).resolve())
    out = user_path(args.output).resolve()
    commits = list(history.candidates(args.revision, args.commits))
    settings = msgspec.to_builtins(load_settings(user.home, Path("/"), {})[0])
    made = list[str]()
    skipped = dict[str, str]()

    async def work() -> None:
        mined = mine(history, commits, out, user, settings, args.test, args.timeout)
        async with contextlib.aclosing(mined):
            async for commit, why in mined:
                warn(f"{commit.id[:10]} {one_line(commit.message, 50)}: {why or 'a task'}")
                if why:
                    skipped[commit.id[:10]] = why
                else:
                    made.append(commit.id[:10])
                if len(made) >= args.limit:
                    break

    if commits:
        out.mkdir(parents=True, exist_ok=True)
        asyncio.run(work())
    if args.json:
        print_json({"folder": str(out), "tasks": made, "skipped": skipped})
    if not commits:
        raise HamesError(
            f"No commit of the last {args.commits:,} changes both tests and code. "
            "Try another --revision, or more --commits."
        )
    if not made:
        raise HamesError(
            f"No task could be made from {counted(len(commits), 'commit')} to both tests and code. "
            "If their tests do not run, give the command with --test."
        )
    if not args.json:
        print_text(f"Wrote {counted(len(made), 'task')} to {out}.")
        print("Read each instruction.md: a commit's message may say too little, or give the fix.")
    return 0
