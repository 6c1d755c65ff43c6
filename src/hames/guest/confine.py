"""Enter the sandbox. Runs once, in a freshly forked process that has a single thread.

The ctypes set-up happens at import, so the fork server pays for it and its kernels do not.
"""

import ctypes
import os
import sys

_RESTRICT_SELF = 446  # the same on every architecture
_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
# What root needs for ordinary work in a folder that someone else owns, and nothing that reaches
# past Landlock: chown, dac_override, fowner, fsetid, kill, setgid, setuid, net_bind_service.
_KEPT = sum(1 << capability for capability in (0, 1, 3, 4, 5, 6, 7, 10))

_Header = ctypes.c_uint32 * 2
_Sets = ctypes.c_uint32 * 6  # effective, permitted, inheritable: low words, then high words

if sys.platform == "linux":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    _libc.syscall.argtypes = [ctypes.c_long] * 3
    _libc.capget.argtypes = _libc.capset.argtypes = [ctypes.c_void_p] * 2


def join(namespaces: list[int]) -> None:
    """Enter namespaces, and close their descriptors. The current folder becomes the root."""
    for namespace in namespaces:
        _check(_libc.setns(namespace, 0), "setns")
        os.close(namespace)
    if namespaces and os.geteuid():  # a user namespace gives every capability to whoever joins it
        _check(_libc.capset(_Header(_CAPABILITY_VERSION, 0), _Sets()), "capset")


def restrict(ruleset: int) -> None:
    """Confine this process and its descendants to a Landlock ruleset, and close the ruleset.

    Raises OSError on any failure; the caller must then run nothing.
    """
    try:
        drop_privileges()
        _check(_libc.syscall(_RESTRICT_SELF, ruleset, 0), "landlock_restrict_self")
    finally:
        os.close(ruleset)


def drop_privileges() -> None:
    """Drop capabilities, and set no_new_privs so that even root cannot regain them by exec."""
    _check(_libc.prctl(_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs")
    header = _Header(_CAPABILITY_VERSION, 0)
    held = _Sets()
    _check(_libc.capget(header, held), "capget")
    if any(held):
        _check(_libc.capset(header, _Sets(*(word & _KEPT for word in held[:3]))), "capset")


def _check(result: int, step: str) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"Cannot enter the sandbox: {step} failed ({os.strerror(code)})")
