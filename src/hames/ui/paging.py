"""Show long output a screen at a time."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable


def page(pieces: Iterable[str]) -> None:
    """Write through $PAGER, or else less. Pieces are made only as fast as they are read."""
    command = os.environ.get("PAGER", "less" if shutil.which("less") else "")
    if not command.strip() or os.environ.get("TERM") == "dumb":
        sys.stdout.writelines(pieces)
        return
    env = {"LESS": "FRX"} | dict(os.environ)  # quit if it fits, show colours, leave it on screen
    pager = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE, env=env)
    assert pager.stdin
    try:
        with contextlib.suppress(BrokenPipeError), pager.stdin:
            for piece in pieces:
                pager.stdin.write(piece.encode(sys.stdout.encoding, "replace"))
                pager.stdin.flush()
    finally:
        while pager.returncode is None:
            with contextlib.suppress(KeyboardInterrupt):  # it is the pager's
                pager.wait()
