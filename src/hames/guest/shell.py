"""The namespace of cells, and running a cell in it.

IPython is a third of a kernel's memory and of its start, and most cells are plain Python. So it
is loaded for the first cell that is not (see `plain_cells`), and runs every cell from then on.
Until then, a cell runs here the way that IPython would run it.
"""

import ast
import builtins
import functools
import inspect
import io
import linecache
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from hames.guest import figures, origins
from hames.guest.api.jobs import Job
from hames.guest.plain_cells import is_plain
from hames.guest.tracebacks import show_error

if TYPE_CHECKING:
    from hames.guest.ipython import AdaptedShell

Adapt = Callable[[ast.Module], None]

_AWAIT = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_BARE_EXIT = re.compile(r"\s*(exit|quit)( +\d+)?\s*")


class Shell:
    def __init__(self) -> None:
        self.main = ModuleType("__main__")
        self.namespace = vars(self.main)
        self.value: Any = None  # of the running cell's last expression
        self.ipython: AdaptedShell | None = None
        self._loading = threading.RLock()
        self._own_path: list[str] = []
        self._hidden: dict[str, Any] = {}  # from %who

    def install(self) -> None:
        """Make this process look to a cell as it does under IPython."""
        self._own_path = list(sys.path)
        inputs, outputs = [""], dict[int, Any]()  # no history is kept there
        self._hidden = {"In": inputs, "_ih": inputs, "Out": outputs, "_oh": outputs}
        self._hidden |= {"_dh": [Path("/")], "get_ipython": get_ipython}
        self._hidden |= {"exit": refuse_exit, "quit": refuse_exit, "open": _guarded_open}
        self.namespace |= self._hidden | {"__": "", "___": ""}
        self.namespace |= {"__builtin__": builtins, "__builtins__": builtins}
        sys.modules["__main__"] = self.main
        vars(builtins).update(__IPYTHON__=True, display=display, get_ipython=get_ipython)
        del builtins.exit, builtins.quit
        vars(sys).update(ps1="In : ", ps2="...: ", ps3="Out: ")

    def load_ipython(self) -> "AdaptedShell":
        """Load hames's own IPython, whatever cells have put on the import path."""
        if self.ipython:
            return self.ipython
        imported_by_cells = set(origins.imported)
        sys.path[:0] = self._own_path
        try:
            import IPython  # noqa: F401  # its import calls this method too, so it comes first

            from hames.guest.ipython import make_shell

            with self._loading:
                self.ipython = self.ipython or make_shell(self.main, self._keep_value)
                self.ipython.user_ns_hidden = dict(self._hidden)
                return self.ipython
        finally:
            del sys.path[: len(self._own_path)]
            origins.imported &= imported_by_cells

    async def run(self, code: str, number: int, adapt: Adapt) -> BaseException | None:
        """Run a cell, with `adapt` applied to its tree. Return its error, which has been shown."""
        if (bare := _BARE_EXIT.fullmatch(code)) and self.namespace.get(bare[1]) is refuse_exit:
            refuse_exit()
        if self.ipython or not (cell := self._parse_if_plain(code, name := f"<cell {number}>")):
            return await self.load_ipython().run(code, number, adapt)
        try:
            self.namespace.pop("__warningregistry__", None)  # of an earlier cell's lines
            sys.displayhook = self._keep_value
            adapt(cell)
            for statement in _compiled(cell, name):
                outcome = eval(statement, self.namespace)
                if statement.co_flags & inspect.CO_COROUTINE:
                    await outcome
        except BaseException as error:
            show_error(error)
            return error
        return None

    def _parse_if_plain(self, code: str, name: str) -> ast.Module | None:
        """Return the cell's tree, unless IPython could make a difference to it."""
        try:
            with warnings.catch_warnings(record=True) as warned:
                cell = ast.parse(code, name)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
        if not is_plain(code, cell, self.namespace):
            return None
        linecache.cache[name] = (len(code), None, [f"{x}\n" for x in code.splitlines()], name)
        for each in warned:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
        return cell

    def _keep_value(self, value: Any) -> None:
        self.value = value

    async def show_value(self, quiet: bool) -> None:
        """Print a cell's last expression, awaiting it first if the cell forgot to."""
        value = self.value
        self.value = None
        if inspect.iscoroutine(value) or (isinstance(value, Job) and value.id is None):
            value = await value
        if value is not None and not quiet:
            self.namespace["_"] = value
            print(value if isinstance(value, str) and "\n" in value else repr(value))
            figures.show_last_value(value)


shell = Shell()  # a process has one `__main__`


def _compiled(cell: ast.Module, name: str) -> Iterator[CodeType]:
    """Compile each statement when its turn comes, so that an error spares those before it."""
    for statement in cell.body:
        if statement is cell.body[-1] and isinstance(statement, ast.Expr):
            yield compile(ast.Interactive([statement]), name, "single", _AWAIT, True)
        else:
            yield compile(ast.Module([statement], []), name, "exec", _AWAIT, True)


def ipython_is_compiled() -> bool:
    """Whether IPython has bytecode. A kernel cannot write it, and would compile it every time."""
    spec = find_spec("IPython")
    return bool(spec and spec.origin and os.path.exists(cache_from_source(spec.origin)))


def get_ipython() -> "AdaptedShell":
    """Return the running IPython shell."""
    return shell.load_ipython()


def display(*things: Any, **options: Any) -> Any:
    """Show objects, as IPython's `display` does. That takes this one's place once it is loaded."""
    shell.load_ipython()
    return sys.modules["IPython.display"].display(*things, **options)


def refuse_exit(*_: object) -> None:
    """A kernel cannot be left. To finish, end your turn with your answer."""
    shell.load_ipython().ask_exit()


@functools.wraps(io.open)
def _guarded_open(file: Any, *args: Any, **options: Any) -> Any:
    if file in {0, 1, 2}:
        raise ValueError(
            f"Descriptor {file} is the kernel's, and closing it would break later cells. "
            "Use sys.stdout or sys.stderr. A cell has no standard input."
        )
    return io.open(file, *args, **options)  # noqa: UP020  # a cell may patch the builtin
