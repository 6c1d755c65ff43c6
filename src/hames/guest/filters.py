"""The fork server's write filters: who is behind each, and who answers for it.

Under --protect a process gets its filter as it starts. Otherwise a kernel installs one only when
the user grants it a path, and sends the listener through a socket that all kernels share.
"""

import contextlib
import os
import select
import socket
import struct
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from hames.wire.messages import Widening
from hames.wire.writes import Writer

if TYPE_CHECKING:
    from hames.guest.deputy import Deputy
    from hames.guest.write_filter import Attempt
    from hames.guest.write_watch import WriteWatch

_READS, _WRITES = b"r", b"w"
_LISTENER = "anon_inode:seccomp notify"
_CREDENTIALS = struct.Struct("iII")
_to_fork_server: socket.socket | None = None  # in a forked kernel, until it has sent its listener


class _Filter(msgspec.Struct):
    pid: int
    writer: Writer | None = None  # if its writes to protected paths are judged
    reads: bool = False
    deputy: "Deputy | None" = None

    def dismiss_deputy(self) -> None:
        if self.deputy:
            self.deputy.socket.close()
            self.deputy = None


class Filters(dict[int, _Filter]):
    """The filters, by their listeners' descriptors."""

    def __init__(self, poller: "select.poll") -> None:
        self._poller = poller
        self.watch: WriteWatch | None = None
        self._arriving, self._sending = socket.socketpair(type=socket.SOCK_DGRAM)
        if hasattr(socket, "SO_PASSCRED"):
            self._arriving.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._arriving.setblocking(False)
        poller.register(self._arriving, select.POLLIN)

    def add(self, listener: int, pid: int, writer: Writer | None, reads: bool = False) -> None:
        self[listener] = _Filter(pid, writer, reads)
        self._poller.register(listener, select.POLLIN)

    def serve(self, ready: dict[int, int]) -> None:
        for listener in ready.keys() & self.keys():
            if ready[listener] & select.POLLIN:
                from hames.guest.write_filter import answer

                answer(listener, partial(self._decide, self[listener]))
            else:  # its last process has ended
                self._poller.unregister(listener)
                self.pop(listener).dismiss_deputy()
                os.close(listener)
        if self._arriving.fileno() in ready:
            self._take_arrivals()

    def widen(self, widening: Widening, ruleset: int) -> bool:
        """Give a kernel a new deputy. Returns False if its filter cannot serve one."""
        from hames.guest.deputy import Deputy

        self._take_arrivals()
        self.narrow(widening.pid)
        for listener, each in self.items():
            if each.pid == widening.pid and (each.reads or not widening.reads):
                with contextlib.suppress(OSError):
                    open(f"/proc/{each.pid}/mem", "rb").close()  # ptrace_scope may forbid it
                    each.deputy = Deputy(widening, listener, ruleset)
                    return True
        return False

    def narrow(self, pid: int) -> None:
        for each in self.values():
            if each.pid == pid:
                each.dismiss_deputy()

    def close_in_child(self, *, is_kernel: bool) -> None:
        global _to_fork_server
        for listener, each in self.items():
            os.close(listener)
            each.dismiss_deputy()
        self._arriving.close()
        if is_kernel:
            _to_fork_server = self._sending

    def _decide(self, filter: _Filter, attempt: "Attempt | None") -> int | None:
        refusal = self.watch.decide(filter.writer, attempt) if self.watch and filter.writer else 0
        if attempt and not refusal and filter.deputy and filter.deputy.takes(attempt):
            return None
        return refusal

    def _take_arrivals(self) -> None:
        """Take the listeners that kernels have sent. A cell could send anything."""
        room = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_LEN(4)
        with contextlib.suppress(BlockingIOError):
            for _ in range(100):
                kind, extras, _, _ = self._arriving.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)
                found = {type: data for _, type, data in extras}
                if passed := found.get(socket.SCM_RIGHTS):
                    (listener,) = struct.unpack("i", passed)
                    pid, _, _ = _CREDENTIALS.unpack(found[socket.SCM_CREDENTIALS])
                    is_listener = os.readlink(f"/proc/self/fd/{listener}") == _LISTENER
                    if is_listener and all(each.pid != pid for each in self.values()):
                        self.add(listener, pid, None, reads=kind == _READS)
                    else:
                        os.close(listener)


def add_filter(reads: bool) -> None:
    """In a kernel: install the filter and send its listener, unless it has one already."""
    global _to_fork_server
    from hames.guest.write_filter import install

    if _to_fork_server:
        with contextlib.suppress(OSError), _to_fork_server as sending:
            _to_fork_server = None
            listener = install(reads=reads)
            try:
                socket.send_fds(sending, [_READS if reads else _WRITES], [listener])
            finally:
                os.close(listener)
