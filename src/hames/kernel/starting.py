"""Start a fork server's process. This imports little, so that it can come before the host does."""

import os
import site
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from hames.guest.processes import HAS_PROC

CAN_FORK = HAS_PROC and sys.platform == "linux"  # macOS's system libraries do not survive a fork
# What an interpreter reads as it starts. A kernel gets the rest of its environment later.
_START_VARIABLES = ("PATH", "HOME", "TZ", "LANG", "LC_", "LD_LIBRARY_PATH", "DYLD_")

Started = tuple[subprocess.Popen[bytes], socket.socket]  # and the host's end of its socket
_ahead: list[tuple[dict[str, str], Started]] = []  # at most one, with its environment


def python_command(module: str) -> list[str]:
    """Return the command to run a hames module, isolated from the cwd and PYTHON* variables."""
    found = [__file__.rsplit(os.sep, 3)[0]]  # the folder that holds the package
    if site.ENABLE_USER_SITE:
        found.append(site.getusersitepackages())
    code = f"import sys; sys.path += sys.argv[1:]; from {module} import main; main()"
    return [sys.executable, "-I", "-X", "utf8", "-c", code, *found]


def server_environment(env: Mapping[str, str], *, warm: bool) -> dict[str, str]:
    own = {key: value for key, value in env.items() if key.startswith(_START_VARIABLES)}
    return own | {"HAMES_WARM": "1"} if warm and CAN_FORK else own


def start_server(env: dict[str, str]) -> Started:
    """Start a fork server, or take over the one that was started ahead."""
    if _ahead and _ahead[0][0] == env:
        return _ahead.pop()[1]
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            python_command("hames.guest.forkserver"),
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,  # it must outlive a kill of the host's group, to clean up
        )
    return server, ours


@contextmanager
def server_ahead(env: Mapping[str, str]) -> Iterator[None]:
    """Have a fork server import IPython on another core, while this process imports the host."""
    own = server_environment(env, warm=True)
    with suppress(OSError):  # the tree will try again, and report it
        _ahead.append((own, start_server(own)))
    try:
        yield
    finally:
        end_unused_server()


def end_unused_server() -> None:
    """End the fork server that was started ahead, unless a tree has taken it over."""
    if _ahead:
        server, ours = _ahead.pop()[1]
        server.kill()
        server.wait()
        ours.close()
