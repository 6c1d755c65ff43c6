"""Turn a policy into a Landlock ruleset.

Landlock only allows, and a rule covers all beneath its path. So a path is hidden by granting,
in each folder on the way to it, every other entry. Names stay listable.
"""

import errno
import os
import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hames.base.paths import lineage
from hames.config import HamesError
from hames.sandbox.policy import Policy

# The ABI version that brought each ability.
RENAMES, TRUNCATION, TCP, SCOPES, SOCKETS, UDP = 2, 3, 4, 6, 9, 10

_CREATE, _ADD_RULE = 444, 445
_PATH_RULE, _PORT_RULE = 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICE = 1 << 6 | 1 << 11
_TRUNCATE, _IOCTL, _CONNECT = 1 << 14, 1 << 15, 1 << 16
_READ = _EXECUTE | _READ_FILE
_ON_FILES = _READ | _WRITE_FILE | _TRUNCATE | _IOCTL | _CONNECT
_ALL = (1 << 17) - 1 & ~_MAKE_DEVICE
_RIGHTS_BY_ABI = ((SOCKETS, 17), (5, 16), (TRUNCATION, 15), (RENAMES, 14), (1, 13))
_BIND_TCP, _CONNECT_TCP = 1, 2
_SEND_UDP = 1 << 3
_SIGNALS_AND_ABSTRACT_SOCKETS = 0b11

# The rest of /dev is out of reach: root could read any file from a raw disk.
DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
ACCELERATORS = ("nvidia", "dri", "kfd", "dxg", "accel")
NVIDIA = "/dev/nvidiactl"
_KERNEL_CONTROLS = ("/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger")
_USER_LOOKUP = ("/run/systemd/userdb", "/var/lib/sss/pipes/nss")
_HOST_LOOKUP = ("/run/systemd/resolve", "/run/nscd")


@cache
def _syscall() -> Callable[..., Any]:
    import ctypes

    call = ctypes.CDLL(None, use_errno=True).syscall
    call.restype = ctypes.c_long
    return call


@cache
def abi() -> int:
    """The version of Landlock on this machine; 0 without it."""
    return max(int(_syscall()(_CREATE, None, 0, 1)), 0) if sys.platform == "linux" else 0


def ruleset(policy: Policy) -> int:
    """Build a ruleset descriptor for `hames.guest.confine.restrict`. The caller closes it."""
    rules = _Ruleset(policy)
    try:
        rules.allow("/", _READ_DIR)
        rules.allow_around("/", _READ)
        for path in policy.readable:
            if not rules.hidden.isdisjoint(lineage(path)):
                rules.allow_around(str(path), _READ)
        for path in policy.writable:
            rules.allow_around(str(path), _ALL)
        for path in policy.temp:
            rules.allow_around(str(path), _ALL & ~_CONNECT)
        for name in os.listdir("/dev"):
            if name in DEVICES or name.startswith(ACCELERATORS):
                rules.allow(f"/dev/{name}", _ON_FILES & ~_CONNECT)
        if _may_name_threads():
            rules.allow("/proc", _WRITE_FILE | _TRUNCATE)
        for service in _USER_LOOKUP + (_HOST_LOOKUP if policy.network else ()):
            rules.allow(service, _CONNECT)
        for port in policy.ports if rules.network else ():
            rules.add(_PORT_RULE, struct.pack("=QQ", rules.network, port))
        if policy.proxy and rules.network:  # a rule cannot name an address
            for port in (policy.proxy.port, *policy.proxy.local_ports):
                rules.add(_PORT_RULE, struct.pack("=QQ", _CONNECT_TCP, port))
    except BaseException:
        os.close(rules.descriptor)
        raise
    return rules.descriptor


def allow_writes(ruleset: int, folder: int) -> None:
    """Add an open folder that has no path in the host's mount namespace to a ruleset."""
    _syscall()(_ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", _ALL & _rights(), folder), 0)


def _rights() -> int:
    return (1 << next(bits for since, bits in _RIGHTS_BY_ABI if abi() >= since)) - 1


def _may_name_threads() -> bool:
    """Whether to open /proc for writing, which NVIDIA's driver needs to name its threads.

    No rule can name the folder of a future thread. File modes still guard the rest of /proc, unless
    the user is root and the kernel's settings are not mounted read-only.
    """
    return os.path.exists(NVIDIA) and not any(os.access(path, os.W_OK) for path in _KERNEL_CONTROLS)


def ancestors_of(hidden: Iterable[Path | str]) -> set[str]:
    """Return every folder above a hidden path. These cannot be granted as a whole."""
    folders = set()
    for path in map(str, hidden):
        while (path := path.rpartition("/")[0] or "/") not in folders:
            folders.add(path)
    return folders


class _Ruleset:
    def __init__(self, policy: Policy) -> None:
        version = abi()
        self.rights = _rights()
        self.network = 0
        if not policy.network and version >= TCP:
            self.network = _CONNECT_TCP | (_SEND_UDP if version >= UDP else 0)
            self.network |= 0 if policy.proxy else _BIND_TCP  # the proxy reaches its servers
        scoped = _SIGNALS_AND_ABSTRACT_SOCKETS if version >= SCOPES else 0
        self.hidden = {*map(str, policy.hidden), "/dev"}
        self.split = ancestors_of(self.hidden)
        self.call = _syscall()
        handled = struct.pack("=QQQ", self.rights, self.network, scoped)
        self.descriptor: int = self.call(_CREATE, handled, len(handled), 0)
        if self.descriptor < 0:
            import ctypes

            raise HamesError(f"Cannot set up the sandbox: {os.strerror(ctypes.get_errno())}.")

    def add(self, kind: int, rule: bytes) -> bool:
        """Add a rule, and return whether that worked. A failure only leaves something denied."""
        return bool(self.call(_ADD_RULE, self.descriptor, kind, rule, 0) == 0)

    def allow(self, path: str, rights: int) -> None:
        if (target := _open(path)) is not None:
            self._grant(target, rights)

    def allow_around(self, path: str, rights: int) -> None:
        """Allow everything beneath `path` except what is hidden."""
        if (target := _open(path)) is None:
            return
        with suppress(FileNotFoundError):
            if os.readlink(f"/proc/self/fd/{target}") != path:  # a link was slipped in since
                os.close(target)
                return
        self._descend(target, path, rights)

    def _descend(self, target: int, path: str, rights: int) -> None:
        if path not in self.split:
            self._grant(target, rights)
            return
        try:
            names = os.listdir(path)
        except OSError:
            names = self._known_entries(path)
        try:
            prefix = path.rstrip("/") + "/"
            for name in names:
                inner = prefix + name
                if inner not in self.hidden and (entry := _open(name, target)) is not None:
                    self._descend(entry, inner, rights)
        finally:
            os.close(target)

    def _known_entries(self, folder: str) -> list[str]:
        """List the known entries of a folder that cannot be listed, as /home may be."""
        return [os.path.basename(path) for path in self.split if os.path.dirname(path) == folder]

    def _grant(self, target: int, rights: int) -> None:
        """Grant rights on an open path. On a link this grants only the link, not its target."""
        rights &= self.rights
        if not self.add(_PATH_RULE, struct.pack("=Qi", rights, target)):
            self.add(_PATH_RULE, struct.pack("=Qi", rights & _ON_FILES, target))
        os.close(target)


def _open(path: str, folder: int | None = None) -> int | None:
    try:
        return os.open(path, getattr(os, "O_PATH", 0) | os.O_NOFOLLOW, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENFILE, errno.EMFILE):
            raise
        return None
