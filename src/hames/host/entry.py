"""Where background processes begin. It imports nothing until it knows which one it is.

The last two arguments are the role and a label for `ps`. The order comes on standard input, so no
key is ever in a file or on a command line.
"""

import gc
import os
import sys

_DETACHED = "HAMES_DETACHED"


def main() -> None:
    role = sys.argv[-2]
    del sys.path[-2:]
    if role != "standby" and not os.environ.pop(_DETACHED, ""):
        if os.fork():
            os._exit(0)  # now it is nobody's child
        from hames.guest.processes import HAS_PROC

        if not HAS_PROC:  # macOS's system libraries need an exec after a fork
            os.execve(sys.executable, sys.orig_argv, os.environ | {_DETACHED: "1"})
    order = b""
    # A standby waits here, until its keeper dies. Each whole line replaces the one before.
    for line in sys.stdin.buffer:
        order = line if line.endswith(b"\n") else order
    if not order:
        return
    gc.set_threshold(20_000)  # as in `ui.cli`
    if role == "host":
        from hames.host.background import serve

        serve(order)
    elif role == "desk":
        from hames.host import desk_server

        desk_server.serve(order)
    else:
        from hames.host.keeper import keep

        keep(order)
