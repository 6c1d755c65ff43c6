"""Catches the terminal UI at any file of hames's that a client has no business with."""

import contextlib
import functools
import os
import re
import sys
from pathlib import Path

# Settings, the user's own files, and those by which the protocol finds a host or misses it.
_ALLOWED = re.compile(
    r"\.|\.?(config\.toml|credentials\.|prompt-history).*|fitted\.json"
    r"|(prompts|run|background)(/.*)?|keeper\.lock|sessions/\w+/lock|cache(/input-\w+)?"
)
_EVENTS = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "sqlite3.connect"}
_TESTS = str(Path(__file__).parents[1])
_RUNNER = str(Path(__file__).with_name("pilot.py"))
_watched = {}


@contextlib.contextmanager
def trespasses(home):
    """Yields a list of what this process touches under `home`, other than for the test itself."""
    _install()
    found = _watched[str(home)] = []
    try:
        yield found
    finally:
        del _watched[str(home)]


@functools.cache
def _install():
    sys.addaudithook(_hear)  # for good: Python cannot remove one


def _hear(event, args):
    if not (_watched and event in _EVENTS and isinstance(args[0], str | bytes | os.PathLike)):
        return
    path = os.fsdecode(args[0]).removeprefix("file:")
    for home, found in list(_watched.items()):
        if f"{path}/".startswith(f"{home}/") and not _by_the_test():
            name = os.path.relpath(path, home)
            found += [] if _ALLOWED.fullmatch(name) else [name]


def _by_the_test():
    """The UI's tasks and threads have no test's frame above the event loop's."""
    frame = sys._getframe(2)
    while frame:
        file = frame.f_code.co_filename
        if "/hames/ui/tui/" in file or file == _RUNNER or file.endswith("asyncio/events.py"):
            return False
        if file.startswith(_TESTS):
            return True
        frame = frame.f_back
    return False
