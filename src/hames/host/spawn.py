"""Start a background host, a desk or the keeper, and get its report on how it opened."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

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
    notify: NotRequired[dict[str, Any] | None]  # a Notifier, for when the keeper gives up


def launch_spec_for(env: Mapping[str, str]) -> LaunchSpec:
    from hames.kernel.starting import python_command

    return LaunchSpec(command=python_command("hames.host.entry"), env=dict(env), umask=-1)


def encode_arguments(home: Home, **fields: Any) -> bytes:
    """Encode a process's arguments as one line. Only `json` carries text that is not UTF-8."""
    return json.dumps({"home": [str(home.config), str(home.data)], **fields}).encode() + b"\n"


async def _launch(spec: LaunchSpec, role: str, label: str, arguments: bytes, *shared: int) -> bytes:
    """Start a process that outlives this one. Returns what it writes until it lets go."""
    ours, theirs = socket.socketpair()
    loop = asyncio.get_running_loop()
    output = bytearray()
    with ours:
        with theirs:
            process = subprocess.Popen(
                [*spec["command"], role, label],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                pass_fds=shared,
                cwd="/",
                env=spec["env"],
                umask=spec["umask"],
                start_new_session=True,
            )
        try:
            ours.setblocking(False)
            with contextlib.suppress(OSError):
                await loop.sock_sendall(ours, arguments)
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
    """Start the keeper. It serves every host, so it gets only the variables Python needs."""
    env = {name: value for name, value in os.environ.items() if name.endswith("LIBRARY_PATH")}
    arguments = encode_arguments(home, command=command, wards={})
    await _launch(
        LaunchSpec(command=command, env=env, umask=0o077), "keeper", str(home.data), arguments
    )


class Died(HamesError):
    """A host ended before it had said how the opening went."""


async def start_host(
    home: Home, root: str, spec: LaunchSpec, opening: dict[str, Any], *, awaited: bool = True
) -> dict[str, Any]:
    """Start a host, or raise its error. Returns its opening's `events` and later `cursors`.

    A host that is `awaited` stays for its first client, however idle it is.
    """
    arguments = encode_arguments(home, opening=opening, command=spec["command"], awaited=awaited)
    return await _start_and_report(f"The host of session {root}", spec, "host", root, arguments)


async def start_desk(home: Home, env: Mapping[str, str], socket: int) -> None:
    """Start a desk, which serves whoever has the other end of `socket`."""
    name = "The process that reads stored sessions"
    arguments = encode_arguments(home, socket=socket)
    await _start_and_report(name, launch_spec_for(env), "desk", str(home.data), arguments, socket)


async def _start_and_report(
    name: str, spec: LaunchSpec, role: str, label: str, arguments: bytes, *shared: int
) -> dict[str, Any]:
    try:
        output = await _launch(spec, role, label, arguments, *shared)
    except OSError as error:
        raise HamesError(f"Cannot start a host with {spec['command'][0]}: {error}.") from None
    noise, _, last = output.rpartition(_READY)
    try:
        report: dict[str, Any] = json.loads(last)
    except ValueError:
        said = one_line((noise + last).decode(errors="replace").strip().rpartition("\n")[2], 300)
        raise Died(f"{name} ended as it started. {said}".strip()) from None
    if "error" in report:
        raise _ERRORS.get(report["kind"], HamesError)(report["error"])
    return report
