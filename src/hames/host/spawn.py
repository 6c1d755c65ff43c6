"""Starting a background host, a desk or the keeper, and how a host reports on its opening."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, TypedDict

from hames.config import HamesError, Home, UsageError
from hames.journal import Busy
from hames.wire.text import one_line

_READY = b"\0"  # in a host's first output, the report follows this
_ERRORS = {"busy": Busy, "usage": UsageError}


class LaunchSpec(TypedDict):
    """How a tree's host is started again as it was. It holds keys, so it lives only in memory."""

    command: list[str]
    env: dict[str, str]
    umask: int


def launch_spec_for(env: Mapping[str, str]) -> LaunchSpec:
    from hames.kernel.launcher import python_command

    return LaunchSpec(command=python_command("hames.host.entry"), env=dict(env), umask=-1)


def order_for(home: Home, **fields: Any) -> bytes:
    """One line. The standard library's JSON carries paths and variables that are not UTF-8."""
    return json.dumps({"home": [str(home.config), str(home.data)], **fields}).encode() + b"\n"


async def _launch(recipe: LaunchSpec, role: str, label: str, order: bytes, *shared: int) -> bytes:
    """Start a process that outlives this one. Returns what it writes until it lets go."""
    ours, theirs = socket.socketpair()
    loop, output = asyncio.get_running_loop(), bytearray()
    with ours:
        with theirs:
            process = subprocess.Popen(
                [*recipe["command"], role, label],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                pass_fds=shared,
                cwd="/",
                env=recipe["env"],
                umask=recipe["umask"],
                start_new_session=True,
            )
        try:
            ours.setblocking(False)
            with contextlib.suppress(OSError):
                await loop.sock_sendall(ours, order)
                ours.shutdown(socket.SHUT_WR)
                while data := await loop.sock_recv(ours, 1 << 16):
                    output += data
        finally:
            process.wait()  # it only forked
    return bytes(output)


def detach_from_launcher(log: str | None = None) -> None:
    """In a launched process: end the launcher's wait. Errors go to `log` from now on."""
    null = errors = os.open(os.devnull, os.O_RDWR)
    with contextlib.suppress(OSError):
        errors = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600) if log else null
    for source, target in ((null, 0), (null, 1), (errors, 2)):
        os.dup2(source, target)
    for descriptor in {null, errors}:
        os.close(descriptor)


def report_opening(report: dict[str, Any], log: str | None = None) -> None:
    """In a host: answer `start_host`."""
    with contextlib.suppress(OSError):  # whoever started this host may be gone
        sys.stdout.buffer.write(_READY + json.dumps(report).encode())
        sys.stdout.buffer.flush()
    detach_from_launcher(log)


def report_failure(error: Exception) -> None:
    """In a host: have `start_host` raise this."""
    kind = next((name for name, each in _ERRORS.items() if isinstance(error, each)), "")
    report_opening({"error": str(error), "kind": kind})


async def start_keeper(home: Home, command: list[str]) -> None:
    """It serves every host of the home, so it gets only what Python needs of this environment."""
    env = {name: value for name, value in os.environ.items() if name.endswith("LIBRARY_PATH")}
    order = order_for(home, command=command, wards={})
    await _launch(
        LaunchSpec(command=command, env=env, umask=0o077), "keeper", str(home.data), order
    )


class Died(HamesError):
    """A host ended before it had said how the opening went."""


async def start_host(
    home: Home, root: str, recipe: LaunchSpec, opening: dict[str, Any], *, awaited: bool = True
) -> dict[str, Any]:
    """Returns the opening's `events`, and the `cursors` after them. Raises what it raised.

    A host that is `awaited` stays for its first client, however idle it is.
    """
    order = order_for(home, opening=opening, command=recipe["command"], awaited=awaited)
    return await _report(f"The host of session {root}", recipe, "host", root, order)


async def start_desk(home: Home, env: Mapping[str, str], socket: int) -> None:
    """It serves whoever has the other end of `socket`."""
    name, order = "The process that reads stored sessions", order_for(home, socket=socket)
    await _report(name, launch_spec_for(env), "desk", str(home.data), order, socket)


async def _report(
    name: str, recipe: LaunchSpec, role: str, label: str, order: bytes, *shared: int
) -> dict[str, Any]:
    try:
        output = await _launch(recipe, role, label, order, *shared)
    except OSError as error:
        raise HamesError(f"Cannot start a host with {recipe['command'][0]}: {error}.") from None
    noise, _, last = output.rpartition(_READY)
    try:
        report: dict[str, Any] = json.loads(last)
    except ValueError:
        said = one_line((noise + last).decode(errors="replace").strip().rpartition("\n")[2], 300)
        raise Died(f"{name} ended as it started. {said}".strip()) from None
    if "error" in report:
        raise _ERRORS.get(report["kind"], HamesError)(report["error"])
    return report
