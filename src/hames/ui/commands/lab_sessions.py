"""`hames lab tasks from-sessions`: make tasks of past gated sessions. `--prove` then runs them."""

import argparse
import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hames.config import HamesError, UsageError, load_settings, project_root
from hames.harness import Change
from hames.lab.sessions import proof
from hames.lab.sessions.building import Builder, SessionSet, project_requests, usual_folder
from hames.lab.sessions.requests import Request
from hames.lab.states import PENDING
from hames.lab.user import User, as_plain
from hames.ui import flags
from hames.ui.commands.lab import add_pool_flags, between, require_extra, this_user
from hames.ui.terminal import Parser, print_json, print_text, warn
from hames.wire.text import counted, encodable, first_few, one_line, user_path

_NOT_PROVED = 3
_LISTED_APART = 10  # requests that are left out for one reason
_NOT_RUN = {"proved": False, "experiment": None, "report": None, "objection": "", "next": ()}


def from_sessions(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    settings = flags.settings_of(args)
    user = this_user(args.cwd)
    user = replace(user, cwd=project_root(user.cwd))
    _require_sense(args, settings)
    changes = proof.waiting_changes(user, args.prove) if args.prove else []
    builder = Builder(
        user,
        _output(args.output, user),
        as_plain(load_settings(user.home, Path("/"), settings)[0]),
        args.limit,
        [_in_project(name, user) for name in args.copy],
        (lambda _: None) if args.quiet else warn,
    )
    requests, unreadable = project_requests(user)
    made = asyncio.run(builder.refresh(requests))
    made.skipped |= unreadable
    taught = proof.learned_from(user, changes, requests, made)
    ids = [id for id in made.tasks if id not in taught]
    facts = {
        "folder": encodable(str(made.folder)),
        "tasks": ids,
        "clusters": len({made.tasks[id].cluster for id in ids}),
        "skipped": {id: encodable(why) for id, why in (made.skipped | taught).items()},
        "withheld": sorted({name for id in ids for name in made.tasks[id].withheld}),
    }
    if not args.json:
        _print_set(facts, requests)
    if args.prove and made.tasks:
        newest = next(request for request in requests if request.id in made.tasks)
        return _prove(args, user, proof.with_model(settings, newest, user), changes, made, facts)
    if args.json:
        print_json(facts)
    if not made.tasks:
        raise HamesError(
            f"No session in {user.cwd} makes a task. That takes a run whose gate fails at first, "
            'such as: hames --gate "pytest -q" --protect "tests/**" -p "fix the failing test"'
        )
    if not args.json:
        print("To test a waiting change on them, add --prove.")
    return 0


def _parser() -> Parser:
    parser = Parser(
        prog="hames lab tasks from-sessions",
        description="Make a task of each request in this project whose gates failed at first. "
        "With --prove, run them with and without a waiting harness change. The model is that of "
        "the newest task's session, unless you name one. --max-cost and --max-tokens are for all "
        "trials together.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    about = "an id from `hames harness review` (default: all that wait, together)"
    add("--prove", metavar="CHANGE", nargs="?", const=PENDING, help=about)
    add("-o", "--output", metavar="FOLDER", help="outside the project (default: in hames's home)")
    add("--limit", metavar="N", type=between(1, 10_000), default=50, help="newest tasks (50)")
    about = "an ignored file or folder that the gates need, such as .env"
    add("--copy", metavar="PATH", action="append", default=[], help=about)
    add("--repeats", metavar="N", type=between(1, 10_000), help="of each task (3)")
    add("--anyway", action="store_true", help="run though the tasks are too few to show a gain")
    add("--dry-run", action="store_true", help="make the tasks, and only estimate the proof's cost")
    add_pool_flags(parser)
    add("--json", action="store_true", help="print one object")
    flags.add_settings(parser)
    return parser


def _require_sense(args: argparse.Namespace, settings: Mapping[str, Any]) -> None:
    if given := [key for key in ("gates", "protect", "held_out") if key in settings]:
        raise UsageError(f"Each task has the {given[0]} setting of its session. Leave that out.")
    if args.prove:
        require_extra()
    elif args.prove == "":
        raise UsageError("--prove got an empty id. `hames harness review` lists the changes.")
    elif args.dry_run or args.anyway or args.repeats:
        raise UsageError("--dry-run, --anyway and --repeats go with --prove. Add that.")


def _output(name: str | None, user: User) -> Path:
    if not name:
        return usual_folder(user)
    if (folder := user_path(name).resolve()).is_relative_to(user.cwd):
        raise UsageError(
            f"{name} is in the project, where later sessions would take the tasks for its files. "
            "Name a folder outside it."
        )
    return folder


def _in_project(name: str, user: User) -> Path:
    path = Path(os.path.abspath(user_path(name)))
    path = path.parent.resolve() / path.name
    if user.cwd not in path.parents or not os.path.lexists(path) or ".git" in path.parts:
        raise UsageError(f"--copy takes a file or folder in {user.cwd}, and {name} is not one.")
    return path


def _print_set(facts: Mapping[str, Any], requests: Sequence[Request]) -> None:
    titles = {request.id: f" ({one_line(request.text, 40)})" for request in requests}
    by_reason: dict[str, list[str]] = {}
    for id, why in facts["skipped"].items():
        by_reason.setdefault(why.rstrip("."), []).append(id)
    for why, ids in by_reason.items():
        names = [id + titles.get(id, "") for id in ids]
        if len(ids) > _LISTED_APART:
            names = [f"{counted(len(ids), 'request')} ({first_few(ids, 5)}; --json names all)"]
        print_text("\n".join(f"Left out {name}: {why}." for name in names))
    if facts["withheld"]:
        print_text(f"The tasks lack {first_few(facts['withheld'], 5)}, which may hold secrets.")
    sizes = counted(len(facts["tasks"]), "task"), counted(facts["clusters"], "cluster")
    print_text(f"{' in '.join(sizes)}, in {facts['folder']}")


def _prove(
    args: argparse.Namespace,
    user: User,
    settings: Mapping[str, Any],
    changes: Sequence[Change],
    made: SessionSet,
    facts: dict[str, Any],
) -> int:
    # These need the `lab` extra.
    from hames.lab.promotion import objection
    from hames.ui.commands.lab_report import print_report
    from hames.ui.commands.lab_spending import bench_for, dry_run, exit_code, until_signalled

    facts["changes"] = [change.id for change in changes]
    prepared = None
    if ids := set(facts["tasks"]):
        shape = args.prove, settings, args.repeats, args.limit
        experiment, prepared = proof.design(user, made, ids, *shape)
    facts["too_few"] = too_few = proof.too_few(prepared, facts["clusters"], len(changes))
    if not args.json:
        print_text("\n".join(["", *(f"Testing {c.id}: {c.summary}" for c in changes)]))
        if too_few:
            print_text(too_few)
    if not prepared or (too_few and not (args.anyway or args.dry_run)):
        if args.json:
            print_json(facts | _NOT_RUN)
        else:
            print("Nothing was run." + (" --anyway runs the trials." if prepared else ""))
        return 0 if args.dry_run else _NOT_PROVED
    sys.stdout.flush()  # before the progress, which goes to stderr
    bench = bench_for(args, experiment, str(user.cwd))
    bench.say(f"The model is {prepared.settings['baseline'].get('model')}.")
    if args.dry_run:
        dry_run(prepared, bench, json=args.json, again=False, beside=facts)
        return 0
    run, report = until_signalled(bench, bench.run_plan(prepared))
    cause = objection(report, proof.VARIANT)
    commands = [] if cause else proof.commands_to_apply(user, run)
    if args.json:
        outcome = {"experiment": run.id, "report": report, "objection": cause, "next": commands}
        print_json(facts | {"proved": not cause} | outcome)
    else:
        print()
        print_report(report)
        _print_next(cause, commands, run.id)
    return (exit_code(report.status) or _NOT_PROVED) if cause else 0


def _print_next(cause: str, commands: list[str], id: str) -> None:
    if cause:
        print_text(f"\nNot proved: {cause}. The change still waits.")
        print(f"To read the trials: hames lab report {id} --html proof.html")
        return
    print("\nThe change helped on your own work.")
    if len(commands) > 1:
        print("This project has judged changes on other terms before, so approve these first.")
    print_text("\n".join(["To apply it:", *(f"  {command}" for command in commands)]))
