"""The host's end of the fork server, through which every process of the agent's starts."""

import asyncio
import errno
import itertools
import os
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hames.guest import processes
from hames.kernel.output import Capture, Pipe
from hames.kernel.starting import CAN_FORK, python_command, server_environment, start_server
from hames.sandbox import CacheViews, Policy, confine
from hames.sandbox.widening import Additions
from hames.wire.frames import Call, Unpacker, pack
from hames.wire.messages import Launch, Widening
from hames.wire.writes import Report, Role, Rules


def can_watch(sandbox: str) -> bool:
    """Whether writes to protected paths can be filtered.

    The filter rules out sudo, which a user who has switched the sandbox off may need.
    """
    return CAN_FORK and (sandbox != "off" or os.geteuid() == 0)


def was_killed(code: int | None) -> bool:
    """Whether a shell command was ended by SIGKILL or SIGTERM, as for lack of memory."""
    return any(code in (-number, 128 + number) for number in (signal.SIGKILL, signal.SIGTERM))


class Process:
    """A sandboxed process and all that it starts."""

    def __init__(self, launcher: "Launcher", output: Pipe) -> None:
        self.output = output
        self.pid = 0
        self.is_sandboxed = False
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._launcher = launcher
        self._kill_requested = False

    def signal(self, number: int) -> None:
        self._kill_requested |= number == signal.SIGKILL
        if self.pid and not self.exited.done():
            self._launcher.send("signal", pid=self.pid, number=int(number))

    async def kill(self) -> int:
        self.signal(signal.SIGKILL)
        return await asyncio.shield(self.exited)

    def started(self, pid: int) -> None:
        self.pid = pid
        if self._kill_requested:
            self.signal(signal.SIGKILL)


class Launcher:
    def __init__(self, env: Mapping[str, str], *, warm: bool) -> None:
        self._env = server_environment(env, warm=warm)
        self._server: subprocess.Popen[bytes] | None = None
        self._ids = itertools.count(1)
        self._processes: dict[int, Process] = {}
        self._reports: dict[int, asyncio.Future[Report]] = {}
        self._widenings: dict[int, asyncio.Future[bool]] = {}
        self._outbox: deque[tuple[bytes, list[int]]] = deque()
        self._rules: Rules | None = None
        self._caches = CacheViews()
        self._has_launched = False
        self._watches_all = True  # by the last report

    def start(self) -> None:
        """Start the fork server, if it is not running. It warms up while the host goes on."""
        if self._server:
            return
        self._server, self._socket = start_server(self._env)
        self._socket.setblocking(False)
        self._unpacker = Unpacker()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read)
        if self._rules:
            self.watch_writes(self._rules)

    def launch(
        self,
        policy: Policy,
        argv: Sequence[str] | None,
        env: Mapping[str, str],
        *,
        channel: socket.socket | None = None,
        memory: int | None = None,
        role: Role = "agent",
    ) -> Process:
        """Start `argv` in the policy's workspace, or a kernel if there is none.

        `channel` becomes its standard input and output. Without one, both streams are captured.
        """
        self.start()
        confinement = confine(policy)
        if argv is None and (confinement.prefix or not CAN_FORK):
            argv = python_command("hames.guest.kernel")
        caches = self._caches.acquire(policy, confinement)
        reading, writing = os.pipe()
        descriptors = [os.dup(channel.fileno() if channel else writing), writing]
        descriptors += map(os.dup, caches.namespaces)
        if confinement.ruleset is not None:
            descriptors.append(confinement.ruleset)
        order = Launch(next(self._ids), str(policy.workspace), dict(env) if argv else {})
        order.argv = [*confinement.prefix, *argv] if argv else None
        order.memory = memory
        order.namespaces = len(caches.namespaces)
        if role != "user" and can_watch(policy.mode):
            order.watched_as = role
        self._has_launched = True
        process = self._processes[order.id] = Process(self, Pipe(reading))
        process.is_sandboxed = policy.mode != "off"
        process.exited.add_done_callback(lambda _: self._caches.release(caches))
        self.send("launch", descriptors, launch=order, descriptors=len(descriptors))
        return process

    async def run(
        self,
        policy: Policy,
        command: str,
        env: Mapping[str, str],
        capture: Capture,
        timeout: float,
        role: Role = "user",
    ) -> int | None:
        """Run a shell command to its end. Returns its exit code, or None if time ran out."""
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        process = self.launch(policy, [shell, "-c", f"exec </dev/null\n{command}"], env, role=role)
        process.output.begin(capture)
        try:
            await asyncio.wait([process.exited], timeout=timeout)
            return process.exited.result() if process.exited.done() else None
        finally:
            await process.kill()
            process.output.end()
            process.output.close()

    async def widen(
        self, process: Process, policy: Policy, extra: Additions, own: Sequence[Path]
    ) -> bool:
        """Have a deputy under `policy` make the process's calls on the `extra` paths."""
        if not self._server or (ruleset := confine(policy).ruleset) is None:
            return False
        paths = ([*map(bytes, each)] for each in (extra.writes, extra.reads, own))
        order = Widening(next(self._ids), process.pid, *paths)
        self._widenings[order.id] = self._loop.create_future()
        self.send("widen", [ruleset], widening=order)
        return await self._widenings[order.id]

    def narrow(self, process: Process) -> None:
        """Dismiss the process's deputy, if it has one."""
        self.send("narrow", pid=process.pid)

    async def sandboxed_pids(self) -> set[int]:
        """The processes that were started in a sandbox, and all that they have started."""
        launched = {each.pid: each.is_sandboxed for each in self._processes.values() if each.pid}
        reaper = self._server.pid if self._server else 0
        families = (processes.family(pid, reaper, launched) for pid in launched if launched[pid])
        return await asyncio.to_thread(lambda: {pid for family in families for pid in family})

    def watch_writes(self, rules: Rules) -> None:
        """Apply these write rules to all running and future processes."""
        self._rules = rules
        self.send("rules", rules=rules)

    async def report_writes(self) -> Report:
        """Ask for the write log's position, and the protected files that are open for writing."""
        if not (self._server and self._rules and self._has_launched):  # it may be warming up
            return Report(self._watches_all)
        number = next(self._ids)
        self._reports[number] = self._loop.create_future()
        self.send("report", id=number)
        report = await self._reports[number]
        self._watches_all = report.complete
        return report

    def send(self, op: str, passed: Sequence[int] = (), /, **args: Any) -> None:
        if self._server:
            self._outbox.append((pack(Call(0, op, args)), list(passed)))
            self._write()

    async def close(self) -> None:
        """Stop the fork server, and wait until none of the agent's processes is left."""
        if not (server := self._server):
            return
        if not self._processes and next(self._ids) == 1:
            server.kill()  # it may still be warming up, and has nothing to clean
        self._disconnect()
        await asyncio.to_thread(server.wait)
        self._fail_pending()

    def _write(self) -> None:
        if not self._server:
            return
        self._loop.remove_writer(self._socket)
        while self._outbox:
            data, descriptors = self._outbox[0]
            try:
                if descriptors:
                    sent = socket.send_fds(self._socket, [data], descriptors)
                else:
                    sent = self._socket.send(data)
            except BlockingIOError:
                self._loop.add_writer(self._socket, self._write)
                return
            except OSError as error:
                if error.errno in (errno.EMSGSIZE, errno.ENOBUFS):  # macOS: the buffer is full
                    self._loop.call_later(0.01, self._write)
                return  # otherwise the reader finds out
            for descriptor in descriptors:
                os.close(descriptor)
            self._outbox[0] = (data[sent:], [])
            if sent == len(data):
                self._outbox.popleft()

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:  # the fork server was killed; the next launch starts another
            assert self._server
            self._server.kill()
            self._server.wait()
            self._disconnect()
            for pid in filter(None, (process.pid for process in self._processes.values())):
                processes.kill(lambda pid=pid: processes.family(pid, 1))  # type: ignore[misc]
            self._fail_pending()
        for frame in self._unpacker.feed(data):
            assert isinstance(frame, Call)
            number = frame.args["id"]
            if frame.op == "started":
                self._processes[number].started(frame.args["pid"])
            elif frame.op == "widened":
                _settle(self._widenings.pop(number), frame.args["done"])
            elif frame.op == "report":
                _settle(self._reports.pop(number), msgspec.convert(frame.args, Report))
            else:
                _settle(self._processes.pop(number).exited, frame.args["code"])

    def _disconnect(self) -> None:
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()
        self._server = None
        while self._outbox:
            for descriptor in self._outbox.popleft()[1]:
                os.close(descriptor)

    def _fail_pending(self) -> None:
        while self._processes:
            _settle(self._processes.popitem()[1].exited, -signal.SIGKILL)
        while self._widenings:
            _settle(self._widenings.popitem()[1], False)
        while self._reports:
            _settle(self._reports.popitem()[1], Report(self._watches_all))


def _settle(waiter: asyncio.Future[Any], result: object) -> None:
    if not waiter.done():
        waiter.set_result(result)
