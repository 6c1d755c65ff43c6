"""How quickly the terminal UI starts and echoes a key, and what it costs while idle.

The real command runs on a pseudo-terminal of 160x50 against a scripted server. A key's time runs
from writing it to reading it back. Idle cost includes the UI's desk. The baseline is a bare Textual
app with one TextArea.
"""

import contextlib
import fcntl
import itertools
import os
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import psutil
from measure import percentile, table, verdict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.journals import exchange, write_journal
from support.server import Server, cell, drip
from support.world import HAMES, World

BARE = """
from textual.app import App
from textual.widgets import TextArea
class Bare(App):
    def compose(self):
        yield (area := TextArea())
        area.cursor_blink = False
Bare().run()
"""
PART = "## Step\n\nSome **prose** with `code` that runs on for a while. " * 2
PART += "\n\n- one\n- two\n\n```python\ndef f(x):\n    return x + 1\n```\n\n"
SPAWN = "for n in range(1000): await rlm(f'Task {n}')\nprint('all', 'spawned')"
KEYS, IDLE = 100, 10
KINDS = {
    "ready": ("{:.2f} s", 1, " s"),
    "view": ("{:.2f} s", None, ""),
    "memory": ("{:.0f} MB", None, ""),
    "key": ("{:.0f} / {:.0f} / {:.0f} ms", 50, " ms"),
    "idle": ("{:.1f}% of a core", 1, "%"),
}
_letters = map(chr, itertools.count(0x4E00))  # each new to the screen


class Pty:
    def __init__(self, world, *command):
        self.world = world
        self.fd, inner = os.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        self.began, self.seen = time.perf_counter(), b""
        self.process = subprocess.Popen(
            command,
            env=world.env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"},
            cwd=world.project,
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), inner),
        )
        os.close(inner)

    def read(self, seconds, wanted=None):
        deadline = time.perf_counter() + seconds
        while not (wanted and wanted.encode() in self.seen):
            if (left := deadline - time.perf_counter()) <= 0:
                assert not wanted, f"{wanted!r} never showed"
                return
            if select.select([self.fd], [], [], left)[0]:
                self.seen = self.seen[-4096:] + os.read(self.fd, 1 << 16)

    def write(self, text):
        self.seen = b""
        os.write(self.fd, text.encode())

    def echo(self):
        began = time.perf_counter()
        self.write(letter := next(_letters))
        self.read(30, letter)
        return time.perf_counter() - began

    def ready(self):
        """From the start of the process until the app, not the line discipline, echoes a key."""
        self.read(30, "\x1b[?2004h")
        self.echo()
        return time.perf_counter() - self.began

    def typing(self):
        times = []
        for number in range(KEYS):
            if number % 20 == 0:
                self.write("\x15")  # ctrl+u
            self.read(0.06)
            times.append(self.echo() * 1000)
        self.write("\x15")
        return statistics.median(times), percentile(times, 0.95), max(times)

    def idle(self):
        self.read(3)
        both = [psutil.Process(self.process.pid), *self.world.desks()]
        before = sum(sum(each.cpu_times()[:2]) for each in both)
        self.read(IDLE)
        return (sum(sum(each.cpu_times()[:2]) for each in both) - before) / IDLE * 100

    def opening(self, keys, wanted):
        began = time.perf_counter()
        self.write(keys)
        self.read(60, wanted)
        return time.perf_counter() - began

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)


def start(world, *command):
    return contextlib.closing(Pty(world, *command))


def ready(world, *command):
    times = []
    for _ in range(6):
        with start(world, *command) as pty:
            times.append(pty.ready())
    return statistics.median(times[1:])  # the first may compile


def listing(world):
    times = []
    for _ in range(5):
        with start(world, HAMES, "agents") as pty:
            pty.read(60, "Question 0.")
            times.append(time.perf_counter() - pty.began)
    return statistics.median(times)


def tree(world, *command):
    """Each time is a chat's first, so it includes the start of its desk."""
    times = []
    for _ in range(5):
        with start(world, *command) as pty:
            pty.read(60, "file2499.py")
            times.append(pty.opening("/tree\r", "Session tree"))
    return statistics.median(times)


def script(seen):
    if seen.purpose != "turn":
        return "summary"
    if b"Spawn them." in seen.raw:
        return "Waiting." if b"all spawned" in seen.raw else cell(SPAWN)
    return drip(PART * 200, 0.005) if seen.last.endswith("Stream.") else drip(PART, 0.1)


def measure(world, server):
    """Yields each measure's name, kind and value. The baseline of a kind comes first."""
    hames = [HAMES, *world.flags(server), "--context-window", "10000000"]
    bare = [sys.executable, "-c", BARE]
    long = write_journal(world, "a" * 12, [each for n in range(2500) for each in exchange(n)])
    yield "", "ready", ready(world, *bare)
    yield "ready for input", "ready", ready(world, *hames)
    yield "ready for input, 10,000 messages", "ready", ready(world, *hames, "-r", long)
    yield "`hames agents`, until it lists a session", "view", listing(world)
    yield "`/tree`, 10,000 messages", "view", tree(world, *hames, "-r", long)
    with start(world, *bare) as pty:
        pty.ready()
        yield "", "key", pty.typing()
        yield "", "idle", pty.idle()

    with start(world, *hames, "-r", long) as pty:
        pty.read(60, "Spend")  # the account, which the desk is busy with at first
        yield "idle, 10,000 messages", "idle", pty.idle()
        pty.write("Stream.\r")
        pty.read(60, "Step")
        yield "key, streaming after 10,000 messages", "key", pty.typing()
        assert server.active, "the stream ended before the typing did"
    world.hames("stop", long)

    with start(world, *hames, "--name", "swarm", "Spawn them.") as pty:
        pty.read(300, "Waiting.")
        yield "key, chat with 1,000 agents", "key", pty.typing()
        pty.write("\x14")  # ctrl+t
        pty.read(60, " working")
        pty.write("/")
        yield "key, Agents View with 1,000 agents", "key", pty.typing()
        assert server.active, "the agents ended before the typing did"
        pty.write("\x15")
        world.hames("stop", "swarm")
        yield "idle, Agents View with 1,000 agents", "idle", pty.idle()
        (desk,) = world.desks()
        yield "memory (PSS) of its desk", "memory", desk.memory_full_info().pss / 1e6


def main():
    rows, baselines = [], {}
    with tempfile.TemporaryDirectory() as folder, Server(script, False, record=False) as server:
        world = World(Path(folder).resolve())
        try:
            for name, kind, value in measure(world, server):
                form, target, unit = KINDS[kind]
                shown = form.format(*value) if kind == "key" else form.format(value)
                if target is None:
                    rows.append((name, shown, "–", "–", ""))
                    continue
                baseline = baselines.setdefault(kind, shown)
                met = (value[1] if kind == "key" else value) <= target
                rows += [(name, shown, baseline, f"{target}{unit}", verdict(met))] * bool(name)
        finally:
            world.close()
    print("Keys: median / 95th percentile / worst. The target is held against the percentile.\n")
    table(("measure", "hames", "bare Textual", "target", ""), rows)


if __name__ == "__main__":
    main()
