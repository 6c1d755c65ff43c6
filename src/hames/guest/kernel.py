"""The kernel process: it serves the host's calls and runs cells on one event loop.

It starts with its channel on descriptors 0 and 1 and its output pipe on 2, whether it was forked
or runs under a command prefix (`python -m hames.guest`).
"""

import ast
import asyncio
import builtins
import contextlib
import faulthandler
import functools
import getpass
import io
import linecache
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import msgspec

from hames.guest import (
    api,
    await_points,
    awaiting,
    figures,
    filters,
    forgiving,
    hints,
    origins,
    packages,
    processes,
    values,
)
from hames.guest.api.jobs import add_earlier_jobs, after_cell, job_state, kill_job
from hames.guest.api.skills import bind, bound
from hames.guest.environment import activate
from hames.guest.habits import allow_nested_run, no_input
from hames.guest.link import link
from hames.guest.shell import Shell, ipython_is_compiled, shell
from hames.guest.snapshots import Snapshots
from hames.guest.tracebacks import show_error
from hames.guest.variables import Variables, resident_bytes
from hames.guest.waiting import waits_for_host
from hames.wire.frames import Call, Return, Unpacker, pack
from hames.wire.messages import Input, Ran, Restored, Setup, Variable

_PRELOADED = ("asyncio", "json", "os", "re")
_DUMMY_CELLS = 12  # bytecode is specialized after eight runs
# Calls that are answered even while a cell blocks the event loop.
_AT_ONCE: dict[str, Callable[..., object]] = {
    "add_filter": filters.add_filter,
    "job": job_state,
    "kill_job": kill_job,
}


@functools.cache
def warm_up() -> None:
    """Do the set-up that all kernels share. The fork server calls this once."""
    shell.install()
    shell.namespace[await_points.HELPERS] = awaiting
    warnings.filterwarnings("always", "coroutine .* was never awaited")
    builtins.input = getpass.getpass = sys.breakpointhook = no_input
    allow_nested_run()
    warnings.filterwarnings("ignore", "To exit: use")
    warnings.filterwarnings("ignore", ".*use of fork.. may lead to deadlocks")
    for kind in (Setup, list[Input]):
        msgspec.msgpack.Decoder(kind)
    asyncio.new_event_loop().close()


def run_dummy_cells(*, with_ipython: bool) -> None:
    """Run dummy cells in the fork server, leaving no trace in the namespace.

    Python fills caches and specializes bytecode in the first runs of a function. Done here, those
    pages are shared; done after the fork, every kernel pays for a copy of them.
    """
    warm_up()
    if with_ipython or not ipython_is_compiled():
        shell.load_ipython()
    kernel = Kernel()
    handler = signal.getsignal(signal.SIGINT)
    kernel.streams = sys.stdout, sys.stderr  # type: ignore[assignment]
    kernel.snapshots = Snapshots(Path(os.devnull), kernel.variables, 0)  # every write fails

    async def run_cells() -> None:
        for _ in range(_DUMMY_CELLS):
            frame = pack(Call(1, "run", {"code": "len(str(1 + 1));", "cell": 0}))
            for call in Unpacker().feed(frame):
                assert isinstance(call, Call)
                pack(Return(call.id, await kernel.do_run(**call.args)))
                kernel.after_answer(**call.args)

    with contextlib.closing(kernel.loop):
        kernel.loop.run_until_complete(run_cells())
    signal.signal(signal.SIGINT, handler)
    os.close(kernel.output)


class Kernel:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.variables = Variables(shell.namespace)
        self.cell: asyncio.Task[Any] | None = None
        self.interrupted: str | None = None
        self.tasks: set[asyncio.Task[None]] = set()
        self.hidden: set[str] = set()
        self.api: dict[str, Any] = {}  # the names that this kernel was given
        self.output = os.dup(2)

    def serve(self) -> NoReturn:
        asyncio.set_event_loop(self.loop)
        signal.signal(signal.SIGINT, self.on_sigint)
        threading.Thread(target=self.listen, daemon=True).start()
        while True:
            # An interrupt or sys.exit() inside a background task ends run_forever.
            with contextlib.suppress(KeyboardInterrupt, SystemExit):
                self.loop.run_forever()

    def listen(self) -> NoReturn:
        self.listener = threading.get_ident()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            link.read(self.on_call)
        finally:
            with contextlib.suppress(Exception):
                processes.kill(lambda: processes.family(os.getpid(), os.getppid()) - {os.getpid()})
            os._exit(0)

    def on_call(self, call: Call) -> None:
        if call.op == "interrupt":
            if self.cell:
                self.interrupted = call.args["reason"]
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        elif call.op == "waiting":
            link.send(Return(call.id, self.cell_waits()))
        elif at_once := _AT_ONCE.get(call.op):
            link.send(Return(call.id, at_once(**call.args)))
        else:
            self.loop.call_soon_threadsafe(self.begin, call)

    def cell_waits(self) -> bool:
        try:
            return not self.cell or waits_for_host(self.cell)
        except Exception:  # its tasks changed as they were read; the host will ask again
            return True

    def begin(self, call: Call) -> None:
        task = self.loop.create_task(self.answer(call))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def answer(self, call: Call) -> None:
        try:
            link.send(Return(call.id, await getattr(self, f"do_{call.op}")(**call.args)))
        except BaseException as error:
            link.send(Return(call.id, error=(type(error).__name__, ascii(str(error))[1:-1])))
        if call.op == "run":
            self.after_answer(**call.args)

    def after_answer(self, code: str, cell: int) -> None:
        """Do the work after a cell that the host need not wait for."""
        self.variables.touch(code, cell)
        self.snapshots.after_cell(cell)

    def on_sigint(self, number: int, frame: FrameType | None) -> None:
        """Raise into the model's code, never into the runtime's; cancel a cell that awaits."""
        if not self.cell:
            return
        self.interrupted = self.interrupted or "user"
        self.loop.call_soon_threadsafe(self.cell.cancel)
        while frame:
            if frame.f_code is type(link).send.__code__:
                return  # half a frame would end the channel; the host asks again
            if frame.f_globals is shell.namespace or frame.f_code is Shell.show_value.__code__:
                raise KeyboardInterrupt
            frame = frame.f_back

    async def do_setup(self, setup: dict[str, Any], restore: bool) -> Restored:
        link.setup = given = msgspec.convert(setup, Setup)
        link.lean = given.lean
        os.environ.update(given.env | {processes.MARK: str(os.getpid())})
        os.environ.pop("HAMES_WARM", None)
        activate(Path(given.cwd))
        os.chdir(given.cwd)
        if tempfile := sys.modules.get("tempfile"):
            tempfile.tempdir = None  # type: ignore[attr-defined]
        packages.set_up(figures.PATCHES | {"IPython": lambda _: shell.load_ipython()})
        _let_pools_run_cell_functions()
        sys.dont_write_bytecode = True
        sys.argv = [""]
        link.api = {name: getattr(api, name) for name in (*api.__all__, *api.COMMON_WORDS)}
        names = {name: link.api[name] for name in api.__all__ if name not in given.without}
        names |= {name: link.api[name] for name in api.COMMON_WORDS if name not in given.skills}
        names |= {name: _host_function(name, doc) for name, doc in given.functions.items()}
        self.api = dict(names)
        names |= {name: sys.modules[name] for name in _PRELOADED}
        for name, value in (names | {"Path": Path, "help": hints.help}).items():
            self.variables.give(name, value)
        bind(given.skills)
        add_earlier_jobs(given.earlier_jobs)
        self.reset_streams()
        folder = Path(given.scratch, "snapshot")
        self.snapshots = Snapshots(folder, self.variables, given.snapshot_limit)
        if restore and self.snapshots.saved_cells():  # it may bring back anything that a cell did
            shell.load_ipython()
        failure = await self.do_inputs(setup["inputs"])
        restored = self.snapshots.restore() if restore else Restored()
        if failure:
            restored.lost["context"] = failure
        return restored

    async def do_inputs(self, inputs: list[dict[str, Any]]) -> str:
        parts = msgspec.convert(inputs, list[Input])
        try:
            self.variables.give("context", values.load_context(parts))
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        if any(part.kind == "pickle" for part in parts):  # it may be changed in place: save it
            del self.variables.given["context"]
        return ""

    async def do_run(self, code: str, cell: int) -> Ran:
        self.snapshots.before_cell()
        self.repair_runtime()
        self.interrupted = None
        link.cell = cell
        self.cell = asyncio.current_task()
        try:
            error = await self.execute(code, cell)
        except BaseException as escaped:  # a second interrupt, while the first was being shown
            error = escaped
        if link.in_a_fork:  # a cell's os.fork() must not go on as a second kernel
            os._exit(error is not None)
        self.cell = None
        link.cell = 0
        linecache.cache.pop(f"<cell {cell - 1000}>", None)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        after_cell(self.interrupted)
        link.notes += filter(None, [awaiting.unawaited_note()])
        notes = link.notes + origins.notes(code)
        link.notes = []
        notes += filter(None, [hints.hint(error) if error else None, self.shadowing()])
        if link.lean and not error:
            notes += filter(None, [forgiving.only_defined(code)])
        return Ran(error is None, notes[:20], resident_bytes())

    async def execute(self, code: str, cell: int) -> BaseException | None:
        try:
            if error := await shell.run(code, cell, self.adapt):
                return error
            await shell.show_value(quiet=code.rstrip().endswith(";"))
            await awaiting.finish_cell(len(self.tasks))
        except BaseException as error:
            show_error(error)
            return error
        return None

    def adapt(self, cell: ast.Module) -> None:
        namespace = shell.namespace
        names = {name for name, value in self.api.items() if namespace.get(name) is value}
        awaiting.collects_errors = await_points.adapt(cell, names | bound(), namespace)

    def repair_runtime(self) -> None:
        """Undo what the last cell may have done to the runtime."""
        given, namespace = self.variables.given, shell.namespace
        for name in given.keys() - namespace.keys():
            namespace[name] = given[name]
        signal.signal(signal.SIGINT, self.on_sigint)
        if (sys.stdout, sys.stderr) != self.streams or any(s.closed for s in self.streams):
            self.reset_streams()
        os.dup2(self.output, 1)
        os.dup2(self.output, 2)

    def reset_streams(self) -> None:
        for descriptor in (1, 2):
            os.dup2(self.output, descriptor)
        self.streams = sys.stdout, sys.stderr = _stream(1), _stream(2)

    def shadowing(self) -> str | None:
        given, namespace = self.variables.given, shell.namespace
        hidden = {
            n for n in api.__all__ if n in given and namespace.get(n, given[n]) is not given[n]
        }
        new = sorted(hidden - self.hidden)
        self.hidden = hidden
        if not new:
            return None
        return f"Your variable hides the kernel's own {new[0]}. After `del {new[0]}` it is back."

    async def do_variables(self) -> list[Variable]:
        on_disk = [Variable(name, "", 0, 0, stored=True) for name in api.stored.list()]
        return self.variables.describe() + on_disk

    async def do_store(self, names: dict[str, int]) -> list[str]:
        """Move variables to disk between cells, unless used since the cell given with each."""
        while self.cell:
            await asyncio.sleep(0.02)
        moved = []
        for name in (n for n, used in names.items() if self.variables.used.get(n, 0) <= used):
            with contextlib.suppress(Exception):  # then it stays in memory
                value = self.variables.own()[name]
                api.stored.save(name)
                moved.append(name)
                if shell.namespace.get("_") is value:
                    del shell.namespace["_"]
        return moved

    async def do_skills(self, names: list[str]) -> None:
        bind(names)

    async def do_lingering(self) -> bool:
        """Whether a task, thread or process that a cell started could still change a file."""
        ours = (threading.get_ident(), self.listener)
        frames = (frame for id, frame in sys._current_frames().items() if id not in ours)
        threads = any(frame.f_code.co_name != "_worker" for frame in frames)  # a pool's, idle
        family = processes.family(os.getpid(), os.getppid()) - {self.snapshots.writer}
        return threads or bool(asyncio.all_tasks() - self.tasks) or len(family) > 1

    async def do_save(self) -> None:
        self.snapshots.save_all()

    async def do_retire(self) -> None:
        link.is_retired = True
        self.snapshots.save_all(even_if_saved=True)


def _stream(descriptor: int) -> io.TextIOWrapper:
    # Unbuffered, so that prints and a subprocess's output stay in order, and a crash loses none.
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(_FlushingWriter(raw), "utf-8", "backslashreplace", write_through=True)


class _FlushingWriter(io.BufferedWriter):
    def write(self, data: Any) -> int:
        count = super().write(data)
        self.flush()
        return count


def _host_function(name: str, doc: str) -> Any:
    async def function(*args: Any, **kwargs: Any) -> Any:
        return await call_host_function(name, args, kwargs)

    function.__name__, function.__doc__ = name, doc
    return function


async def call_host_function(name: str, args: Any, kwargs: Any) -> Any:
    """Snapshots refer to this by name. A closure over `link` would save a dead copy of that."""
    return await link.ask("function", name=name, args=args, kwargs=kwargs)


def _let_pools_run_cell_functions() -> None:
    """Keep `fork` as multiprocessing's default: a fresh process could not import a cell."""
    if sys.platform != "linux" or sys.version_info >= (3, 14):
        from multiprocessing import context, get_context

        # set_start_method would forbid a cell to choose another.
        context._default_context._default_context = get_context("fork")  # type: ignore[attr-defined]


def main() -> NoReturn:
    link.open(os.dup(0), os.dup(1))
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(null)
    os.dup2(2, 1)
    faulthandler.enable(2, all_threads=False)
    random.seed()
    warm_up()
    Kernel().serve()
