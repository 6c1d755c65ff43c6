"""`hames lab` and `hames improve`: which subcommand, and what they all share."""

import importlib
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from hames.config import Home, UsageError, working_folder
from hames.wire.text import did_you_mean

if TYPE_CHECKING:
    from hames.lab.plan import User

# name: the module that has a function of that name, and a line of help
SUBCOMMANDS = {
    "run": ("lab_run", "run an experiment, or go on with it"),
    "report": ("lab_results", "an experiment's result: a table, JSON, CSV or HTML"),
    "ablate": ("lab_tasks", "write the experiment that takes away one part at a time"),
    "tasks": ("lab_tasks", "check a task set, or make one from git history or a labelled CSV"),
    "ledger": ("lab_results", "every experiment so far"),
    "promote": ("lab_results", "put in force what an experiment has shown to help, or undo that"),
}
_EXTRA = ("numpy", "scipy", "matplotlib", "dateutil")


def lab(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help"):
        print("usage: hames lab COMMAND [--help]\n\ncommands:")
        print("\n".join(f"  {name:<8} {text}" for name, (_, text) in SUBCOMMANDS.items()))
        print("\nA first experiment:\n  hames lab ablate starter -m MODEL -o first.toml")
        print("  hames lab run first.toml --dry-run")
        return 0
    if argv[0] not in SUBCOMMANDS:
        hint = did_you_mean(argv[0], [*SUBCOMMANDS]) or " See `hames lab --help`."
        raise UsageError(f"There is no command `hames lab {argv[0]}`.{hint}")
    return _call(SUBCOMMANDS[argv[0]][0], argv[0], argv[1:])


def improve(argv: list[str]) -> int:
    return _call("lab_run", "improve", argv)


def this_user(cwd: str | None = None) -> "User":
    from hames.lab.plan import User

    return User(Home.find(os.environ), working_folder(cwd or "."), os.environ)


def _call(module: str, name: str, argv: list[str]) -> int:
    if module != "lab_tasks" and not all(map(find_spec, _EXTRA)):
        raise UsageError(
            "This needs the `lab` extra: install numpy, scipy and matplotlib beside hames, or run "
            '`pip install ".[lab]"` in its checkout.'
        )
    return int(getattr(importlib.import_module(f"hames.ui.commands.{module}"), name)(argv))
