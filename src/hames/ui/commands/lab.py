"""Dispatch `hames lab` and `hames improve`, and hold the helpers that they share."""

import argparse
import importlib
import os
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from keyword import iskeyword
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from hames.config import Home, UsageError, working_folder
from hames.ui.terminal import Parser
from hames.wire.text import did_you_mean, user_path

if TYPE_CHECKING:
    from hames.lab.user import User

# Each is the function of that name in the module `lab_NAME`.
SUBCOMMANDS = {
    "run": "run an experiment, or resume it",
    "report": "an experiment's result: a table, JSON, CSV or HTML",
    "regrade": "grade an experiment's trials again, without calling its models",
    "import": "judge results of Harbor, verifiers or a plain table",
    "ablate": "write the experiment that takes away one part at a time",
    "tasks": "check a task set, or make one from your sessions, git history or a labelled CSV",
    "ledger": "every experiment so far",
    "approve": "approve an experiment's thresholds, tasks and what may change",
    "promote": "apply what an experiment has shown to help, or undo that",
}
WHICH = "its id, the start of one, its name or its file"
_EXTRA = ("numpy", "scipy", "matplotlib", "dateutil")
_WITHOUT_EXTRA = ("ablate", "tasks", "ledger")
N = TypeVar("N", int, float)


def lab(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help"):
        listing = "\n".join(f"  {name:<8} {text}" for name, text in SUBCOMMANDS.items())
        parser = Parser(
            usage="hames lab COMMAND [--help]",
            description=f"commands:\n{listing}",
            epilog="A first experiment:\n  hames lab ablate starter -m MODEL -o first.toml\n"
            "  hames lab run first.toml --dry-run",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.subcommands = tuple(SUBCOMMANDS)
        parser.parse_args(["--help"])
    if argv[0] not in SUBCOMMANDS:
        hint = did_you_mean(argv[0], [*SUBCOMMANDS]) or " See `hames lab --help`."
        raise UsageError(f"There is no command `hames lab {argv[0]}`.{hint}")
    return _call(argv[0], argv[1:])


def improve(argv: list[str]) -> int:
    return _call("improve", argv)


def this_user(cwd: str | None = None) -> "User":
    from hames.lab.user import User

    return User(Home.find(os.environ), working_folder(cwd or "."), os.environ)


def between(low: N, high: N) -> Callable[[str], N]:
    def number(text: str) -> N:
        with suppress(ValueError):
            if low <= (value := type(low)(text)) <= high:
                return value
        kind = "a whole number" if isinstance(low, int) else "a number"
        raise argparse.ArgumentTypeError(f"{text} is not {kind} from {low:,} to {high:,}")

    return number


def add_pool_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("-j", "--jobs", metavar="N", type=between(1, 10_000), help="trials at once (default 8)")
    add("--ray", metavar="ADDRESS", help="run the trials on this Ray cluster")
    add("-q", "--quiet", action="store_true", help="no progress on stderr")


def writable(name: str) -> Path:
    path = user_path(name)
    if path.is_dir() or not os.access(path if path.exists() else f"{path.parent}/.", os.W_OK):
        raise UsageError(f"Cannot write {name}. Name a file in an existing, writable folder.")
    return path


def write_new(name: str | None, text: str) -> None:
    """Write `text` to a new file, or to stdout if there is no name."""
    if not name or name == "-":
        print(text, end="")
        return
    try:
        with writable(name).open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{name} exists. Remove it, or choose another name.") from None


def require_extra() -> None:
    if not all(map(find_spec, _EXTRA)):
        raise UsageError(
            "This needs the `lab` extra: install numpy, scipy and matplotlib beside hames, or run "
            '`pip install ".[lab]"` in its checkout.'
        )


def _call(name: str, argv: list[str]) -> int:
    if name not in _WITHOUT_EXTRA:
        require_extra()
    module = importlib.import_module(f"hames.ui.commands.lab_{name}")
    return int(getattr(module, f"{name}_" if iskeyword(name) else name)(argv))
