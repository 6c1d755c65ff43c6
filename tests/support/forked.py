"""Starts hames's Python programs as forks of processes that have already imported them.

Imports are most of what a short run costs. So during a test `subprocess.Popen` is the class below,
in the test's process and in the forks. A fork has the descriptors, folder, environment, limits,
command line and exit status that the program would have had. What differs: its modules are loaded
already and are not freed at its end, and its parent is `forker.py`.

Where that matters, programs start afresh: the descendants of a command from `World.start`, the fork
servers in a test that uses `Hosts`, what a terminal or an editor runs, and everything in a test
marked `unforked`. HAMES_TEST_UNFORKED=1 marks all tests so.
"""

import contextlib
import json
import os
import resource
import select
import socket
import subprocess
import sys
import tempfile

HAMES = os.path.join(os.path.dirname(sys.executable), "hames")
COMMANDS = frozenset({"command", "lab"})
HELPERS = {  # by the module that `python_command` runs
    "hames.guest.forkserver": "fork-server",
    "hames.host.entry": "host",
    "hames.lab.trials.local": "lab-worker",
}
ALL = COMMANDS | set(HELPERS.values())
_ISOLATED = ["-I", "-X", "utf8"]
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")
_LIMITS = (resource.RLIMIT_NOFILE, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)

allowed = frozenset()  # the programs that may be forked now
_folder = _variables = None  # of the forkers: where they listen, and what they started with


@contextlib.contextmanager
def forkers():
    """Runs a forker for each program, if this machine can. Each imports at its first order."""
    from support.forker import is_possible

    if os.environ.get("HAMES_TEST_UNFORKED") or not is_possible():
        yield
        return
    variables = {key: value for key, value in os.environ.items() if key.startswith(("LANG", "LC_"))}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="forkers", dir="/tmp"))
        for program in ALL:
            with socket.create_server(f"{folder}/{program}", family=socket.AF_UNIX) as listener:
                flags = ["-P"] if program in COMMANDS else _ISOLATED
                script = os.path.join(os.path.dirname(__file__), "forker.py")
                forker = subprocess.Popen(
                    [sys.executable, *flags, script, program, str(listener.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[listener.fileno()],
                    cwd="/",
                    env=variables | {"HOME": folder},
                )
            stack.enter_context(forker)
        use(folder, variables, ())
        yield


def use(folder, variables, programs):
    global _folder, _variables
    _folder, _variables = folder, variables
    subprocess.Popen = Popen
    allow(programs)


def allow(programs):
    global allowed
    allowed = frozenset(programs if _folder else ())


class Popen(subprocess.Popen):
    """`forks` says which programs may be forked, this one and those that it starts."""

    _report = None  # the socket on which a fork's exit status comes

    def __init__(self, *args, forks=ALL - COMMANDS, **options):
        self._forks = allowed & forks
        super().__init__(*args, **options)

    def _execute_child(self, *given):
        args, _, preexec_fn, _, pass_fds, cwd, env = given[:7]
        ends = given[10:16]
        umask, new_session = given[20:22]
        env = dict(os.environ if env is None else env)
        streams = [ends[0], ends[3], ends[5]]
        streams = [number if end == -1 else end for number, end in enumerate(streams)]
        program = _program(args, env)
        if program not in self._forks or preexec_fn or any(map(os.isatty, streams)):
            return super()._execute_child(*given)
        order = {
            "args": list(map(os.fsdecode, args)),
            "env": {key: os.fsdecode(value) for key, value in env.items()},
            "cwd": os.path.abspath(cwd or "."),
            "descriptors": [0, 1, 2, *pass_fds],
            "umask": _umask() if umask < 0 else umask,
            "limits": [(kind, resource.getrlimit(kind)) for kind in _LIMITS],
            "new_session": new_session,
            "forkers": [_folder, _variables, sorted(self._forks)],
        }
        self._report = socket.socket(socket.AF_UNIX)
        self._report.connect(f"{_folder}/{program}")
        socket.send_fds(self._report, [b"+"], [*streams, *pass_fds])
        self._report.sendall(json.dumps(order).encode() + b"\n")
        self.pid = self._number()
        return self._close_pipe_fds(*ends)

    def _number(self):
        data = self._report.recv(4, socket.MSG_WAITALL)
        assert data, "the forker has ended; to see why, run the test with -s"
        return int.from_bytes(data, signed=True)

    def poll(self):
        if not self._report:
            return super().poll()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._report:
            return super().wait(timeout)
        if self.returncode is None:
            ending = select.poll()
            ending.register(self._report, select.POLLIN)
            if not ending.poll(None if timeout is None else max(timeout, 0) * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._report:
                self.returncode = self._number()
        return self.returncode


def _program(args, env):
    """The forker whose forks are like this process, if there is one."""
    if not (allowed and isinstance(args, list)):
        return None
    start = {key: value for key, value in env.items() if key.startswith(_READ_AT_START)}
    if start.get("LC_CTYPE") == "C.UTF-8" and "LC_CTYPE" not in _variables:  # Python's own doing
        del start["LC_CTYPE"]
    if args[0] == HAMES and start == _variables:
        return "lab" if args[1:2] in (["lab"], ["improve"]) else "command"
    if args[:5] == [sys.executable, *_ISOLATED, "-c"] and start in (_variables, {}):
        program = next((name for module, name in HELPERS.items() if module in args[5]), None)
        is_small = args[-2] == "standby" or (program == "fork-server" and "HAMES_WARM" not in env)
        return None if is_small else program
    return None


def _umask():
    with open("/proc/self/status") as status:  # os.umask would change it under other threads
        return next(int(line.split()[1], 8) for line in status if line.startswith("Umask:"))
