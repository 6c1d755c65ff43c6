"""Try Landlock before relying on it.

A system can report Landlock and refuse to apply it. And on a file system that is stacked on
another, such as Docker Desktop's shared folders, a grant does not reach the files.
"""

import os
import threading
from contextlib import suppress
from itertools import islice
from pathlib import Path

from hames.base.paths import within
from hames.config import HamesError
from hames.sandbox import landlock
from hames.sandbox.policy import Policy

_OUTSIDE = "/etc/passwd"
_by_device: dict[int, bool] = {}


def landlock_works(workspace: Path) -> bool:
    """Whether Landlock is there and holds on this folder's file system, which is tried once.

    Its first version does not count, as it forbids moving a file between folders.
    """
    if landlock.abi() < landlock.RENAMES:
        return False
    try:
        device = os.stat(workspace).st_dev
    except OSError:
        return True  # the start of the process will report this
    if device not in _by_device:
        _by_device[device] = _try(workspace)
    return _by_device[device]


def _try(workspace: Path) -> bool:
    """Grant only the workspace to a thread, since Landlock confines no more than its caller."""
    from hames.guest.confine import restrict

    inside: list[str] = []
    with suppress(OSError), os.scandir(workspace) as entries:
        files = [
            entry.path for entry in islice(entries, 50) if entry.is_file(follow_symlinks=False)
        ]
        inside = [*islice(filter(_opens, files), 1)]
    passed = threading.Event()

    def confined() -> None:
        with suppress(OSError, HamesError):
            rest = tuple(path for path in Path("/").iterdir() if os.path.isdir(path))
            restrict(landlock.ruleset(Policy("workspace", workspace, (workspace,), hidden=rest)))
            leaks = _opens(_OUTSIDE) and not within(os.path.realpath(_OUTSIDE), workspace)
            if all(map(_opens, inside)) and not leaks:
                passed.set()

    thread = threading.Thread(target=confined)
    thread.start()
    thread.join()
    return passed.is_set()


def _opens(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW))
    except OSError:
        return False
    return True
