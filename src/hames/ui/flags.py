"""The flags of a run, and the settings that they stand for."""

import argparse
import os
from typing import Any

from hames.config import assignment, check, merge
from hames.ui.subcommands import GROUPS
from hames.ui.terminal import Parser

_INTRODUCTION = """\
An agent with one tool: a persistent IPython kernel.

  hames                                   chat in the terminal
  hames -p "fix the failing test"         run one task, and print the answer
  cat huge.log | hames -p "what failed?"  give it piped input, or an @FILE
  hames --detach --worktree --gate "pytest -q" --protect "tests/**" "fix it"
                                          work unattended until the tests pass"""
_UNATTENDED = "Work unattended"

# flag: (setting, placeholder, help). A placeholder in a list repeats; None is a switch.
_Flags = dict[str, tuple[str, str | list[str] | None, str]]
_BY_HEADING: dict[str, _Flags] = {
    _UNATTENDED: {
        "--gate --autonomous-gate": ("gates", ["COMMAND"], "must pass before the work is done"),
        "--protect": ("protect", ["GLOB"], "files that the agent cannot change"),
        "--held-out": ("held_out", "DIR", "checks that only gates read, as $HAMES_HELD_OUT"),
        "--autonomous": ("autonomous", None, "nobody is watching; a gate or goal implies it"),
    },
    "Set limits (sub-agents and resumes count too)": {
        "--max-turns": ("max_turns", "N", "model turns"),
        "--max-tokens": ("max_tokens", "N", "input and output tokens, cached ones too"),
        "--max-cost": ("max_cost", "USD", "dollars; the model's price must be known"),
        "--max-time": ("max_time", "30m", "working time"),
        "--max-depth": ("max_depth", "N", "levels of sub-agents (default 3)"),
        "--max-agents": ("max_agents", "N", "sub-agents working at once; the rest queue"),
    },
    "Choose the model": {
        "-m --model": ("model", "PROVIDER/NAME", "see `hames models`"),
        "--thinking": ("thinking", "LEVEL", "off, minimal, low, medium, high, xhigh or max"),
        "--base-url": ("base_url", "URL", "your own server, as for -m openai-chat/NAME"),
        "--context-window": ("context_window", "N", "the model's window, in tokens"),
        "--tool-mode": ("tool_mode", "auto|native|text", "text: for models without tool calls"),
        "--temperature": ("temperature", "T", "sampling temperature, from 0 to 2"),
        "--top-p": ("top_p", "P", "sample from this share of the probability"),
        "--seed": ("seed", "N", "sampling seed, where the server takes one"),
    },
    "Confine the agent's code": {
        "--sandbox": ("sandbox", "MODE", "workspace (default), read-only, strict or off"),
        "--allow-write": ("allow_write", ["DIR"], "another folder that it may write"),
        "--no-network": ("network", None, "close the network"),
        "--allow-host": ("allow_hosts", ["HOST"], "close it except for this host, or `registries`"),
        "--allow-port": ("allow_ports", ["PORT"], "a TCP port that stays open when it is closed"),
        "--cell-timeout": ("cell_timeout", "SECONDS", "interrupt a cell of code after this"),
        "--frozen": ("frozen", None, "let it change no memory, note or skill"),
    },
    "Prime Agent's names": {  # accepted, but not shown
        "--autonomous-gate-retries": ("gate_retries", "N", argparse.SUPPRESS),
        "--autonomous-gate-timeout-ms": ("gate_timeout", "MS", argparse.SUPPRESS),
        "--autonomous-max-continuations": ("max_continuations", "N", argparse.SUPPRESS),
        "--autonomous-max-turns": ("max_turns", "N", argparse.SUPPRESS),
        "--autonomous-max-tokens": ("max_fresh_tokens", "N", argparse.SUPPRESS),
        "--autonomous-timeout-ms": ("max_time", "MS", argparse.SUPPRESS),
    },
}
_SETTINGS = {flags: spec for group in _BY_HEADING.values() for flags, spec in group.items()}


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """Leaves room for a flag and its help on one line."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=30)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        """Name the placeholder once. Before Python 3.13, argparse repeats it for each spelling."""
        flags = ", ".join(action.option_strings)
        if action.nargs == 0:
            return flags
        return f"{flags} {action.metavar or action.dest.upper()}"


def parser() -> Parser:
    made = Parser(
        prog="hames",
        usage="hames [-p] [FLAG …] [PROMPT] [@FILE …]\n       hames COMMAND [--help]",
        description=_INTRODUCTION,
        epilog=_commands(),
        formatter_class=_Formatter,
        allow_abbrev=False,
        add_help=False,
    )
    start = made.add_argument_group("Start a session")
    add = start.add_argument
    add("words", nargs="*", help=argparse.SUPPRESS)
    add("-p", "--print", action="store_true", help="no chat: print the answer on stdout")
    add("--detach", action="store_true", help="work in the background; print the session's id")
    add("--name", help="a name for the session")
    add("--worktree", action="store_true", help="work in a git worktree and branch of its own")
    plan = start.add_mutually_exclusive_group().add_argument
    plan("--plan", action="store_true", help="stay read-only until you accept a plan")
    plan("--accept-plan", action="store_true", help="with -c or -r: carry out its plan")
    past = made.add_argument_group("Continue one").add_mutually_exclusive_group().add_argument
    past("-c", "--continue", dest="latest", action="store_true", help="this folder's last session")
    past("-r", "--resume", metavar="SESSION", help="by id, unique prefix or name")
    past("--fork", metavar="SESSION", help="a copy of that session")
    add = made.add_argument_group("Choose the output").add_argument
    add(
        "--mode",
        choices=("text", "json", "acp"),
        default="text",
        metavar="text|json|acp",
        help="json: one event a line. acp: for editors",
    )
    add("--returns", metavar="SCHEMA.json", help="with -p: the answer is JSON that fits this")
    add("-q", "--quiet", action="store_true", help="no progress on stderr")
    add("--login", action="store_true", help=argparse.SUPPRESS)  # editors add it to --mode acp
    groups = add_settings(made)
    add = groups[_UNATTENDED].add_argument
    add("--goal", metavar="TEXT", help="keep working until this is achieved")
    add("--goal-budget", metavar="TOKENS", type=int, help="what the goal may spend")
    groups["Other"].add_argument("-h", "--help", action="help", help="show this text")
    return made


def _commands() -> str:
    lines = ["Commands (each has its own --help)"]
    for heading, group in GROUPS.items():
        lines += ["", f"{heading}:", *(f"  {name:<11} {text}" for name, (_, text) in group.items())]
    return "\n".join(lines)


def add_settings(to: argparse.ArgumentParser) -> "dict[str, argparse._ArgumentGroup]":
    """Add the flags that stand for settings, and return their groups by heading."""
    groups = {heading: to.add_argument_group(heading) for heading in (*_BY_HEADING, "Other")}
    for heading, group in _BY_HEADING.items():
        for flags, (_, shape, text) in group.items():
            kind: dict[str, Any] = {"action": "store_true", "default": None}
            if shape:
                repeats = isinstance(shape, list)
                kind = {"action": "append", "metavar": shape[0]} if repeats else {"metavar": shape}
            groups[heading].add_argument(*flags.split(), dest=flags, help=text, **kind)
    add = groups["Other"].add_argument
    add("--cwd", metavar="DIR", help="the working folder")
    add("--set", action="append", metavar="KEY=VALUE", help="any setting; see `hames settings`")
    return groups


def settings_of(args: argparse.Namespace) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in args.set or []:
        values = merge(values, check(assignment(pair), "--set"))
    for flags, (key, shape, _) in _SETTINGS.items():
        if (value := getattr(args, flags)) is None:
            continue
        if key == "held_out":
            value = _absolute(value)
        elif key == "allow_write":
            value = list(map(_absolute, value))
        elif key == "network":
            value = False
        elif shape == "MS":
            value = f"{value}ms"
        values |= check({key: value}, flags.removeprefix("-m ").split()[0])
        if flags.startswith("--autonomous-"):
            values["autonomous"] = True
    return values


def _absolute(path: str) -> str:
    """A flag's path is relative to the user's shell."""
    return os.path.abspath(os.path.expanduser(path))
