"""The parent process of a tree's kernels and gates. It preloads a kernel and holds no keys.

It adopts its children's orphans, and kills them all when the host's socket closes. Under --protect
it allows or refuses their writes. It has one thread and never runs model code, so it is safe to
fork.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import socket
import sys
import time
from typing import Any, NoReturn

import msgspec

from hames.base.imports import loading
from hames.guest import processes
from hames.guest.confine import join, restrict
from hames.guest.filters import Filters
from hames.wire.frames import Call, Unpacker, pack
from hames.wire.messages import Launch, Widening
from hames.wire.writes import Rules, Writer

_SET_CHILD_SUBREAPER = 36


class ForkServer:
    def __init__(self, host: socket.socket) -> None:
        self.host = host
        self.pid = os.getpid()
        self.launched: dict[int, int] = {}  # launch ids by pid
        self.descriptors: list[int] = []
        self.wake, self.waker = os.pipe()
        self.poller = select.poll()
        self.filters = Filters(self.poller)
        self.unwatched: set[int] = set()  # launched for the agent, but without a filter
        self.can_watch = True
        self.kernels = 0  # how many it has forked

    def serve(self) -> None:
        os.set_blocking(self.waker, False)
        signal.set_wakeup_fd(self.waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        unpacker = Unpacker()
        for descriptor in (self.host.fileno(), self.wake):
            self.poller.register(descriptor, select.POLLIN)
        while True:
            ready = dict(self.poller.poll())
            self.filters.serve(ready)
            if self.wake in ready:
                os.read(self.wake, 4096)
                self.reap()
            if self.host.fileno() in ready:
                data, descriptors, _, _ = socket.recv_fds(self.host, 1 << 16, 64)
                if not data:
                    return
                self.descriptors += descriptors
                for frame in unpacker.feed(data):
                    assert isinstance(frame, Call)
                    getattr(self, f"on_{frame.op}")(**frame.args)

    def notify(self, op: str, **args: Any) -> None:
        self.host.sendall(pack(Call(0, op, args)))

    def on_launch(self, launch: dict[str, Any], descriptors: int) -> None:
        request = msgspec.convert(launch, Launch)
        mine = self.descriptors[:descriptors]
        self.descriptors = self.descriptors[descriptors:]
        if not request.argv:
            self.kernels += 1
            if self.kernels == 2:  # more will follow, and should share one IPython
                _preload(with_ipython=True)
        pair = socket.socketpair() if self.filters.watch and request.watched_as else ()
        try:
            pid = os.fork()
        except OSError as error:
            os.write(mine[1], f"cannot start a process: {error}\n".encode())
            self.notify("exited", id=request.id, code=126)
        else:
            if pid == 0:
                _run_child(request, mine, self, pair)
            self.launched[pid] = request.id
            self.notify("started", id=request.id, pid=pid)
            if pair and request.watched_as:
                self.take_listener(pair, Writer(pid, request.watched_as))
            elif request.watched_as:
                self.unwatched.add(pid)
        for end in pair:
            end.close()
        for descriptor in mine:
            os.close(descriptor)

    def take_listener(self, pair: tuple[socket.socket, ...], writer: Writer) -> None:
        ours, theirs = pair
        theirs.close()
        reply, listeners, _, _ = socket.recv_fds(ours, 1, 1)
        for listener in listeners:
            self.filters.add(listener, writer.pid, writer)
        if reply and not listeners:  # no reply means that it was killed first
            self.can_watch = False
        try:
            open(f"/proc/{writer.pid}/mem", "rb").close()
        except PermissionError:  # as with kernel.yama.ptrace_scope = 2
            self.can_watch = False
        except OSError:
            pass
        with contextlib.suppress(OSError):
            ours.send(b"+")

    def on_widen(self, widening: dict[str, Any]) -> None:
        order = msgspec.convert(widening, Widening)
        ruleset = self.descriptors.pop(0)
        done = order.pid in self.launched and self.filters.widen(order, ruleset)
        os.close(ruleset)
        self.notify("widened", id=order.id, done=done)

    def on_narrow(self, pid: int) -> None:
        self.filters.narrow(pid)

    def on_rules(self, rules: dict[str, Any]) -> None:
        from hames.guest.write_watch import WriteWatch

        if self.filters.watch:
            self.filters.watch.follow(msgspec.convert(rules, Rules))
        else:
            self.filters.watch = WriteWatch(msgspec.convert(rules, Rules))

    def on_report(self, id: int) -> None:
        assert self.filters.watch
        logged, paths = self.filters.watch.report(self.all_pids)
        complete = self.can_watch and not self.unwatched
        self.notify("report", id=id, complete=complete, logged=logged, held=paths)

    def on_signal(self, pid: int, number: int) -> None:
        if pid in self.launched:  # not reaped, so the pid is still that process's
            if number == signal.SIGKILL:
                self.kill_family(pid)
            else:
                processes.send([pid], number)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self.launched:
                    number = self.launched.pop(pid)
                    self.unwatched.discard(pid)
                    self.kill_family(pid, alive=False)
                    self.notify("exited", id=number, code=os.waitstatus_to_exitcode(status))

    def kill_family(self, leader: int, alive: bool = True) -> None:
        gone = set() if alive else {leader}
        processes.kill(lambda: processes.family(leader, self.pid, self.launched) - gone)

    def all_pids(self) -> set[int]:
        return processes.descendants([self.pid], processes.children_lookup()) - {self.pid}

    def kill_all(self) -> None:
        processes.kill(self.all_pids)
        deadline = time.monotonic() + 2
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < deadline:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    time.sleep(0.001)


def _run_child(
    request: Launch, descriptors: list[int], server: ForkServer, pair: tuple[socket.socket, ...]
) -> NoReturn:
    """Set up the forked child and run it. It keeps only the channel and the output pipe."""
    try:
        channel, output, *rest = descriptors
        namespaces, ruleset = rest[: request.namespaces], rest[request.namespaces :]
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for source, target in ((channel, 0), (channel, 1), (output, 2)):
            os.dup2(source, target)
        inherited = (server.host.detach(), server.wake, server.waker, *server.descriptors)
        for descriptor in (channel, output, *inherited):
            os.close(descriptor)
        server.filters.close_in_child(is_kernel=not request.argv)
        join(namespaces)
        if pair:
            _hand_over_listener(*pair)
        if request.memory:
            resource.setrlimit(resource.RLIMIT_DATA, (request.memory, request.memory))
        os.chdir(request.cwd)
        if ruleset:
            restrict(ruleset[0])
        if request.argv:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execvpe(
                request.argv[0], request.argv, request.env | {processes.MARK: str(os.getpid())}
            )
        from hames.guest.kernel import main

        main()
    except BaseException as error:
        os.write(2, f"cannot start {(request.argv or ['the kernel'])[0]}: {error}\n".encode())
    finally:
        os._exit(126)


def _hand_over_listener(servers: socket.socket, ours: socket.socket) -> None:
    """Install the write filter and pass its listener to the fork server, keeping no copy."""
    from hames.guest.write_filter import install

    with servers, ours:
        try:
            listener = install()
        except OSError:
            ours.send(b"-")
        else:
            socket.send_fds(ours, [b"+"], [listener])
            os.close(listener)
        servers.close()
        ours.recv(1)  # until the fork server has seen whether it may read this process


def _preload(*, with_ipython: bool) -> None:
    if not os.environ.get("HAMES_WARM"):
        return
    with loading():  # the collector then leaves these pages alone, so kernels share them
        from hames.guest.kernel import run_dummy_cells

        run_dummy_cells(with_ipython=with_ipython)


def main() -> None:
    # A shell starts a background job with this ignored, and every command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _preload(with_ipython=False)
    server = ForkServer(socket.socket(fileno=os.dup(0)))
    try:
        server.serve()
    except ConnectionError:
        pass
    finally:
        server.kill_all()
    os._exit(0)
