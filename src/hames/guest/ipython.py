"""IPython, adapted for a model: cells run as written, and tracebacks are plain and short."""

import ast
import asyncio
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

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
from hames.guest import figures, magics
from hames.guest.api.jobs import start
from hames.guest.tracebacks import show_error


class AdaptedShell(InteractiveShell):
    # For the next code to be compiled, and not for that of a magic in it, which cannot await.
    adapt: Callable[[ast.Module], None] | None = None

    async def run(
        self, code: str, number: int, adapt: Callable[[ast.Module], None]
    ) -> BaseException | None:
        """Run a cell. Return its error, which has been shown."""
        self.execution_count = number
        plain = self.transform_cell(code)
        self.adapt = adapt
        result = await self.run_cell_async(code, transformed_cell=plain)
        self.last_execution_result = None  # it would keep the traceback's frames alive
        return result.error_before_exec or result.error_in_exec

    def init_ipython_dir(self, ipython_dir: Any) -> None:
        """Do nothing, so that the user's own IPython folder is neither read nor written."""

    def init_profile_dir(self, profile_dir: Any) -> None:
        self.profile_dir = ProfileDir()

    def init_virtualenv(self) -> None:
        """Do nothing: a project's packages are built for its own interpreter."""

    def init_completer(self) -> None:
        """Do nothing: nobody presses Tab here, and the completer takes a megabyte."""

    def init_sys_modules(self) -> None:
        """Do nothing: the kernel has its `__main__` already."""

    def transform_cell(self, raw_cell: str) -> str:
        """Skip IPython's rewriting for valid Python. It costs a third of a short cell's time."""
        word = "".join(raw_cell.split(maxsplit=1)[:1])
        magic = self.find_magic(word)  # type: ignore[no-untyped-call]  # `ls -l` parses too
        if not magic and parse_python(raw_cell):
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


def make_shell(main: ModuleType, keep_value: Callable[[Any], None]) -> AdaptedShell:
    """Make a shell for `main`, in which cells may have run. None of their variables changes."""
    shell = _new_shell()
    shell.display_trap.hook = lambda value: None
    shell.run_cell("len([])")  # type: ignore[no-untyped-call]  # it imports more at first use
    shell.user_module, shell.user_ns = main, vars(main)
    shell.ns_table |= {"user_global": vars(main), "user_local": vars(main)}
    shell.display_trap.hook = keep_value
    shell.compile.get_code_name = lambda raw, code, number: f"<cell {number}>"  # type: ignore[method-assign,assignment]
    shell.compile.format_code_name = lambda name: None  # type: ignore[method-assign]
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


def _new_shell() -> AdaptedShell:
    config = Config()
    config.HistoryManager.enabled = False
    deleted = None
    try:
        os.getcwd()
    except FileNotFoundError:  # IPython cannot start there, and %cd is the way out
        deleted = os.open(".", os.O_RDONLY)
        os.chdir("/")
    try:
        return AdaptedShell.instance(config=config, colors="nocolor", automagic=True)
    finally:
        if deleted is not None:
            os.fchdir(deleted)
            os.close(deleted)
