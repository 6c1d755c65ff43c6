"""The flags of a run, and the settings that they stand for."""

import argparse
import os
from typing import Any

from hames.config import assignment, check, merge
from hames.ui.subcommands import COMMANDS
from hames.ui.terminal import Parser

# flag: (setting, placeholder, help). A placeholder in a list repeats; None is a switch.
_SETTINGS: dict[str, tuple[str, str | list[str] | None, str]] = {
    "-m --model": ("model", "PROVIDER/NAME", "see `hames models`"),
    "--base-url": ("base_url", "URL", "a server for openai-chat, openai-responses and others"),
    "--context-window": ("context_window", "N", "the model's window, in tokens"),
    "--thinking": ("thinking", "LEVEL", "off, minimal, low, medium, high, xhigh or max"),
    "--tool-mode": ("tool_mode", "auto|native|text", "text: fenced Python blocks are the cells"),
    "--temperature": ("temperature", "T", "sampling temperature, from 0 to 2"),
    "--top-p": ("top_p", "P", "sample from this share of the probability"),
    "--seed": ("seed", "N", "sampling seed, where the server takes one"),
    "--cell-timeout": ("cell_timeout", "SECONDS", "interrupt a cell after this"),
    "--max-turns": ("max_turns", "N", "limits hold for the whole tree, and across resumes"),
    "--max-tokens": ("max_tokens", "N", "input and output, cached ones too"),
    "--max-cost": ("max_cost", "USD", "needs a known price"),
    "--max-time": ("max_time", "30m", "working time"),
    "--max-depth": ("max_depth", "N", "levels of sub-agents (default 3)"),
    "--max-agents": ("max_agents", "N", "children working at once; the rest queue"),
    "--autonomous": ("autonomous", None, "work unattended until the gates pass"),
    "--gate --autonomous-gate": ("gates", ["COMMAND"], "must pass before the work is done"),
    "--protect": ("protect", ["GLOB"], "files that the agent cannot change"),
    "--held-out": ("held_out", "DIR", "readable by gates alone, as $HAMES_HELD_OUT"),
    "--sandbox": ("sandbox", "MODE", "workspace (default), read-only, strict or off"),
    "--no-network": ("network", None, "cut cells off the network"),
    "--allow-host": ("allow_hosts", ["HOST"], "close it but for this host, or `registries`"),
    "--allow-port": ("allow_ports", ["PORT"], "a TCP port that stays open then"),
    "--allow-write": ("allow_write", ["DIR"], "another folder that cells may write"),
    "--frozen": ("frozen", None, "no change to harness state"),
    # Prime Agent's names
    "--autonomous-gate-retries": ("gate_retries", "N", argparse.SUPPRESS),
    "--autonomous-gate-timeout-ms": ("gate_timeout", "MS", argparse.SUPPRESS),
    "--autonomous-max-continuations": ("max_continuations", "N", argparse.SUPPRESS),
    "--autonomous-max-turns": ("max_turns", "N", argparse.SUPPRESS),
    "--autonomous-max-tokens": ("max_fresh_tokens", "N", argparse.SUPPRESS),
    "--autonomous-timeout-ms": ("max_time", "MS", argparse.SUPPRESS),
}


def parser() -> Parser:
    listing = "\n".join(f"  {name:<11} {text}" for name, (_, text) in COMMANDS.items())
    made = Parser(
        prog="hames",
        usage="hames [-p] [OPTIONS] [PROMPT] [@FILE …]\n       hames COMMAND [--help]",
        description="An agent with one tool: a persistent IPython kernel. Piped input and @files\n"
        "become its variable `context`, however large.",
        epilog=f"commands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = made.add_argument
    add("words", nargs="*", help=argparse.SUPPRESS)
    add("-p", "--print", action="store_true", help="headless: the answer alone on stdout")
    add("--mode", choices=("text", "json", "acp"), default="text", help="json: one event a line")
    add("-q", "--quiet", action="store_true", help="no progress on stderr")
    add("--detach", action="store_true", help="start in the background, print the session's id")
    add("--login", action="store_true", help=argparse.SUPPRESS)  # editors add it to --mode acp
    add("--name", help="a name for the session")
    add("--returns", metavar="SCHEMA.json", help="with -p: the answer is JSON that fits this")
    add("--goal", metavar="TEXT", help="keep working until this is achieved")
    add("--goal-budget", metavar="TOKENS", type=int, help="what the goal may spend")
    add("--worktree", action="store_true", help="work in a git worktree and branch of its own")
    plan = made.add_mutually_exclusive_group().add_argument
    plan("--plan", action="store_true", help="stay read-only until you accept a plan")
    plan("--accept-plan", action="store_true", help="with -c or -r: carry out its plan")
    past = made.add_mutually_exclusive_group().add_argument
    past("-c", "--continue", dest="latest", action="store_true", help="this folder's last session")
    past("-r", "--resume", metavar="SESSION", help="by id, unique prefix or name")
    past("--fork", metavar="SESSION", help="continue in a copy")
    add_settings(made)
    return made


def add_settings(to: argparse.ArgumentParser) -> None:
    to.add_argument("--cwd", metavar="DIR", help="the working folder")
    for flags, (_, shape, text) in _SETTINGS.items():
        kind: dict[str, Any] = {"action": "store_true", "default": None}
        if shape:
            repeats = isinstance(shape, list)
            kind = {"action": "append", "metavar": shape[0]} if repeats else {"metavar": shape}
        to.add_argument(*flags.split(), dest=flags, help=text, **kind)
    to.add_argument("--set", action="append", metavar="KEY=VALUE", help="see `hames settings`")


def settings_of(args: argparse.Namespace) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in args.set or []:
        values = merge(values, check(assignment(pair), "--set"))
    for flags, (key, shape, _) in _SETTINGS.items():
        if (value := getattr(args, flags)) is None:
            continue
        if key in ("allow_write", "held_out"):  # relative to the user's shell
            value = _absolute(value) if key == "held_out" else list(map(_absolute, value))
        value = f"{value}ms" if shape == "MS" else False if flags == "--no-network" else value
        values |= check({key: value}, flags.split()[-1 if flags.startswith("-m") else 0])
        if flags.startswith("--autonomous-"):
            values["autonomous"] = True
    return values


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
