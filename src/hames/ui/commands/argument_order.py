"""Argument preprocessing for `hames harness` and `hames mcp`."""

from hames.config import UsageError
from hames.wire.text import encodable

_WITH_A_VALUE = ("--cwd", "--session", "--scope", "-s", "--kind", "--by", "--scopes")


def command_first(argv: list[str]) -> list[str]:
    """Move the subcommand before any options. The default subcommand is `list`."""
    if invalid := [word for word in argv if word != encodable(word)]:
        raise UsageError(f"The argument {invalid[0]!a:.60} is not UTF-8. Convert it first.")
    at = 0
    while at < len(argv) and argv[at].startswith("-"):
        at += 2 if argv[at] in _WITH_A_VALUE else 1
    if at < len(argv):
        return [argv[at], *argv[:at], *argv[at + 1 :]]
    return argv if argv[:1] in (["-h"], ["--help"]) else ["list", *argv]
