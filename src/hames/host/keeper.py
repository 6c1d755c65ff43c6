"""The keeper starts hosts again: after a crash, and when a tick is due. No data passes through it.

A tree's wake record says whether it should have a host. The keeper adds what must not be on disk:
the environment to start it with. So that this outlives the keeper, a standby process holds a
copy and the keeper's lock, and takes over when its standard input ends.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hames.base.files import try_lock
from hames.base.waiting import wait_until_set
from hames.config import HamesError, Home, UsageError
from hames.host import spawn
from hames.host.discovery import KEEPER, Connection, SocketListener, keeper_lock
from hames.host.giving_up import notify_of_failure
from hames.journal import Busy, Folder
from hames.journal.catalog import amend_wake_record, is_open, set_wake_record, wake_record_of
from hames.wire.peer import Handler

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0
_FIRST_HOST = 15.0  # how long the host that started the keeper may take to open its tree
_AT_ONCE = 4  # hosts that are starting


@dataclass
class WatchedHost:
    recipe: spawn.LaunchSpec  # the standby gets these fields by name
    restarts: int
    crashes: int = 0  # in a row, with no work done in between
    not_before: float | None = None  # set while a restart is owed
    why: str = ""


def keep(line: bytes) -> None:
    arguments = json.loads(line)
    home = Home(*map(Path, arguments["home"]))
    if (lock := arguments.get("lock") or _lock(home)) is not None:
        asyncio.run(Keeper(home, arguments["command"], lock, arguments["wards"]).run())


def _lock(home: Home) -> int | None:
    lock = os.open(keeper_lock(home), os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(3):
        if try_lock(lock):
            return lock
        time.sleep(0.01)
    return None


class Keeper:
    def __init__(self, home: Home, command: list[str], lock: int, hosts: dict[str, Any]) -> None:
        self.home, self.command, self.lock = home, command, lock
        self.hosts = {root: WatchedHost(**fields) for root, fields in hosts.items()}
        self.listener = SocketListener(home, KEEPER, "keeper", self._accept)
        self.connections: dict[Connection, str] = {}  # the hosts that are up
        self.starting: dict[str, asyncio.Task[None]] = {}
        self.notifying: set[asyncio.Task[None]] = set()
        self.changed = asyncio.Event()
        self.standby: subprocess.Popen[bytes] | None = None
        self.standby_state = b""  # as last sent
        self.expects_until = time.monotonic() + (0 if hosts else _FIRST_HOST)

    async def run(self) -> None:
        await self._maintain()
        spawn.detach_from_launcher()
        while self.home.data.is_dir():
            self.changed.clear()
            up = {*self.connections.values(), *self.starting}
            waits = [self._check_host(root) for root in list(self.hosts) if root not in up]
            is_busy = self.hosts or self.starting or self.notifying
            if not is_busy and time.monotonic() > self.expects_until:
                break
            await self._maintain()
            await wait_until_set(self.changed, min([1.0, *waits]))
        if self.standby:
            self.standby.kill()
            self.standby.wait()
        self.listener.close()

    def _check_host(self, root: str) -> float:
        """Do what a tree without a host needs. Returns how long it can be left alone."""
        watched = self.hosts[root]
        wake_record = wake_record_of(self.home, root)
        if not Folder.of(self.home, root).journal(root).exists():  # deleted by hand
            set_wake_record(self.home, root, wake_record := None)
        if not (wake_record and wake_record.valid):
            del self.hosts[root]
            return 1
        if wake_record.state == "asleep" and (wait := (wake_record.wake or 0) - time.time()) > 0:
            watched.crashes = 0
            return wait
        if is_open(self.home, root):  # its host is still closing, or has yet to call
            return 0.25
        if watched.not_before is None and (wake_record.state == "up" or watched.why):
            if watched.crashes >= watched.restarts:
                self._give_up(root, f"Its host ended {watched.crashes + 1} times in a row.")
                return 1
            wait = min(_FIRST_WAIT * 2 ** min(watched.crashes, 20), _LONGEST_WAIT)
            watched.crashes += 1
            watched.not_before = time.monotonic() + wait
        if (wait := (watched.not_before or 0) - time.monotonic()) > 0:
            return wait
        if len(self.starting) < _AT_ONCE:
            watched.not_before = None
            self.starting[root] = asyncio.create_task(self._start(root))
        return 1

    async def _start(self, root: str, *, awaited: bool = False) -> None:
        watched = self.hosts[root]
        try:
            await spawn.start_host(
                self.home, root, watched.recipe, {"resume": root}, awaited=awaited
            )
            watched.why = ""
        except Busy:
            pass
        except HamesError as error:
            watched.why = str(error)
            if isinstance(error, UsageError):  # trying again would not help
                self._give_up(root, "Its host cannot start.")
        finally:
            del self.starting[root]
            self.changed.set()

    def _give_up(self, root: str, why: str) -> None:
        log = self.home.sessions / root / "host.log"
        watched = self.hosts.pop(root)
        cause = watched.why or f"If it left a reason, that is in {log}."
        why = f"{why} {cause} To try again: hames revive {root}"
        with contextlib.suppress(OSError):
            amend_wake_record(self.home, root, state="failed", why=why)
        task = asyncio.create_task(notify_of_failure(self.home, root, watched.recipe, why))
        self.notifying.add(task)
        task.add_done_callback(self.notifying.discard)

    async def _maintain(self) -> None:
        self._update_standby()
        with contextlib.suppress(OSError):
            await self.listener.repair()

    def _update_standby(self) -> None:
        with contextlib.suppress(OSError):
            if not self.standby or self.standby.poll() is not None:
                self.standby_state = b""
                self.standby = subprocess.Popen(
                    [*self.command, "standby", str(self.home.data)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[self.lock],
                    start_new_session=True,
                )
            hosts = {root: vars(watched) for root, watched in self.hosts.items()}
            arguments = spawn.encode_arguments(
                self.home, command=self.command, lock=self.lock, wards=hosts
            )
            if arguments != self.standby_state and self.standby.stdin:
                self.standby.stdin.write(arguments)
                self.standby.stdin.flush()
                self.standby_state = arguments

    def _accept(self) -> Connection:
        async def answer(op: str, args: dict[str, Any]) -> Any:
            self.changed.set()
            if op == "steady" and (watched := self.hosts.get(self.connections.get(connection, ""))):
                watched.crashes = 0
                return None
            if not self.listener.admits(args):
                connection.close()
            elif op == "watch":
                self._watch(connection, args["root"], json.loads(args["recipe"]), args["restarts"])
            elif op == "wake":
                await self._wake(args["root"])
            elif op == "shutdown":
                self.expects_until = 0
            return {"standby": self.standby and self.standby.pid, "wards": list(self.hosts)}

        connection = _HostConnection(answer, self)
        return connection

    async def _wake(self, root: str) -> None:
        """Start a host now, for a client. The keeper does it, so the host keeps its environment."""
        if root in self.hosts and wake_record_of(self.home, root):
            if root not in self.starting:
                self.starting[root] = asyncio.create_task(self._start(root, awaited=True))
            await asyncio.wait([self.starting[root]])

    def _watch(
        self, connection: Connection, root: str, spec: spawn.LaunchSpec, restarts: int
    ) -> None:
        crashes = self.hosts[root].crashes if root in self.hosts else 0
        self.hosts[root] = WatchedHost(spec, restarts, crashes)
        self.connections[connection] = root
        self.expects_until = 0
        self._update_standby()


class _HostConnection(Connection):
    def __init__(self, handler: Handler, keeper: Keeper) -> None:
        super().__init__(handler)
        self.keeper = keeper

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.keeper.connections.pop(self, None):
            self.keeper.changed.set()
