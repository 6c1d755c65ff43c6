"""What `hames harness` and `hames mcp` do to their arguments before parsing them."""

from hames.config import UsageError
from hames.wire.text import encodable

_WITH_A_VALUE = ("--cwd", "--session", "--scope", "-s", "--kind", "--by")


def command_first(argv: list[str]) -> list[str]:
    """Options may stand before the command, and the default command is `list`."""
    if unfit := [word for word in argv if word != encodable(word)]:
        raise UsageError(f"The argument {unfit[0]!a:.60} is not UTF-8. Convert it first.")
    at = 0
    while at < len(argv) and argv[at].startswith("-"):
        at += 2 if argv[at] in _WITH_A_VALUE else 1
    if at < len(argv):
        return [argv[at], *argv[:at], *argv[at + 1 :]]
    return argv if argv[:1] in (["-h"], ["--help"]) else ["list", *argv]
