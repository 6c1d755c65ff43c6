"""One run of a harness in a throw-away home, with the benchmark in the model's place.

with Stage(Hames()) as stage:  # starts it, and waits for its first request
    request = stage.echo()  # has it run a cell, and waits for the request with the output
    print(request.gap)
"""

import asyncio
import os
import queue
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import measure
from measure import Failed
from support.server import Server, say

PROMPT = "Follow the plan of the benchmark."
PATIENCE = 180
_SETTLE = 2.0


class Stage:
    """`child(request)`, which may be async, answers every agent but the root."""

    def __init__(self, harness, *, flags=(), child=None, stdin=subprocess.DEVNULL, files=None):
        self.harness, self.flags, self.child, self.stdin = harness, flags, child, stdin
        self.files = files or {}
        self.server = Server(self._answer, strict=False, record=False)
        self.log = None  # a list here collects every request
        self.turns = 0
        self._waiting = queue.SimpleQueue()

    def __enter__(self):
        measure.adopt_orphans()
        self.folder = Path(tempfile.mkdtemp(prefix="bench"))
        self.server.__enter__()
        try:
            self._start()
            self.first = self.next()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        measure.end_descendants()
        self.server.__exit__()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self):
        home, project, temp = (self.folder / name for name in ("home", "project", "tmp"))
        for folder in (home, project, temp):
            folder.mkdir()
        for name, text in self.files.items():
            (project / name).write_text(text)
        argv, env = self.harness.prepare(home, self.server.url, PROMPT)
        env |= {"HOME": str(home), "TMPDIR": str(temp), "DO_NOT_TRACK": "1"}
        env |= {"PATH": os.defpath, "LANG": "C.UTF-8"}
        with (self.folder / "output").open("wb") as output:
            self.began = self.replied = time.monotonic()
            self.process = subprocess.Popen(
                [*argv, *self.flags],
                cwd=project,
                env=env,
                stdin=self.stdin,
                stdout=output,
                stderr=output,
            )

    async def _answer(self, request):
        """In the server's thread. Times are taken here, so our own thinking is in none of them."""
        request.gap = request.time - self.replied
        if self.log is not None:
            self.log.append(request)
        if b'"tools"' not in request.raw:  # a title, a summary or the like
            return self.harness.encode(say("Nothing to add."))
        if PROMPT.encode() not in request.raw:
            step = self.child(request)
            return await step if asyncio.iscoroutine(step) else step
        request.answer = asyncio.get_running_loop().create_future()
        self._waiting.put(request)
        step = await request.answer
        self.replied = time.monotonic()
        return step

    def next(self):
        """The root's next request. It stays open until `send`."""
        self.request = self._wait(lambda: self._waiting.get(timeout=0.5), "the next request")
        return self.request

    def send(self, step):
        answer, step = self.request.answer, self.harness.encode(step)
        answer.get_loop().call_soon_threadsafe(answer.set_result, step)

    def run(self, step, expect):
        """Reply with a call, and check that the next request holds its output."""
        self.send(step)
        self.turns += 1
        if expect.encode() not in self.next().raw:
            raise Failed(f"{self.harness.name} did not return {expect!r}: {self.request!r}")
        return self.request

    def echo(self, *, shell=False):
        """A trivial cell or shell command, whose output stands nowhere in its code."""
        add = self.harness.add_in_shell if shell else self.harness.add
        return self.run(add(7_000_000, self.turns + 1), str(7_000_001 + self.turns))

    def until(self, event: threading.Event, what):
        self._wait(lambda: event.wait(0.5), what)

    def settled_memory(self):
        time.sleep(_SETTLE)  # what a harness loads or starts in the background counts too
        return measure.memory()

    def finish(self):
        """Give the final answer, as often as it is asked for, and wait for a clean exit."""

        def ended():
            if self.process.poll() == 0:
                return True
            self.request = self._waiting.get(timeout=0.02)
            self.send(say("Done."))
            return False

        self.send(say("Done."))
        self._wait(ended, "the exit")

    def _wait(self, attempt, what):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            gone = self.process.poll() is not None
            try:
                if found := attempt():
                    return found
            except queue.Empty:
                pass
            if gone:
                break
        said = (self.folder / "output").read_text(errors="replace")[-2000:]
        raise Failed(f"{self.harness.name}: waited in vain for {what}. It printed:\n{said}")
