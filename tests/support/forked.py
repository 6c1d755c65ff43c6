"""Runs `hames` in forks of one process that has imported it, which halves a short command's cost.

It serves one command at a time. As a script, this file is that process.
"""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def forker():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", __file__], text=True, env={}, **pipes) as process:
        yield process


class Forked:
    """As much of a Popen as `World` uses."""

    stdout = returncode = None

    def __init__(self, forker, args, env, cwd):
        self._forker = forker
        self._folder = tempfile.TemporaryDirectory()
        self._files = [f"{self._folder.name}/{name}" for name in ("out", "err")]
        order = [list(map(str, args)), env, str(cwd), self._files]
        print(json.dumps(order), file=forker.stdin, flush=True)
        self.pid = int(forker.stdout.readline())

    def communicate(self, input=None, timeout=None):
        self.returncode = int(self._forker.stdout.readline())
        with self._folder:
            return [Path(file).read_bytes() for file in self._files]

    def poll(self):
        return self.returncode

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        self.communicate()


def serve():
    """Returns only in a fork, which is then to run its command."""
    for line in sys.stdin:
        args, env, cwd, files = json.loads(line)
        if not (pid := os.fork()):
            break
        print(pid, flush=True)
        ended = os.pidfd_open(pid)
        if not select.select([ended], [], [], 100)[0]:
            os.kill(pid, signal.SIGABRT)  # a status that no test accepts
        os.close(ended)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    else:
        sys.exit()
    for number, file in enumerate([os.devnull, *files]):
        os.dup2(opened := os.open(file, os.O_RDWR | os.O_CREAT), number)
        os.close(opened)
    os.chdir(cwd)
    os.environ.update(env)
    sys.argv = ["hames", *args]


if __name__ == "__main__":
    import hames.evidence.examination
    import hames.host.connecting
    import hames.models.calls
    import hames.ui.commands.rewind
    import hames.ui.commands.sessions
    import hames.ui.headless
    import hames.ui.main_command  # noqa: F401
    from hames.ui import cli

    serve()
    cli.main()
