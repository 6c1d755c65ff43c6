"""The parent of a tree's kernels and gates. It holds IPython warm, and no keys.

It adopts whatever its children leave behind, and when the host's socket closes, for any reason,
it kills them all. It has one thread and never runs model code, so forking it is safe.
"""

import contextlib
import ctypes
import gc
import os
import resource
import select
import signal
import socket
import sys
import time
from typing import Any, NoReturn

import msgspec

from hames.guest import processes
from hames.guest.confine import restrict
from hames.wire.frames import Call, Unpacker, pack
from hames.wire.messages import Launch

_SET_CHILD_SUBREAPER = 36


class ForkServer:
    def __init__(self, host: socket.socket) -> None:
        self.host = host
        self.pid = os.getpid()
        self.launched: dict[int, int] = {}  # launch ids by pid
        self.descriptors: list[int] = []
        self.frozen: set[int] = set()
        self.wake, self.waker = os.pipe()

    def serve(self) -> None:
        os.set_blocking(self.waker, False)
        signal.set_wakeup_fd(self.waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        unpacker = Unpacker()
        while True:
            ready = select.select([self.host.fileno(), self.wake], [], [])[0]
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

    def tell(self, op: str, **args: Any) -> None:
        self.host.sendall(pack(Call(0, op, args)))

    def on_launch(self, launch: dict[str, Any], descriptors: int) -> None:
        order = msgspec.convert(launch, Launch)
        mine, self.descriptors = self.descriptors[:descriptors], self.descriptors[descriptors:]
        try:
            pid = os.fork()
        except OSError as error:
            os.write(mine[1], f"cannot start a process: {error}\n".encode())
            self.tell("exited", id=order.id, code=126)
        else:
            if pid == 0:
                _become(order, mine, self)
            self.launched[pid] = order.id
            self.tell("started", id=order.id, pid=pid)
        for descriptor in mine:
            os.close(descriptor)

    def on_signal(self, pid: int, number: int) -> None:
        if pid in self.launched:  # not reaped, so the pid is still that process's
            if number == signal.SIGKILL:
                self.kill_family(pid)
            else:
                processes.send([pid], number)

    def on_freeze(self, id: int) -> None:
        self.frozen |= processes.halt(self.everyone)
        self.tell("exited", id=id, code=0)

    def on_thaw(self) -> None:
        processes.send(self.frozen & self.everyone(), signal.SIGCONT)
        self.frozen = set()

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self.launched:
                    number = self.launched.pop(pid)
                    self.kill_family(pid, alive=False)
                    self.tell("exited", id=number, code=os.waitstatus_to_exitcode(status))

    def kill_family(self, leader: int, alive: bool = True) -> None:
        gone = set() if alive else {leader}
        processes.kill(lambda: processes.family(leader, self.pid, self.launched) - gone)

    def everyone(self) -> set[int]:
        return processes.descendants([self.pid], processes.children_lookup()) - {self.pid}

    def kill_all(self) -> None:
        processes.kill(self.everyone)
        deadline = time.monotonic() + 2
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < deadline:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    time.sleep(0.001)


def _become(order: Launch, descriptors: list[int], server: ForkServer) -> NoReturn:
    """In the new process: keep the channel and the output pipe, and nothing else."""
    try:
        channel, output, *ruleset = descriptors
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for source, target in ((channel, 0), (channel, 1), (output, 2)):
            os.dup2(source, target)
        inherited = (server.host.detach(), server.wake, server.waker, *server.descriptors)
        for descriptor in (channel, output, *inherited):
            os.close(descriptor)
        if order.memory:
            resource.setrlimit(resource.RLIMIT_DATA, (order.memory, order.memory))
        os.chdir(order.cwd)
        if ruleset:
            restrict(ruleset[0])
        if order.argv:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execvpe(order.argv[0], order.argv, order.env | {processes.MARK: str(os.getpid())})
        from hames.guest.kernel import main

        main()
    except BaseException as error:
        os.write(2, f"cannot start {(order.argv or ['the kernel'])[0]}: {error}\n".encode())
    finally:
        os._exit(126)


def main() -> None:
    gc.disable()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if os.environ.get("HAMES_WARM"):
        from hames.guest.kernel import rehearse

        rehearse()
    gc.freeze()  # the collector then leaves the template's pages alone, so kernels share them
    gc.enable()
    server = ForkServer(socket.socket(fileno=os.dup(0)))
    try:
        server.serve()
    except ConnectionError:
        pass
    finally:
        server.kill_all()
    os._exit(0)
