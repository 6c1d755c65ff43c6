"""IPython, adapted for a model: cells run as written, and tracebacks are plain and short."""

import ast
import asyncio
import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import IPython
from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import (
    classic_prompt,
    ipython_prompt,
    leading_empty_lines,
    leading_indent,
)
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.profiledir import ProfileDir
from IPython.utils.text import SList
from traitlets.config import Config

from hames.base.parsing import parse_python
from hames.guest import figures, forgiving, magics
from hames.guest.api.jobs import Job, start
from hames.guest.link import link

_RUNTIME = (os.path.dirname(IPython.__file__), os.path.dirname(os.path.dirname(__file__)))
_RUNTIME_PATHS = (*_RUNTIME, os.path.dirname(asyncio.__file__), "<decorator-gen")


class Shell(InteractiveShell):
    value: Any = None  # of the running cell's last expression
    # For the next code to be compiled, and not for that of a magic in it, which cannot await.
    adapt: Callable[[ast.Module], None] | None = None

    def init_ipython_dir(self, ipython_dir: Any) -> None:
        """Do nothing, so that the user's own IPython folder is neither read nor written."""

    def init_profile_dir(self, profile_dir: Any) -> None:
        self.profile_dir = ProfileDir()

    def init_virtualenv(self) -> None:
        """Do nothing: a project's packages are built for its own interpreter."""

    def init_completer(self) -> None:
        """Do nothing: nobody presses Tab here, and the completer takes a megabyte."""

    def init_displayhook(self) -> None:
        super().init_displayhook()  # type: ignore[no-untyped-call]
        self.display_trap.hook = lambda value: setattr(self, "value", value)

    def transform_cell(self, raw_cell: str) -> str:
        """Skip IPython's rewriting for valid Python. It costs a third of a short cell's time."""
        word = "".join(raw_cell.split(maxsplit=1)[:1])
        magic = self.find_magic(word)  # type: ignore[no-untyped-call]  # `ls -l` parses too
        if not (magic or word in ("exit", "quit")) and parse_python(raw_cell):
            return raw_cell.removesuffix("\n") + "\n"
        return str(super().transform_cell(raw_cell))  # type: ignore[no-untyped-call]

    def transform_ast(self, node: Any) -> Any:
        adapt = self.adapt
        self.adapt = None
        if adapt:
            adapt(node)
        return super().transform_ast(node)  # type: ignore[no-untyped-call]

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **options: Any) -> None:
        if error := (exc_tuple or sys.exc_info())[1]:
            show_error(error)

    def showsyntaxerror(self, *args: Any, **options: Any) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def var_expand(self, cmd: str, depth: int = 0, formatter: Any = None) -> str:
        return magics.expand(cmd, self.user_ns | dict(sys._getframe(depth + 1).f_locals))

    def system(self, cmd: str) -> None:
        magics.run_line(self.var_expand(cmd, depth=1))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        output = start(self.var_expand(cmd, depth=depth + 1)).output
        return SList(output.splitlines()) if split else output

    def ask_exit(self) -> None:
        raise UsageError("The kernel stays. To finish, end your turn with your answer.")

    def enable_gui(self, gui: Any = None) -> None:
        """Do nothing. `%matplotlib inline` calls this."""


def _unpasted(lines: list[str]) -> list[str]:
    """Strip indents and prompts only if the first line has them.

    IPython strips them from any line, so a doctest in a string or a heredoc would lose its `>>>`.
    """
    if lines and lines[0].startswith((" ", "\t", ">>>", "In [")):
        for strip in (leading_indent, classic_prompt, ipython_prompt):
            lines = strip(lines)  # type: ignore[no-untyped-call]
    return lines


def _magic_first(lines: list[str]) -> list[str]:
    """Move a cell magic to the very start, the only place where IPython recognizes one."""
    for number, line in enumerate(lines):
        if line.lstrip().startswith("%%"):
            indent = line[: line.index("%")]
            body = lines[number + 1 :]
            is_pasted = all(each.startswith(indent) for each in body if each.strip())
            return [line if is_pasted else line.lstrip(), *body]
        if line.strip() and not line.lstrip().startswith("#"):
            break
    return lines


def make_shell() -> Shell:
    config = Config()
    config.HistoryManager.enabled = False
    shell = Shell.instance(config=config, colors="nocolor", automagic=True)
    shell.db = {}
    cleanups = [leading_empty_lines, _magic_first, _unpasted]
    shell.input_transformer_manager.cleanup_transforms = cleanups
    shell.loop_runner = lambda cell: asyncio.run(cell)  # for an `await` under %%capture
    for name, cell_magic in magics.CELL_MAGICS.items():
        shell.register_magic_function(cell_magic, "cell", name)
    for name, line_magic in magics.LINE_MAGICS.items():
        shell.register_magic_function(line_magic, "line", name)
    figures.register(shell)
    return shell


async def show_value(shell: Shell, quiet: bool) -> None:
    """Print a cell's last expression, awaiting it first if the cell forgot to."""
    value = shell.value
    shell.value = None
    if inspect.iscoroutine(value) or (isinstance(value, Job) and value.id is None):
        value = await value
    if value is not None and not quiet:
        shell.user_ns["_"] = value
        print(value if isinstance(value, str) and "\n" in value else repr(value))
        figures.show_last_value(value)


def show_error(error: BaseException) -> None:
    """Print an error straight to descriptor 1, since the cell may be capturing sys.stdout."""
    if isinstance(error, UsageError):
        text = f"UsageError: {error}\n"
    elif link.lean:
        text = forgiving.short_traceback(error)
    else:
        report = traceback.TracebackException.from_exception(error)
        _hide_runtime(report)
        text = "".join(report.format())
        text = text.replace("asyncio.exceptions.", "").replace("hames.guest.link.", "")
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    with contextlib.suppress(OSError), open(1, "wb", closefd=False) as out:
        out.write(text.encode(errors="backslashreplace"))


def _hide_runtime(report: traceback.TracebackException) -> None:
    report.stack[:] = [f for f in report.stack if not f.filename.startswith(_RUNTIME_PATHS)]
    for linked in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if linked:
            _hide_runtime(linked)


def no_input(*_: object, **__: object) -> NoReturn:
    raise EOFError("Nobody can type into a cell. To ask the user, end your turn with the question.")


def allow_nested_run() -> None:
    """Let asyncio.run(...), which models write by habit, work inside the cell's running loop."""
    plain = asyncio.run

    def run(main: Awaitable[Any], **options: Any) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        running: list[asyncio.Task[Any]] = []

        async def tracked() -> Any:
            running.extend(filter(None, [asyncio.current_task()]))
            return await main

        if asyncio._get_running_loop() is None:
            return plain(tracked(), **options)
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(lambda: plain(tracked(), **options)).result()
        finally:
            pool.shutdown(wait=False)
            for task in running:
                if not task.done():
                    task.get_loop().call_soon_threadsafe(task.cancel)

    asyncio.run = run
