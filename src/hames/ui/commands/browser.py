"""The user's side of an OAuth sign-in: a browser here, or one elsewhere and a pasted address."""

import contextlib
import os
import sys

from hames.config import UsageError
from hames.ui.terminal import escape_controls, interactive, read_line

WAITING = "Waiting for your browser. If it is on another machine, use --no-browser."


def has_browser() -> bool:
    if os.environ.get("BROWSER"):
        return True
    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return (has_screen or sys.platform == "darwin") and "SSH_CONNECTION" not in os.environ


def ask_for_callback(url: str) -> str:
    """Have the user open `url` anywhere, and return the address at which their browser ends."""
    say(f"Open this address in a browser, on any device:\n\n{url}\n")
    say("It ends at a page that does not load. Copy that page's address.")
    if interactive():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  without it, macOS cuts a line at 1,024 bytes
    address = read_line("Paste it here: ").strip("\"'<>")
    if "state=" not in address:
        raise UsageError("That is not the last page's whole address. Run the command again.")
    return address if "://" in address.partition("?")[0] else f"http://{address}"


def say(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)
