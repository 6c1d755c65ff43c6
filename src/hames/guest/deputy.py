"""Widen a running kernel's sandbox, which Landlock itself cannot do.

A deputy is a process under the wider policy. `write_filter` stops the kernel's calls, and the fork
server passes those on granted paths to the deputy, which makes them and hands back the result. So
Landlock still judges every call, and nothing here is trusted to.
"""

import contextlib
import ctypes
import os
import re
import socket
import stat
import threading
from typing import NoReturn

import msgspec

from hames.guest import write_filter
from hames.guest.confine import join, restrict
from hames.guest.write_filter import WRITING, Attempt
from hames.wire.messages import Widening

_LONGEST_ORDER = 1 << 16


class _Order(msgspec.Struct):
    id: int
    call: tuple[int | bytes, ...]
    umask: int
    opens: bytes | None  # the path, if the call returns a descriptor
    flags: int


class Deputy:
    """The fork server's end of a deputy."""

    def __init__(self, widening: Widening, listener: int, ruleset: int) -> None:
        self._writes, self._reads, self._own = (
            tuple(os.fsdecode(path).rstrip("/") + "/" for path in paths)
            for paths in (widening.writes, widening.reads, widening.own)
        )
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            if not os.fork():
                _serve(theirs, listener, ruleset, widening.pid)

    def takes(self, attempt: Attempt) -> bool:
        """Pass the call on if it concerns a granted path. Returns whether that was done."""
        opens = attempt.action == "open"
        if attempt.action == "chmod" or (opens and attempt.flags & os.O_PATH):
            return False  # Landlock lets these through
        granted = self._reads if opens and not attempt.flags & WRITING else self._writes
        places = [f"{path}/" for path in attempt.paths]
        if not any(each.startswith(granted) and not each.startswith(self._own) for each in places):
            return False
        is_file = opens and attempt.call[0] != write_filter.TRUNCATE
        path = os.fsencode(attempt.paths[0]) if is_file else None
        try:
            order = _Order(attempt.id, attempt.call, _umask_of(attempt.pid), path, attempt.flags)
            self.socket.send(msgspec.msgpack.encode(order))
        except OSError:
            return False
        return True


def _umask_of(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        found = re.search(rb"^Umask:\s*(\d+)", status.read(), re.M)
    return int(found[1], 8) if found else 0o077


def _namespaces_of(pid: int) -> list[int]:
    """Open those that differ from this process's: a path in a tool cache means more there."""
    return [
        os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
        for kind in ("user", "mnt")
        if os.path.exists(own := f"/proc/self/ns/{kind}")
        and not os.path.samefile(f"/proc/{pid}/ns/{kind}", own)
    ]


def _serve(orders: socket.socket, listener: int, ruleset: int, kernel: int) -> NoReturn:
    """Make calls until the fork server closes the socket."""
    try:
        join(_namespaces_of(kernel))
        restrict(ruleset)
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {orders.fileno(), listener}:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        while data := orders.recv(_LONGEST_ORDER):
            order = msgspec.msgpack.decode(data, type=_Order)
            os.umask(order.umask)
            if order.opens and _is_pipe(order.opens):  # it waits for its other end
                threading.Thread(target=_make, args=(order, listener), daemon=True).start()
            else:
                _make(order, listener)
    finally:
        os._exit(0)


def _is_pipe(path: bytes) -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISFIFO(os.stat(path).st_mode)
    return False


_syscall = ctypes.CDLL(None, use_errno=True).syscall


def _make(order: _Order, listener: int) -> None:
    arguments = [each if isinstance(each, bytes) else ctypes.c_ulong(each) for each in order.call]
    result = _syscall(*arguments)
    if result < 0 or not order.opens:
        write_filter.finish(listener, order.id, ctypes.get_errno() if result < 0 else 0)
    else:
        write_filter.finish_with_file(listener, order.id, result, order.flags)
        os.close(result)
