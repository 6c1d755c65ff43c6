"""A throw-away user with a project, who runs the real `hames` command."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil
from support import forked
from support.server import Server, cell

HAMES = forked.HAMES
# No write filter watches a kernel behind a wrapper, as none does on macOS.
UNWATCHED = ("--set", 'kernel_command=["env"]', "--set", f"kernel_python={sys.executable}")
_KEPT = ("PATH", "LANG", "LC_", "SSL_", "PIP_", "UV_", "REQUESTS_CA", "CURL_CA", "HF_HUB_")


def until(condition, timeout=30):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _past_shims(path):
    """Puts this Python ahead of pyenv's shims, which take longer to find it than most gates run."""
    shims = os.path.normpath(f"{sys.base_prefix}/../../shims")
    return path.replace(shims, f"{sys.base_prefix}/bin{os.pathsep}{shims}", 1)


def _has_left_its_leader(pid):
    """A background process is the fork of a session leader, which ends at once."""
    try:
        return os.getsid(pid) != pid
    except ProcessLookupError:
        return False


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def events(self):
        return [json.loads(line) for line in self.out.split("\n") if line]

    @property
    def result(self):
        return self.events[-1]

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def outputs(self):
        """What the root's cells returned to the model."""
        root = self.result["session"]
        return [event["text"] for event in self.of("output") if event["session"] == root]


class World:
    patience = 100  # seconds, after which a command counts as hung

    def __init__(self, folder):
        self.folder = folder
        self.home, self.project, self.user = (folder / name for name in ("home", "project", "user"))
        self.project.mkdir()
        self.user.mkdir()
        self.env = {key: value for key, value in os.environ.items() if key.startswith(_KEPT)}
        self.env["PATH"] = _past_shims(self.env["PATH"])
        self.env |= {"HOME": str(self.user), "HAMES_HOME": str(self.home)}
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.com"}
        self.started = []

    def start(self, *args, env=None, forks=forked.COMMANDS, **options):
        """By default only the command itself is a fork, so all that it starts descends from it."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = forked.Popen(
            [HAMES, *map(str, args)],
            forks=forks,
            env=self.env | (env or {}),
            **({"cwd": self.project} | pipes | options),
        )
        self.started.append(process)
        return process

    def finish(self, process, input=None):
        out, err = process.communicate(input, timeout=self.patience)
        ran = Ran(process.returncode, out.decode(), err.decode())
        assert "Traceback (most" not in ran.err, ran.err
        assert "A fault in hames" not in ran.out + ran.err, self._faults()
        return ran

    def hames(self, *args, input=None, **options):
        options |= {"stdin": subprocess.PIPE} if input is not None else {}
        data = input.encode() if isinstance(input, str) else input
        return self.finish(self.start(*args, **{"forks": forked.ALL} | options), data)

    def flags(self, server, protocol="openai-chat"):
        return ["-m", f"{protocol}/m", "--base-url", server.url]

    def run(self, server, *args, prompt="Do the task.", protocol="openai-chat", **options):
        """A headless run in JSON mode. The server must have found every request valid."""
        flags = self.flags(server, protocol)
        ran = self.hames("--mode", "json", *flags, *args, "-p", prompt, **options)
        assert server.refusals == []
        return ran

    def cells(self, *codes, args=(), **options):
        """Run each piece of code as a turn of its own, and return what the model was told."""
        with Server(cells_then_done(codes)) as server:
            ran = self.run(server, *args, **options)
        assert ran.result["status"] == "done", ran.result
        return ran.outputs

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def git(self, *args):
        done = subprocess.run(
            ["git", *args], cwd=self.project, env=self.env, capture_output=True, check=True
        )
        return done.stdout.decode()

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "start", "--allow-empty")

    def journals(self):
        return sorted(self.home.glob("sessions/*/*.jsonl"))

    def journal(self, session):
        (path,) = self.home.glob(f"sessions/*/{session}.jsonl")
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]

    def desks(self):
        """Their processes, each of which is nobody's child once it has started."""
        label = ["desk", str(self.home)]
        found = [
            p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[-2:] == label
        ]
        return [p for p in found if is_running(p.pid) and _has_left_its_leader(p.pid)]

    def close(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
            process.communicate() if process.stdout and not process.stdout.closed else None
        if (self.home / "run").exists() and any((self.home / "run").iterdir()):
            self.hames("shutdown", cwd=self.user)

    def _faults(self):
        return "".join(path.read_text() for path in self.home.glob("sessions/*/fault.log"))


def cells_then_done(codes):
    """A script: one turn for each piece of code, then "done" for as long as it is asked."""
    steps = iter([cell(code) for code in codes])
    return lambda seen: next(steps, "done") if seen.purpose == "turn" else "summary"
