"""Find a host or the keeper: by its socket, and a registration file with its token.

Both are in `run/`, which kernels cannot read. The owner locks its registration, so that of a killed
process counts for nothing. It also restores either file if it is deleted.
"""

import asyncio
import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from hames.base.files import opened
from hames.base.waiting import wait_until_set
from hames.config import HamesError, Home, make_private
from hames.journal.catalog import is_held, wake_record_of
from hames.version import __version__
from hames.wire.peer import Handler, Peer, RemoteError

PROTOCOL = 1
KEEPER = "keeper"
Kind = Literal["background", "headless", "keeper"]


class Registration(msgspec.Struct, frozen=True):
    """Describes a live process. Every version of hames must be able to read these fields."""

    protocol: int
    hames: str
    kind: str
    pid: int
    machine: str  # where that pid means this process
    started: float
    token: str

    @property
    def local(self) -> bool:
        return self.machine == _this_machine()


class Connection(Peer):
    """A connection that can also close gracefully."""

    async def hang_up(self) -> None:
        """Send what is left, unless the other end has stopped reading."""
        self._transport.close()
        await wait_until_set(self.closed, 1)
        self.close()


def run_folder(home: Home) -> Path:
    return home.data / "run"


def socket_of(home: Home, name: str) -> Path:
    """The socket's path. A process that is closing has removed it, but not its registration."""
    return run_folder(home) / f"{name}.sock"


def _registration_path(home: Home, name: str) -> Path:
    return run_folder(home) / f"{name}.card"


def no_answer_error(root: str) -> HamesError:
    return HamesError(
        f"The host of session {root} does not answer. `hames status` shows its process; "
        "`hames shutdown` ends it."
    )


def registration_of(home: Home, name: str) -> Registration | None:
    """The registration of a live process."""
    path = _registration_path(home, name)
    with contextlib.suppress(OSError, ValueError):
        return msgspec.json.decode(path.read_bytes(), type=Registration) if is_held(path) else None
    return None


def live_roots(home: Home) -> dict[str, Registration]:
    """The trees that have a host which listens, with its registration."""
    names = sorted(path.stem for path in run_folder(home).glob("*.card"))
    return {
        name: registration
        for name in names
        if name != KEEPER and (registration := registration_of(home, name))
    }


def keeper_lock(home: Home) -> Path:
    """The lock's path: outside `run/`, so that deleting that starts no second keeper."""
    return home.data / "keeper.lock"


def has_keeper(home: Home) -> bool:
    return is_held(keeper_lock(home))


def belongs_in_background(home: Home, root: str) -> bool:
    """Whether a tree has a valid wake record, and so work or ticks for a background host."""
    wake_record = wake_record_of(home, root)
    return bool(wake_record and wake_record.valid)


def will_restart(home: Home, root: str) -> bool:
    """Whether a tree that has lost its host can count on the keeper for another."""
    wake_record = wake_record_of(home, root)
    return bool(wake_record and wake_record.state == "up" and has_keeper(home))


def _this_machine() -> str:
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


async def dial(
    home: Home, name: str, handler: Handler | None = None
) -> tuple[Connection, Registration] | None:
    """Connect to the process, if it listens. The first call must show the token."""
    if not (registration := registration_of(home, name)):
        return None
    end = socket.socket(socket.AF_UNIX)
    try:
        end.setblocking(False)
        with _address(socket_of(home, name)) as address:
            end.connect(address)
    except OSError:
        end.close()
        return None
    connection = Connection(handler or _ignore)
    await asyncio.get_running_loop().create_connection(lambda: connection, sock=end)
    return connection, registration


async def ask(home: Home, name: str, op: str, timeout: float, **args: Any) -> Any:
    """Make one call that every version answers. Returns None if no answer comes in time."""
    if not (found := await dial(home, name)):
        return None
    connection, registration = found
    try:
        async with asyncio.timeout(timeout):
            return await connection.call(op, token=registration.token, **args)
    except (OSError, RemoteError):
        return None
    finally:
        connection.close()


class SocketListener:
    """The listening end. Only the holder of the tree's or the keeper's lock may have it."""

    def __init__(self, home: Home, name: str, kind: Kind, accept: Callable[[], Connection]) -> None:
        self.token = os.urandom(24).hex()
        self._registration = Registration(
            PROTOCOL, __version__, kind, os.getpid(), _this_machine(), time.time(), self.token
        )
        self._socket = socket_of(home, name)
        self._registration_file = _registration_path(home, name)
        self._accept = accept
        self._server: asyncio.Server | None = None
        self._held: int | None = None

    def admits(self, args: dict[str, Any]) -> bool:
        """Whether a call shows the token."""
        import hmac  # `hames list` reads registrations, and admits nobody

        shown = str(args.get("token")).encode(errors="replace")
        return hmac.compare_digest(shown, self.token.encode())

    async def repair(self) -> None:
        """Make whichever file is missing. The first call replaces those of a dead process."""
        socket_path, registration = self._socket, self._registration_file
        if not (self._server and os.path.exists(socket_path)):
            self.stop_listening()
            make_private(socket_path.parent)
            socket_path.unlink(missing_ok=True)
            with contextlib.ExitStack() as undo:
                end = undo.enter_context(socket.socket(socket.AF_UNIX))
                with _address(socket_path) as address:
                    end.bind(address)
                socket_path.chmod(0o600)
                self._server = await asyncio.get_running_loop().create_server(
                    self._accept, sock=end
                )
                undo.pop_all()
        if self._held is None or not os.path.exists(registration):
            self._drop_registration()
            with contextlib.ExitStack() as undo:
                draft = registration.with_suffix(".draft")
                held = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
                undo.callback(os.close, held)
                fcntl.flock(held, fcntl.LOCK_EX)
                os.write(held, msgspec.json.encode(self._registration))
                draft.replace(registration)
                undo.pop_all()
            self._held = held

    def stop_listening(self) -> None:
        """Remove the socket. The registration stays, to tell clients that this is closing."""
        if self._server:
            self._server.close()
            self._server = None
            with contextlib.suppress(OSError):
                self._socket.unlink()

    def close(self) -> None:
        self.stop_listening()
        with contextlib.suppress(OSError):
            # The lock may be free already, and the file a successor's.
            if self._held and os.path.samestat(
                os.fstat(self._held), self._registration_file.stat()
            ):
                self._registration_file.unlink()
        self._drop_registration()

    def _drop_registration(self) -> None:
        if self._held is not None:
            os.close(self._held)
            self._held = None


@contextlib.contextmanager
def _address(path: Path) -> Iterator[str]:
    """A name for `path` that fits the hundred or so bytes of a socket address."""
    if len(bytes(path)) < 100:
        yield str(path)
    elif os.path.isdir("/proc/self/fd"):
        with opened(path.parent) as folder:
            yield f"/proc/self/fd/{folder}/{path.name}"
    else:
        import tempfile

        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            os.symlink(path.parent, f"{short}/run")
            yield f"{short}/run/{path.name}"


async def _ignore(op: str, args: dict[str, Any]) -> None:
    pass
