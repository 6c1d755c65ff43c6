"""A seccomp filter that shows the fork server each change that a process is about to make.

Landlock cannot make one file of a writable folder read-only, and no file event says who wrote.
With this filter a system call that would write, remove or rename a file waits for an answer
(seccomp_unotify(2), Linux 5.19). Reading is not slowed, unless a deputy is to read for the
process. Nothing here decides: see `write_watch` and `deputy`.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Callable
from typing import Literal, NamedTuple

Action = Literal["open", "remove", "rename", "link", "make", "mkdir", "chmod"]


class _Syscall(NamedTuple):
    """A system call's argument layout. A path is a folder descriptor and a name, or None."""

    x86_64: int
    aarch64: int | None
    action: Action
    paths: tuple[tuple[int | None, int | None], ...]
    flags: int | None = None  # for chmod, the mode
    text: int | None = None  # a string that is no path to resolve


_OPENAT2 = 437  # its flags are behind a pointer, where a filter cannot look
_SYSCALLS = (
    _Syscall(257, 56, "open", ((0, 1),), 2),  # openat
    _Syscall(2, None, "open", ((None, 0),), 1),  # open
    _Syscall(_OPENAT2, _OPENAT2, "open", ((0, 1),), 2),
    _Syscall(85, None, "open", ((None, 0),)),  # creat
    _Syscall(76, 45, "open", ((None, 0),)),  # truncate
    _Syscall(87, None, "remove", ((None, 0),)),  # unlink
    _Syscall(84, None, "remove", ((None, 0),)),  # rmdir
    _Syscall(263, 35, "remove", ((0, 1),)),  # unlinkat
    _Syscall(82, None, "rename", ((None, 0), (None, 1))),  # rename
    _Syscall(264, 38, "rename", ((0, 1), (2, 3))),  # renameat
    _Syscall(316, 276, "rename", ((0, 1), (2, 3)), 4),  # renameat2
    _Syscall(86, None, "link", ((None, 0), (None, 1))),  # link
    _Syscall(265, 37, "link", ((0, 1), (2, 3)), 4),  # linkat
    _Syscall(88, None, "make", ((None, 1),), text=0),  # symlink
    _Syscall(266, 36, "make", ((1, 2),), text=0),  # symlinkat
    _Syscall(133, None, "make", ((None, 0),)),  # mknod
    _Syscall(259, 33, "make", ((0, 1),)),  # mknodat
    _Syscall(83, None, "mkdir", ((None, 0),)),  # mkdir
    _Syscall(258, 34, "mkdir", ((0, 1),)),  # mkdirat
    _Syscall(90, None, "chmod", ((None, 0),), 1),  # chmod
    _Syscall(91, 52, "chmod", ((0, None),), 1),  # fchmod
    _Syscall(268, 53, "chmod", ((0, 1),), 2),  # fchmodat
    _Syscall(452, 452, "chmod", ((0, 1),), 2),  # fchmodat2
)
_IO_URING_SETUP = 425  # io_uring bypasses the filter. Programs cope without it, as under Docker
# The architecture's number in a filter, and that of seccomp(2).
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_CURRENT_FOLDER = -100
_AT_SYMLINK_FOLLOW = 0x400
_LONGEST_PATH = 4096
_MOST_LINKS = 40

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_ALL_THREADS, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1 | 16, 4, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_AS_RESULT = 2
_CONTINUE = _WAKE_AT_ONCE = 1
_QUESTION = struct.Struct("QIIiIQ6Q")
_ANSWER = struct.Struct("QqiI")

_machine = os.uname().machine
TRUNCATE = 76 if _machine == "x86_64" else 45  # the one "open" that returns no descriptor
_by_number: dict[int, _Syscall] = {
    number: call for call in _SYSCALLS if (number := getattr(call, _machine, None)) is not None
}


class Attempt(NamedTuple):
    """A blocked system call. Its paths are absolute, with links resolved."""

    action: Action
    paths: list[str]
    flags: int
    id: int = 0  # of the question that waits for an answer
    pid: int = 0
    call: tuple[int | bytes, ...] = ()  # its number and arguments, for another process to make


def install(*, reads: bool = False) -> int:
    """Install the filter for this process and its future children. Returns the listener.

    Raises OSError where Linux is too old, or where another program already listens like this.
    """
    if _machine not in _MACHINES or ctypes.sizeof(ctypes.c_void_p) != 8:
        raise OSError(errno.ENOSYS, f"no filter for {_machine}")
    architecture, seccomp = _MACHINES[_machine]
    steps = _program(architecture, reads)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    long = ctypes.c_long
    libc.prctl(_NO_NEW_PRIVS, long(1), long(0), long(0), long(0))
    flags = _ALL_THREADS | _SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE
    listener: int = libc.syscall(long(seccomp), long(_SET_MODE_FILTER), long(flags), program)
    if listener < 0:
        raise OSError(ctypes.get_errno(), "seccomp")
    with contextlib.suppress(OSError):  # Linux 6.6: a quicker round trip
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_AT_ONCE)
    return listener


def _program(architecture: int, reads: bool) -> list[tuple[int, int, int, int]]:
    """Build the classic BPF program. A step is (opcode, jump if true, jump if false, operand)."""
    allow, ask = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _ASK)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    for number, call in _by_number.items():
        if call.action == "open" and call.flags is not None and number != _OPENAT2 and not reads:
            load_flags = (_LOAD, 0, 0, 16 + 8 * call.flags)
            steps += [(_IF_EQUAL, 0, 4, number), load_flags, (_IF_ANY_BIT, 0, 1, WRITING)]
            steps += [ask, allow]
        else:
            steps += [(_IF_EQUAL, 0, 1, number), ask]
    steps += [(_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    return [*steps, allow]


def answer(listener: int, decide: Callable[[Attempt | None], int | None]) -> None:
    """Answer one waiting call. `decide` returns an errno, 0 to let the call go on, or None if it
    has passed the question on.

    It gets None for a process that does not let its memory be read, as gpg does not.
    """
    question = bytearray(_QUESTION.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, question)
    except OSError:  # the process was interrupted or killed meanwhile
        return
    id, pid, _, number, _, _, *arguments = _QUESTION.unpack(question)
    refusal: int | None = 0
    try:
        attempt = _attempt(id, pid, number, arguments)
    except PermissionError:
        refusal = decide(None)
    except (OSError, OverflowError, KeyError, struct.error):
        pass  # a bad address or descriptor, for which the call itself will fail
    else:
        refusal = decide(attempt)
    if refusal is not None:
        _send(listener, id, refusal, 0 if refusal else _CONTINUE)


def finish(listener: int, id: int, error: int) -> None:
    """End a waiting call without making it: with this errno, or with success if that is 0."""
    _send(listener, id, error, 0)


def finish_with_file(listener: int, id: int, descriptor: int, flags: int) -> None:
    """End a waiting `open` with a copy of this descriptor."""
    order = struct.pack("QIIII", id, _AS_RESULT, descriptor, 0, flags & os.O_CLOEXEC)
    try:
        fcntl.ioctl(listener, _ADD_DESCRIPTOR, order)
    except OSError as error:
        finish(listener, id, error.errno or errno.EIO)


def _send(listener: int, id: int, error: int, flags: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SEND, _ANSWER.pack(id, 0, -error, flags))


def _attempt(id: int, pid: int, number: int, arguments: list[int]) -> Attempt:
    call = _by_number[number]
    flags = 0 if call.flags is None else arguments[call.flags]
    if call.action == "open" and call.flags is None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    replay: list[int | bytes] = [*arguments]
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        if number == _OPENAT2:
            flags, mode = struct.unpack("QQ", os.pread(memory, 16, flags))
            number = getattr(_SYSCALLS[0], _machine)  # openat
            replay[2:4] = flags, mode
        if call.text is not None:
            text = os.pread(memory, _LONGEST_PATH, arguments[call.text])
            replay[call.text] = text.partition(b"\0")[0]
        names = [
            b"" if name is None else os.pread(memory, _LONGEST_PATH, arguments[name])
            for _, name in call.paths
        ]
    finally:
        os.close(memory)
    follows = {
        "open": not flags & (os.O_NOFOLLOW | os.O_EXCL),
        "link": bool(flags & _AT_SYMLINK_FOLLOW),
        "chmod": True,
    }.get(call.action, False)
    paths: list[str] = []
    for (folder, place), name in zip(call.paths, names, strict=True):
        descriptor = _AT_CURRENT_FOLDER if folder is None else ctypes.c_int(arguments[folder]).value
        written = os.fsdecode(name.partition(b"\0")[0])
        paths.append(_resolve(pid, descriptor, written, follow=follows and not paths))
        if place is not None:
            replay[place] = os.fsencode(paths[-1])
    return Attempt(call.action, paths, flags, id, pid, (number, *replay))


def _resolve(pid: int, descriptor: int, path: str, *, follow: bool) -> str:
    """Like os.path.realpath, but with that process's folder, descriptors and mounts."""
    process = f"/proc/{pid}"
    place = ""
    if not path.startswith("/"):
        start = "cwd" if descriptor == _AT_CURRENT_FOLDER else f"fd/{descriptor}"
        place = os.readlink(f"{process}/{start}").rstrip("/")
    names = path.rstrip("/").split("/")[::-1]
    links = 0
    while names and links < _MOST_LINKS:
        name = names.pop()
        if name == "..":
            place = place.rpartition("/")[0]
        elif place == "/proc" and name in ("self", "thread-self"):
            place = process
        elif name not in ("", "."):
            inner = f"{place}/{name}"
            seen_as = inner if inner.startswith(f"{process}/") else f"{process}/root{inner}"
            if (names or follow) and os.path.islink(seen_as):
                target = os.readlink(seen_as)
                links = links + 1
                names += target.split("/")[::-1]
                place = "" if target.startswith("/") else place
            else:
                place = inner
    return place
