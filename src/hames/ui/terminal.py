"""Terminal input and output, with control characters escaped."""

import argparse
import contextlib
import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import NoReturn

import msgspec

from hames.base.parsing import regex
from hames.config import UsageError

_CONTROL = regex(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_NARROW = regex(r"[^\x00-\u02ff…]")


class HelpShown(SystemExit):
    """Ends a command after --help. Shell completion catches it to get the command's parser."""

    def __init__(self, parser: "Parser") -> None:
        super().__init__(0)
        self.parser = parser


class Parser(argparse.ArgumentParser):
    """An argument parser that raises UsageError for a wrong flag."""

    subcommands: Sequence[str] = ()  # those that the command dispatches itself, without argparse

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown(self)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def split_at_dashes(argv: list[str]) -> tuple[list[str], list[str]]:
    """Return the words before and after `--`, which argparse mishandles among intermixed ones."""
    end = argv.index("--") if "--" in argv else len(argv)
    return argv[:end], argv[end + 1 :]


def escape_controls(text: str) -> str:
    """Escape the control characters in `text`, so that it cannot command the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def interactive() -> bool:
    """Whether both stdin and stdout are terminals."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def read_line(prompt: str) -> str:
    """Ask for a line. It is empty if the input has ended."""
    try:
        return input(prompt).strip()
    except EOFError:
        return ""


def confirmed(question: str) -> bool:
    return read_line(f"{question} [y/N] ").lower() in ("y", "yes")


def on_stop_signals(handler: Callable[[], None]) -> None:
    """Call `handler` from the running loop on SIGINT, SIGTERM or SIGHUP."""
    import asyncio
    import signal

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, handler)


def warn(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"hames: {escape_controls(text)}", file=sys.stderr)


def describe_os_error(error: OSError) -> str:
    return f"{error.filename or 'A system call failed'}: {error.strerror or error}."


def print_text(text: str) -> None:
    print(escape_controls(text))


def print_json(value: object) -> None:
    """Print `value` as one line of JSON."""
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]], numbers: int = 0) -> None:
    """Print aligned columns. The last `numbers` of them are right-aligned."""
    columns = []
    for index, column in enumerate(zip(header, *rows, strict=True)):
        texts = map(str, column)
        cells = [
            t if t.isprintable() else escape_controls(re.sub(r"[\n\t]", " ", t)) for t in texts
        ]
        widths = list(map(width, cells))
        room = max(widths)
        pad = str.ljust if index < len(header) - numbers else str.rjust
        columns.append([pad(c, len(c) + room - w) for c, w in zip(cells, widths, strict=True)])
    print("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))


def width(text: str) -> int:
    if text.isascii() or not _NOT_NARROW.search(text):
        return len(text)
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in visible)


def count(tokens: int) -> str:
    if tokens < 10_000:
        return str(tokens)
    return f"{tokens / 1e3:.0f}k" if tokens < 1e6 else f"{tokens / 1e6:.1f}M"


def span(seconds: float) -> str:
    seconds = max(seconds, 0)  # clocks differ, and get set back
    for limit, unit, length in ((90, "s", 1), (5400, "m", 60), (172_800, "h", 3600)):
        if seconds < limit:
            return f"{seconds / length:.{int(seconds < 10)}f}{unit}"
    return f"{seconds / 86400:.0f}d"
