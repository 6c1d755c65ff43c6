"""Shell commands."""

import asyncio
import contextlib
import numbers
import os
import select
import shutil
import signal
import subprocess
import threading
from collections.abc import Coroutine, Generator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from hames.guest import processes
from hames.guest.environment import is_active, project_environment
from hames.guest.link import link
from hames.guest.live_output import Live, tell_end
from hames.wire.messages import JobState
from hames.wire.text import clip, one_line

_KEPT = 8_000_000  # bytes of a command's output, at each end
_TAIL = 1500  # characters of it in a note
_CANNOT_SAVE = "a running command ends with its kernel"
_QUICK = 0.005  # seconds in which a command is waited for without a thread
_ARGUMENT_LIMIT = 100_000  # Linux takes 128 kB in one argument


class Job:
    """A shell command, running or ended. Await it to wait for its end.

    .output     stdout and stderr together, so far (the first and last 8 MB)
    .exit_code  None while it runs
    .kill()     ends it and all that it started
    """

    def __init__(self, command: str, process: subprocess.Popen[bytes], echo: bool) -> None:
        self.command = command
        self.pid = process.pid
        self.id: int | None = None  # its key in `jobs`, once it is in the background
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
        self._echo = echo
        self._live = Live(self.pid)
        self._lock = threading.RLock()
        self._ended: Future[int] = Future()
        self._ended.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it
        self._waiters: list[int] = []  # by cell; only the running one can show the model a result
        self._announced = self._killed = self._drained = False
        assert process.stdout
        self._pipe = process.stdout
        os.set_blocking(self._pipe.fileno(), False)

    @property
    def exit_code(self) -> int | None:
        self._settle()
        return self._ended.result() if self._ended.done() else None

    @property
    def output(self) -> str:
        self._settle()
        return self._text()

    def _output_tail(self) -> str:
        """Return the end of a background job's output, with a note on how to get the rest."""
        text = self._text()
        if (cut := len(text) - _TAIL) <= 0:
            return text
        return f"[… {cut:,} characters cut: jobs[{self.id}].output[:{cut}] …]\n{text[cut:]}"

    def _text(self) -> str:
        with self._lock:
            gap = f"\n[… {self._dropped:,} bytes not kept …]\n" if self._dropped else ""
            return (self._head + gap.encode() + self._tail).decode(errors="replace")

    returncode, stdout, stderr = exit_code, output, ""  # as subprocess names them

    def kill(self) -> "Job":
        """End the command and all that it started."""
        self._killed = True
        self._kill()
        self._ended.result()
        return self

    def __await__(self) -> Generator[Any, None, "Job"]:
        return self.wait().__await__()

    async def wait(self) -> "Job":
        self._waiters.append(cell := link.cell)
        try:
            await (asyncio.sleep(0) if self._ended.done() else asyncio.wrap_future(self._ended))
        finally:
            self._waiters.remove(cell)
        if cell and cell == link.cell:
            if self._announced and not self._killed:
                tell_end(cell, self.pid, self.command, self._ended.result())
            self._seen()
        return self

    def __repr__(self) -> str:
        if self.exit_code is None:
            return f"<jobs[{self.id}] is running: {one_line(self.command)}>"
        return f"{self.output.rstrip()}\n[exit code {self.exit_code}]".lstrip("\n")

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._ended.done():
            return self._by_number()
        return _ended_job, (self.command, self.exit_code, self.output, self.id)

    def _by_number(self) -> tuple[Any, ...]:
        """Only a kernel that takes this one's place can reach a running job."""
        if not link.is_retired or self.id is None:
            raise TypeError(_CANNOT_SAVE)
        return _earlier_job, (self.id,)

    def _settle(self) -> None:
        if self.id is None:  # the caller forgot `await`
            self._ended.result()
        elif self._ended.done():
            self._seen()

    def _seen(self) -> None:
        """Tell the host that the model has seen the result, so that it sends no message."""
        if self._announced:
            self._announced = False
            link.notify("job.seen", id=self.id)

    def _to_background(self, wakes: bool) -> bool:
        with self._lock:
            _foreground.discard(self)
            self.id = max(jobs, default=link.setup.first_job - 1) + 1
            self._echo = False
            jobs[self.id] = self
            if self._ended.done():
                return False
            link.notify("job.started", id=self.id, command=self.command[:2000], wakes=wakes)
            self._announced = True
            return True

    def _follow(self, process: subprocess.Popen[bytes], timeout: float | None, wait: float) -> None:
        """Follow the command: here if it ends within `wait` seconds, and else in two threads."""
        _foreground.add(self)
        if wait and _ends_within(process, wait):
            self._watch(process, None)
        else:
            threading.Thread(target=self._watch, args=(process, timeout), daemon=True).start()
        if self._drained:
            self._pipe.close()
        else:
            threading.Thread(target=self._pump, daemon=True).start()

    def _pump(self) -> None:
        """Read output until the pipe closes. A daemon can keep it open after the command ends."""
        poll = select.poll()
        poll.register(self._pipe, select.POLLIN)
        while not self._drained:
            poll.poll(self._live.wait)
            with self._lock:
                self._read()
                self._live.send()
        with self._lock:
            self._pipe.close()

    def _read(self) -> bool:
        with self._lock:
            try:
                data = b"" if self._drained else os.read(self._pipe.fileno(), 1 << 16)
            except BlockingIOError:
                return False
            self._drained = not data
            if data:
                self._keep(data)
            return bool(data)

    def _keep(self, data: bytes) -> None:
        if self._echo:
            with contextlib.suppress(OSError), open(1, "wb", closefd=False) as out:
                out.write(data)
        elif self.id is None and not self._ended.done():
            self._live.add(data)
        (self._head if len(self._head) < _KEPT else self._tail).extend(data)
        if (excess := len(self._tail) - _KEPT) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def _watch(self, process: subprocess.Popen[bytes], timeout: float | None) -> None:
        late = b""
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            self._kill()
            process.wait()
            code = 124
            late = f"\n[killed after timeout={timeout:g} s]\n".encode()
        with self._lock:
            for _ in range(16):  # what is in the pipe, but not all that a daemon goes on to write
                if not self._read():
                    break
            if late:
                self._keep(late)
            self._echo = False
            _foreground.discard(self)
            self._live.send(is_last=True)
            if self.id is None and not self._killed and (code or self._live.has_begun):
                tell_end(self._live.cell, self.pid, self.command, code)
            if self._announced:
                link.notify(
                    "job.ended",
                    id=self.id,
                    code=code,
                    tail=self._output_tail(),
                    tell=self._should_notify,
                )
            self._ended.set_result(code)

    @property
    def _should_notify(self) -> bool:
        return not (self._killed or (link.cell and link.cell in self._waiters))

    def _kill(self) -> None:
        if not self._ended.done():
            processes.kill(lambda: processes.descendants([self.pid], processes.children_lookup()))
        if self.pid and not self._drained:
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        ending = os.pidfd_open(process.pid)
    except (AttributeError, OSError):  # only Linux has it, and not under gVisor
        return False
    try:
        poll = select.poll()
        poll.register(ending, select.POLLIN)
        return bool(poll.poll(seconds * 1000))
    finally:
        os.close(ending)


def _ended_job(command: str, code: int, output: str, number: int | None) -> Job:
    job = Job.__new__(Job)
    job.command, job.id, job.pid, job._ended = command, number, 0, Future()
    job._head = bytearray(output.encode())
    job._tail = bytearray()
    job._dropped = 0
    job._lock = threading.RLock()
    job._waiters = []
    job._announced = False
    job._ended.set_result(code)
    return job


class _EarlierJob(Job):
    """A job that runs in the kernel which this one replaced."""

    def __init__(self, number: int, command: str) -> None:
        self.id, self.command, self.pid = number, command, 0
        self._drained = True

    def _state(self, kill: bool = False) -> JobState:
        state = link.ask_now("job.earlier", id=self.id, kill=kill)
        return JobState(**state) if state else JobState("[It has ended, with its kernel.]", -1)

    @property
    def exit_code(self) -> int | None:
        return self._state().exit_code

    @property
    def output(self) -> str:
        return self._state().output

    returncode, stdout = exit_code, output

    def kill(self) -> Job:
        self._state(kill=True)
        return self

    async def wait(self) -> Job:
        while self.exit_code is None:
            await asyncio.sleep(0.2)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._by_number()


def _earlier_job(number: int) -> Job:
    if number not in jobs:
        raise TypeError(_CANNOT_SAVE)
    return jobs[number]


class Jobs(dict[int, Job]):
    """This kernel's background commands by number: jobs[1].output, await jobs[1], .kill()."""

    def __missing__(self, number: int) -> Job:
        raise KeyError(f"no job {number!r} in this kernel; it has {list(self) or 'none'}")


jobs = Jobs()
_foreground: set[Job] = set()


def add_earlier_jobs(commands: Mapping[int, str]) -> None:
    jobs.update({number: _EarlierJob(number, command) for number, command in commands.items()})


def job_state(id: int, last: int = 0) -> JobState | None:
    """For the host: a job's output so far, or its `last` characters.

    Looking does not count as the model's having seen it.
    """
    if not (job := jobs.get(id)) or isinstance(job, _EarlierJob):
        return None
    return JobState(job._text()[-last:], job._ended.result() if job._ended.done() else None)


def kill_job(id: int) -> JobState | None:
    if job_state(id):
        jobs[id].kill()
    return job_state(id)


def bash(
    command: str,
    *,
    background: bool = False,
    wake: bool = True,
    timeout: float | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    outside: bool = False,
    reason: str = "",
) -> Job | Coroutine[Any, Any, Job]:
    """Run a shell command in the project's environment, with its virtual environment active.

        r = await bash("pytest -q")          # r.exit_code, r.output; a failure does not raise
        job = bash("make", background=True)  # job.output so far, job.kill(), await job

    Each command is a new shell without a terminal or input: `cd` and `export` do not last (use
    cwd=, env=, os.chdir or os.environ). timeout= kills it after that many seconds.
    A background job's end reaches you as a message, so end your turn instead of polling. For a
    server that never ends, add wake=False: then nothing waits for it.
    A command that outlasts the cell's time limit goes on in the background.

        r = await bash("git push", outside=True, reason="to publish the branch")

    asks the user to run that exact command outside the sandbox, with their credentials, which you
    never see. It raises PermissionError if they say no. Keep such a command short and plain.
    """
    if outside:
        if background or env:
            raise ValueError("outside=True goes with neither background= nor env=.")
        return _outside(command, reason, timeout, os.path.abspath(cwd or "."))
    job = start(command, timeout=timeout, cwd=cwd, env=env, background=background)
    return to_background(job, wake) if background else job


def to_background(job: Job, wake: bool = True) -> Job:
    if not job._to_background(wake):  # so quick that it has ended already
        ended = f"jobs[{job.id}] has ended already, with exit code {job.exit_code}:"
        link.notes.append(f"{ended}\n{job._output_tail().rstrip() or '(no output)'}")
    return job


async def _outside(command: str, reason: str, timeout: float | None, cwd: str) -> Job:
    code, output = await link.ask(
        "outside", command=command, reason=reason, timeout=timeout, cwd=cwd
    )
    tell_end(link.cell, 0, command, code)
    return _ended_job(command, code, output, None)


def start(
    command: str,
    *,
    timeout: float | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    echo: bool = False,
    background: bool = False,
) -> Job:
    if not isinstance(command, str):
        raise TypeError("bash() takes the command as one string; shlex.join() makes one of a list.")
    if not isinstance(timeout, numbers.Real | None):
        raise TypeError(f"timeout= takes seconds as a number, not {timeout!r}.")
    folder = cwd or "."
    environment = None  # to inherit is much quicker than to pass every variable
    if env or not is_active(folder):
        environment = project_environment(folder, os.environ) | dict(env or {})
    argv = [shutil.which("bash") or "/bin/sh", "-c", command]
    if len(script := command.encode(errors="surrogateescape")) > _ARGUMENT_LIMIT:
        path = Path(link.setup.scratch, "tmp", f"command-{os.urandom(4).hex()}.sh")
        path.write_bytes(script)
        argv[1:] = [str(path)]
    process = subprocess.Popen(
        argv,
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=cwd,
        env=environment,
        process_group=0,
    )
    job = Job(command, process, echo)
    # An interrupt in between would leave a job that nothing follows.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        job._follow(process, timeout, 0 if background or _foreground else _QUICK)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return job


def after_cell(interrupted: str | None) -> None:
    """Kill the processes that a cell left running, or move them to the background."""
    for job in list(_foreground):
        if interrupted == "user":
            was_shown = job._echo
            if (output := job.kill()._text()) and not was_shown:
                killed = f"`{one_line(job.command)}` was killed. Its output so far:"
                link.notes.append(f"{killed}\n{clip(output, 2 * _TAIL)}")
        elif job._to_background(wakes=True):
            link.notes.append(
                f"`{one_line(job.command)}` goes on in the background as jobs[{job.id}]. End your "
                f"turn to be woken when it ends, or call jobs[{job.id}].kill() if it is stuck. "
                f"Its output so far:\n{job._output_tail() or '(none)'}"
            )
    if interrupted:
        running = [job.pid for job in (*jobs.values(), *_foreground) if not job._drained]
        processes.kill(lambda: _stray_pids(running))


def _stray_pids(spared: list[int]) -> set[int]:
    """Return this kernel's processes that belong to no running job."""
    found = processes.family(os.getpid(), os.getppid()) - {os.getpid()}
    for pid in list(found):
        with contextlib.suppress(OSError):
            if os.getpgid(pid) in spared:
                found -= processes.descendants([pid], processes.children_lookup())
    return found
