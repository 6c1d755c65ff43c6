"""A process that imports one of hames's programs, then forks it on the orders of `forked.py`.

Usage: forker.py PROGRAM LISTENER. It ends when its standard input does.
"""

import atexit
import contextlib
import ctypes
import fcntl
import gc
import importlib
import json
import os
import resource
import select
import socket
import sys
import time

# What most runs import. Anything else is imported on use, as it always is.
_HOST = [
    *("charset_normalizer", "difflib", "encodings.idna", "hmac", "psutil", "sqlite3"),
    *("hames.evidence.examination", "hames.features.extensions", "hames.host.connecting"),
    *("hames.features.changes.work", "hames.journal.catalog.finding"),
    *(
        "hames.workspace.flags",
        "hames.workspace.guard",
        "hames.workspace.watch",
        "hames.workspace.worktrees",
        "tomllib",
    ),
]
_COMMAND = [
    *_HOST,
    *("hames.ui.cli", "hames.ui.detach", "hames.ui.headless", "hames.ui.main_command"),
    *("hames.ui.commands.hosts", "hames.ui.commands.rewind", "hames.ui.commands.sessions"),
]
IMPORTS = {
    "command": _COMMAND,
    "lab": [*_COMMAND, "hames.ui.commands.lab_run"],
    "host": [*_HOST, "hames.host.entry", "hames.host.keeper", "hames.host.desk_server"],
    "lab-worker": [*_HOST, "hames.lab.trials.local", "hames.lab.trials.worker"],
    "fork-server": ["hames.guest.forkserver", "hames.guest.kernel"],
}
_SET_MM, _MAP, _MAP_SIZE = 35, 14, 15  # of prctl
_libc = ctypes.CDLL(None, use_errno=True)


def is_possible():
    if sys.platform != "linux" or not os.path.exists("/proc/self"):
        return False
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):
        return False
    return _prctl(_MAP_SIZE, ctypes.c_uint(), 0) == 0


def load(program):
    gc.disable()
    for module in IMPORTS[program]:
        importlib.import_module(module)
    if program == "fork-server":
        kernel = sys.modules["hames.guest.kernel"]
        run = kernel.run_dummy_cells
        run(with_ipython=False)  # so that no fork has to
        kernel.run_dummy_cells = lambda with_ipython: with_ipython and run(with_ipython=True)
    else:
        _fill_caches()
        sys.path.append(os.path.dirname(os.path.dirname(__file__)))
        importlib.import_module("support.forked")
        sys.path.pop()
    gc.freeze()
    gc.enable()


def _fill_caches():
    from hames.base.parsing import regex
    from hames.config.parse import check

    check({"model": "", "base_url": "", "context_window": 100_000}, "")
    uncompiled = type(regex(""))
    for pattern in [each for each in gc.get_objects() if type(each) is uncompiled]:
        pattern.flags  # noqa: B018


def serve(program, listener):
    """Returns only in a fork, with the connection of whoever ordered it."""
    running = {}  # a pid and a connection, by the descriptor that tells of the fork's end
    is_loaded = False
    while True:
        for ready in select.select([0, listener, *running], [], [])[0]:
            if ready == 0:
                os._exit(0)
            elif ready is listener:
                if not is_loaded:
                    load(program)
                    is_loaded = True
                connection, _ = listener.accept()
                if not (pid := os.fork()):
                    listener.close()
                    for ending, (_, other) in running.items():
                        os.close(ending)
                        other.close()
                    return connection
                running[os.pidfd_open(pid)] = pid, connection
            else:
                pid, connection = running.pop(ready)
                os.close(ready)
                with connection:
                    _tell(connection, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def become(connection):
    """Makes this fork what a new process would be. Returns the code that it is to run."""
    passed = socket.recv_fds(connection, 1, 16)[1]
    with connection.makefile("rb") as lines:
        order = json.loads(lines.readline())
    if order["new_session"]:
        os.setsid()
    for kind, limits in order["limits"]:
        resource.setrlimit(kind, tuple(limits))
    os.umask(order["umask"])
    os.chdir(order["cwd"])
    _set_environment(order["env"], order["forkers"][1])
    _show_as(order["args"], order["env"])
    if forked := sys.modules.get("support.forked"):
        forked.use(*order["forkers"])
    with connection:
        _tell(connection, os.getpid())
    _set_descriptors(passed, order["descriptors"])
    _open_streams()
    sys.orig_argv = args = order["args"]
    if sys.flags.isolated:
        start = args.index("-c")
        sys.argv = ["-c", *args[start + 2 :]]
        return args[start + 1]
    sys.argv = list(args)
    sys.path.insert(0, os.path.dirname(args[0]))
    with open(args[0], "rb") as script:
        return script.read()


def _set_environment(env, started_with):
    added = {key: os.environ[key] for key in os.environ.keys() - {"HOME", *started_with}}
    os.environ.clear()
    os.environ.update(added | env)  # in the C locale, Python adds LC_CTYPE
    time.tzset()


def _set_descriptors(passed, numbers):
    aside = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in passed]
    for each in passed:
        os.close(each)
    for each, number in zip(aside, numbers, strict=True):
        os.dup2(each, number)
        os.close(each)


def _open_streams():
    """Anew, since a stream remembers whether its file can seek."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        buffering = 1 if old.line_buffering else -1
        new = open(number, old.mode, buffering, old.encoding, old.errors, "\n", closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _show_as(args, env):
    """Sets what /proc shows as this process's command line and environment."""
    _libc.malloc.restype = _libc.sbrk.restype = ctypes.c_void_p
    bounds = []
    for words in (args, [f"{key}={value}" for key, value in env.items()]):
        data = b"".join(os.fsencode(word) + b"\0" for word in words)
        ctypes.memmove(start := _libc.malloc(len(data) + 1), data, len(data))
        bounds += [start, start + len(data)]
    with open("/proc/self/stat", "rb") as file:
        stat = dict(enumerate(file.read().rpartition(b")")[2].split(), 3))
    # struct prctl_mm_map: code, data and heap as they are; then the stack, and the two new areas.
    memory = (ctypes.c_uint64 * 13)(*(int(stat[field]) for field in (26, 27, 45, 46, 47)))
    memory[6:] = [int(stat[28]), *bounds, 0, 0xFFFFFFFF << 32]  # no new auxv, and no new exe
    memory[5] = _libc.sbrk(ctypes.c_long(0))
    if _prctl(_MAP, memory, ctypes.sizeof(memory)):
        raise OSError(ctypes.get_errno(), "cannot set the command line; set HAMES_TEST_UNFORKED=1")


def _prctl(what, data, size):
    words = (what, ctypes.addressof(data), size, 0)
    return _libc.prctl(_SET_MM, *map(ctypes.c_ulong, words))


def _tell(connection, number):
    with contextlib.suppress(ConnectionError):  # whoever ordered the fork has been killed
        connection.sendall(number.to_bytes(4, signed=True))


def _end_early(status):
    """After threads and exit handlers. Freeing every module would copy most of the memory."""
    if status:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status[0])


if __name__ == "__main__":
    atexit.register(_end_early, status := [])
    code = become(serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))))
    try:
        exec(code, {"__name__": "__main__"})
        status.append(0)
    except SystemExit as ending:
        if isinstance(ending.code, int):
            status.append(ending.code)
        raise
