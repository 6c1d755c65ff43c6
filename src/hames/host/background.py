"""Run one tree in a background process, while it has work, a client or a tick due soon."""

import asyncio
import contextlib
import json
import os
import signal
import time
from pathlib import Path
from typing import Any

import msgspec

from hames.agent import Opening, Tree, recover
from hames.base.waiting import wait_until_set
from hames.config import HamesError, Home, log
from hames.features.notify import notifier_of
from hames.features.schedules.ticks import next_wake
from hames.host import spawn
from hames.host.client import open_host
from hames.host.discovery import KEEPER, Connection, belongs_in_background, dial, has_keeper
from hames.host.feed import cursors_of
from hames.host.server import Server
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.journal.catalog import (
    WakeRecord,
    amend_wake_record,
    set_wake_record,
    wake_record_of,
    wake_record_path,
)
from hames.wire.encodings import hear_of_guesses
from hames.wire.peer import RemoteError

# What `hames revive` cannot know after a reboot. The rest of the environment is never stored.
_STORED_VARIABLES = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LANG", "TZ")
_HEALTHY_AFTER = 60.0
_FIRST_CLIENT = 30.0  # how long the client that started a host may take to connect
_SHUTDOWN_NOTICE = "The host was shut down. A new message, or `hames revive`, starts it again."


def serve(line: bytes) -> None:
    asyncio.run(_Host(json.loads(line)).run())


def update_wake_record(tree: Tree) -> None:
    """Before a tree closes, write into its wake record when it next needs a host, if ever."""
    home, root = tree.home, tree.root.id
    wake_record = wake_record_of(home, root)
    if not wake_record or any(session.state.has_work for session in tree.sessions.values()):
        return
    with contextlib.suppress(OSError):
        if wake := next_wake(tree):
            amend_wake_record(
                home, root, state="asleep" if wake_record.valid else wake_record.state, wake=wake
            )
        elif tree.root.state.ended_by_provider:
            amend_wake_record(
                home, root, state="halted", wake=None, why="Its provider ended the run."
            )
        else:
            set_wake_record(home, root, None)


class _Host:
    tree: Tree
    server: Server

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.home = Home(*map(Path, arguments["home"]))
        self.opening = msgspec.convert(arguments["opening"] | {"can_ask": True}, Opening)
        self.root = self.opening.resume or self.opening.id or ""
        self.awaited = bool(arguments["awaited"])
        os.umask(umask := os.umask(0o077))
        self.spec = spawn.LaunchSpec(
            command=arguments["command"], env=dict(os.environ), umask=umask
        )
        self.ending = asyncio.Event()
        self.opened = asyncio.Event()
        self.registered = asyncio.Event()
        self.keeper: Connection | None = None
        self.has_work_registered = self.shut_down = self.healthy = False
        self.began = time.monotonic()

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self.ending.set)
        registering = asyncio.create_task(self._stay_registered())
        try:
            log.start(os.environ, hold=True)  # host.log has no folder yet
            report = await self._open()
        except (HamesError, OSError) as error:
            spawn.report_failure(error)
            return
        spawn.report_opening(report, str(self.tree.folder.path / "host.log"))
        log.release()
        try:
            await self._until_idle()
        finally:
            wake_record = wake_record_of(self.home, self.root)
            self.shut_down |= self.has_work_registered and bool(
                wake_record and wake_record.state == "halted"
            )
            await self.server.disconnect_all(_SHUTDOWN_NOTICE if self.shut_down else None)
            update_wake_record(self.tree)  # no more work can come, and the lock is still ours
            await self.server.close()
            registering.cancel()

    async def _open(self) -> dict[str, Any]:
        events: list[tuple[str, str]] = []

        def listen(session: str, event: Event | Delta) -> None:
            events.append((session, msgspec.json.encode(event).decode()))

        host = await open_host(self.home, os.environ, self.opening, listen)
        self.tree = host.tree
        self.server = Server(host, "background")
        self.tree.listeners.remove(listen)
        self.tree.listeners.append(self._on_event)
        loop = asyncio.get_running_loop()
        root = self.tree.root  # warnings go to its journal, as nobody reads our standard error
        hear_of_guesses(lambda text: loop.call_soon_threadsafe(root.notice, text, "warning"))
        report = {"events": events, "cursors": cursors_of(self.tree)}
        self.server.after_command = self._register_work
        self.server.on_shutdown = self._shut_down
        try:
            self.opened.set()
            await wait_until_set(self.registered, 10)
            if belongs_in_background(self.home, self.root):
                recover(self.tree)
                self._register_work()
            await self.server.open()
        except BaseException:
            await self.server.close()
            raise
        return report

    def _register_work(self) -> None:
        """Register with the keeper once the tree has work. Attaching alone does not."""
        if self.tree.recovered and not self.has_work_registered:
            visible = self.tree.visible_env
            env = {name: visible[name] for name in _STORED_VARIABLES if name in visible}
            env = {name: value for name, value in env.items() if value.isprintable()}
            with contextlib.suppress(OSError):  # the next command tries again
                set_wake_record(self.home, self.root, WakeRecord("up", env=env))
                self.tree.syncer.note(wake_record_path(self.home, self.root))
                self.has_work_registered = True

    def _shut_down(self, halt: bool) -> None:
        """End this host. Without `halt`, the keeper still wakes the tree for its next tick."""
        self.shut_down = True
        if halt and self.has_work_registered:
            with contextlib.suppress(OSError):
                amend_wake_record(self.home, self.root, state="halted")
        self.ending.set()

    def _on_event(self, session: str, event: Event | Delta) -> None:
        """Tell the keeper when work gets done, which resets its count of crashes."""
        cell_ran = isinstance(event, e.CellEnded) and event.status in ("ok", "error")
        if cell_ran or isinstance(event, e.Ended):
            self._report_healthy()
        elif (
            isinstance(event, e.Configured | e.Renamed)
            and self.keeper
            and self.spec.get("notify") != self._notifier()
        ):
            self.keeper.close()  # to register anew

    def _notifier(self) -> dict[str, Any] | None:
        notifier = notifier_of(self.tree)
        return msgspec.structs.asdict(notifier) if notifier else None

    def _report_healthy(self) -> None:
        if not self.healthy and self.keeper:
            self.healthy = True
            self.keeper.notify("steady")

    async def _until_idle(self) -> None:
        needed_at = time.monotonic()
        journal = str(self.tree.folder.journal(self.root))
        while not self.ending.is_set() and os.path.exists(journal):
            linger = self.tree.settings.host_linger
            now = time.monotonic()
            if now - self.began > _HEALTHY_AFTER:
                self._report_healthy()
            if self._needed(now):
                needed_at = now
            elif now - needed_at >= linger:
                return
            await wait_until_set(self.ending, min(max(linger / 2, 0.02), 2))

    def _needed(self, now: float) -> bool:
        tree, settings = self.tree, self.tree.settings
        awaited = self.awaited and not self.server.had_client and now - self.began < _FIRST_CLIENT
        if awaited or self.server.busy or not tree.tasks.quiet.is_set() or tree.broken:
            return True
        if self.server.jobs:
            return True
        # A live kernel holds what no snapshot does, such as open connections.
        idle_limit = settings.idle_unload if tree.loaded and tree.root.state.cells else 0
        wake = next_wake(tree) if tree.recovered else None
        return bool(wake and wake - time.time() < max(idle_limit, settings.host_linger))

    async def _stay_registered(self) -> None:
        """Tell the keeper how to start this host again; and start the keeper if it is gone."""
        pause = 0.02
        while True:
            with contextlib.suppress(OSError, RemoteError):
                if self.home.data.is_dir() and not has_keeper(self.home):
                    await spawn.start_keeper(self.home, self.spec["command"])
                await self.opened.wait()
                if found := await dial(self.home, KEEPER):
                    await self._register_with_keeper(found[0], found[1].token)
                    pause = 0.02
            await asyncio.sleep(pause := min(pause * 1.5, 5))

    async def _register_with_keeper(self, keeper: Connection, token: str) -> None:
        try:
            restarts = self.tree.settings.host_restarts
            self.spec["notify"] = self._notifier()
            spec = json.dumps(self.spec)
            await keeper.call("watch", token=token, root=self.root, recipe=spec, restarts=restarts)
            self.keeper = keeper
            self.registered.set()
            if self.healthy:
                keeper.notify("steady")
            await keeper.closed.wait()
        finally:
            self.keeper = None
            keeper.close()
