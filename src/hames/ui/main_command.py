"""Turn a command line into a run: choose the session, the prompt and the front end."""

import argparse
import contextlib
import itertools
import os
import re

from hames.agent import Opening
from hames.config import HamesError, Home, UsageError, working_folder
from hames.host import Result
from hames.journal import catalog
from hames.ui import flags
from hames.ui.attaching import attached_file, piped_input, prompt_from, split_words
from hames.ui.launch import Launch
from hames.ui.returning import read_schema
from hames.ui.subcommands import COMMANDS, run_command
from hames.ui.terminal import interactive, print_json, split_at_dashes
from hames.wire.text import did_you_mean, encodable


def run_main(argv: list[str]) -> int:
    before, after = split_at_dashes(argv)
    try:
        args = flags.parser().parse_intermixed_args(before)
        args.words += after
        return _run(args)
    except (HamesError, OSError, KeyboardInterrupt) as error:
        if "--mode=json" in argv or ("--mode", "json") in itertools.pairwise(argv):
            stopped = isinstance(error, KeyboardInterrupt)
            print_json(Result("", "interrupted" if stopped else "error", encodable(str(error))))
        raise


def _run(args: argparse.Namespace) -> int:
    home = Home.find(os.environ)
    settings = flags.settings_of(args)
    if args.returns is not None and (args.detach or not (args.print or args.mode == "json")):
        raise UsageError("--returns is for a run that prints its answer: use it with -p.")
    if args.login:
        model = settings.get("model")
        return run_command("login", [model.partition("/")[0]] if model else [])
    if args.mode == "acp":
        from hames.ui.acp import serve

        named = (args.latest, args.resume, args.fork, args.name, args.accept_plan)
        if args.words or args.goal or args.detach or any(named):
            raise UsageError(
                "With --mode acp the editor chooses sessions and prompts. Leave out the prompt, "
                "--goal, --accept-plan, --detach, -c, -r, --fork and --name."
            )
        return serve(home, settings, _modes(args))
    words, files = split_words(args.words)
    headless = args.print or args.mode == "json"
    _refuse_commands(words, asked_for=args.print)
    if args.goal_budget is not None and (args.goal is None or args.goal_budget < 1):
        raise UsageError("--goal-budget takes a number of tokens above 0, and needs --goal.")
    if not (headless or args.detach or interactive()):
        raise UsageError('There is no terminal for the chat. For a headless run: hames -p "PROMPT"')

    prompt = _without_plan_command(args, encodable(" ".join(words)).strip())
    if args.accept_plan and not (args.latest or args.resume or args.fork):
        raise UsageError(
            "--accept-plan needs the session that made the plan. Add -c or -r SESSION."
        )
    if args.accept_plan and not (headless or args.detach):
        raise UsageError("--accept-plan goes with -p or --detach. In the chat, type /plan accept.")
    opening, session = _opening(home, args, settings, unattended=headless or args.detach)
    launch = Launch(home, opening, session, prompt, accepts_plan=args.accept_plan)
    launch.goal = args.goal and encodable(args.goal)
    launch.goal_budget = args.goal_budget
    launch.returns = None if args.returns is None else read_schema(args.returns)
    with contextlib.ExitStack() as spools:
        attachments = [spools.enter_context(attached_file(home, opening, name)) for name in files]
        if piped := spools.enter_context(piped_input(home, opening)):
            if launch.prompt or launch.goal:
                attachments.insert(0, piped)
            else:
                launch.prompt = prompt_from(piped)
        launch.attachments = tuple(attachments)
        idle = not (launch.prompt or launch.goal)
        has_work = opening.resume or args.accept_plan
        if idle and (files or ((headless or args.detach) and not has_work)):
            raise UsageError('There is no prompt. Say what to do: hames -p "fix the failing test"')
        if args.detach:
            from hames.ui.detach import detach

            return detach(launch, json=args.mode == "json")
        if headless:
            from hames.ui.headless import run

            return run(launch, json=args.mode == "json", quiet=args.quiet)
        from hames.ui.tui import chat

        return chat(launch)


def _without_plan_command(args: argparse.Namespace, prompt: str) -> str:
    """Read a prompt that starts with /plan as the flag, so that it never runs without the hold."""
    if not (typed := re.fullmatch(r"/plan(?:\s+(.*))?", prompt, re.S)):
        return prompt
    task = typed[1] or ""
    if task.lower() in ("accept", "reject", "off"):
        raise UsageError(f"From a shell, that is: hames command SESSION plan {task.lower()}")
    args.plan = True
    return task


def _refuse_commands(words: list[str], asked_for: bool) -> None:
    """A misplaced or mistyped subcommand must not become a paid prompt."""
    if words and not asked_for:
        if words[0].lower() in COMMANDS:
            raise UsageError(
                f"`{words[0].lower()}` is a command, and comes first: hames {words[0].lower()} …. "
                "To send it as a prompt, quote the whole prompt, or use -p."
            )
        if len(words[0]) > 2 and " " not in words[0] and len(words) == 1:
            from difflib import get_close_matches

            if get_close_matches(words[0].lower(), COMMANDS, cutoff=0.8):
                raise UsageError(
                    f"Unknown command {words[0]!r}.{did_you_mean(words[0], [*COMMANDS])}"
                )


def _modes(args: argparse.Namespace) -> tuple[str, ...]:
    return tuple(mode for mode in ("plan", "worktree") if getattr(args, mode))


def _opening(
    home: Home, args: argparse.Namespace, settings: dict[str, object], *, unattended: bool
) -> tuple[Opening, str | None]:
    here = working_folder(args.cwd or ".") if args.cwd or not (args.resume or args.fork) else None
    found = None
    if args.latest and here:
        found = catalog.latest(home, here)
    elif (name := args.resume if args.fork is None else args.fork) is not None:
        found = catalog.find(home, name)
    resumed = found if args.fork is None else None
    if resumed and resumed.id != resumed.root and args.name:
        raise UsageError(f"--name is for a root session. Use: hames rename {resumed.id} NAME")
    opening = Opening(
        cwd=str(here) if args.cwd or not found else None,
        settings=settings,
        resume=resumed and resumed.root,
        fork=(found.root, found.id) if found and not resumed else None,
        name=args.name,
        modes=_modes(args),
        unattended=unattended,
    )
    return opening, resumed and resumed.id
