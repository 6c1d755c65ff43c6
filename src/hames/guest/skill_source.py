"""Turning a function from a cell into a module that stands alone."""

import ast
import builtins
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import PurePath
from types import ModuleType
from typing import Any

from hames.guest.link import link
from hames.guest.skill_code import global_names

_CONSTANT_LIMIT = 4000


def module_for(function: Callable[..., Any]) -> str:
    """Return the source of `function` and its dependencies. Raises ValueError if one has none."""
    if not _from_a_cell(function) or inspect.isclass(function):
        raise ValueError(
            "save_skill(function, check=) takes a function that you defined with def in a cell."
        )
    module = _Module()
    module.add(name := function.__name__, function)
    parts = ["\n".join(sorted(module.imports)), *module.definitions]
    if name != "run":
        parts.append(f"run = {name}")
    return "\n\n\n".join(filter(None, parts)) + "\n"


class _Module:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self.seen: set[str] = set()

    def add(self, name: str, value: Any) -> None:
        self.seen.add(name)
        origin, own = getattr(value, "__module__", None), getattr(value, "__name__", None)
        imported = own if own == name else f"{own} as {name}"
        if isinstance(value, ModuleType):
            self.imports.add(f"import {imported}")
        elif name in link.api and link.api[name] is value:
            self.imports.add(f"from hames.guest.api import {name}")
        elif _from_a_cell(value):
            self._define(name, value)
        elif origin and own and getattr(sys.modules.get(origin), own, None) is value:
            self.imports.add(f"from {origin} import {imported}")
        else:
            self.definitions.append(f"{name} = {self._constant(name, value)}")

    def _define(self, name: str, value: Any) -> None:
        source = _source(value)
        namespace = vars(sys.modules["__main__"])
        if name != value.__name__ and value.__name__ in self.seen:
            self.definitions.append(f"{name} = {value.__name__}")
            return
        for used in dict.fromkeys(global_names(source)):
            if used not in self.seen and used in namespace and not used.startswith("__"):
                self.add(used, namespace[used])
            elif type(vars(builtins).get(used)).__name__ == "Skill":
                raise ValueError(f"It calls the skill {used}. A skill must stand alone.")
        for first, rest in re.findall(r"\b(\w+)((?:\.\w+)+)", source):  # as in urllib.parse.quote
            dotted = first
            for part in rest.split(".")[1:] if first in self.seen else ():
                if (dotted := f"{dotted}.{part}") in sys.modules:
                    self.imports.add(f"import {dotted}")
        alias = "" if name == value.__name__ else f"\n{name} = {value.__name__}"
        self.definitions.append(source + alias)

    def _constant(self, name: str, value: Any) -> str:
        if isinstance(value, re.Pattern):
            self.imports.add("import re")
            return f"re.compile({value.pattern!r}, {value.flags})"
        if isinstance(value, PurePath):
            self.imports.add("import pathlib")
            return f"pathlib.Path({str(value)!r})"
        try:
            if len(text := repr(value)) <= _CONSTANT_LIMIT and ast.literal_eval(text) == value:
                return text
        except (ValueError, SyntaxError, TypeError):
            pass
        raise ValueError(
            f"It uses your variable {name}, which is not plain data of at most "
            f"{_CONSTANT_LIMIT:,} characters. Make that a parameter, or build it in the function."
        )


def _from_a_cell(value: Any) -> bool:
    defined = inspect.isclass(value) or (
        callable(value) and inspect.isfunction(inspect.unwrap(value))
    )
    return defined and getattr(value, "__module__", None) == "__main__"


def _source(value: Any) -> str:
    """Return a definition's source from its cell. For a class, take the latest cell that has it."""
    cells = [name for name in reversed(linecache.cache) if name.startswith("<cell ")]
    line = None
    if not inspect.isclass(value):
        code = inspect.unwrap(value).__code__
        cells = [code.co_filename]
        line = code.co_firstlineno
        if code.co_freevars:
            raise ValueError(f"{value.__name__} is a closure. Define it at the top of a cell.")
    for cell in cells:
        lines = linecache.getlines(cell)
        try:
            nodes = list(ast.walk(ast.parse("".join(lines))))
        except SyntaxError:
            continue
        for node in reversed(nodes):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                first = min(each.lineno for each in (node, *node.decorator_list))
                if node.name == value.__name__ and line in (None, first):
                    text = "".join(lines[first - 1 : node.end_lineno])
                    return (textwrap.dedent(text) if node.col_offset else text).rstrip()
    raise ValueError(
        f"The source of {value.__name__} is not at hand. Define it again, with def or class."
    )
