"""Which names in the namespace are the model's, when each was last used, and how large it is."""

import contextlib
import inspect
import itertools
import os
import re
import resource
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hames.wire.messages import Variable

_SAMPLE = 12


class Variables:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.given = dict(namespace)  # the kernel's own names, restored if deleted
        self.used: dict[str, int] = {}
        self.submodules: set[str] = set()  # `import xml.dom` binds only `xml`

    def give(self, name: str, value: Any) -> None:
        self.given[name] = self.namespace[name] = value

    def own(self) -> dict[str, Any]:
        given = self.given
        return {
            name: value
            for name, value in list(self.namespace.items())
            if type(name) is str
            and name.isidentifier()
            and not (name in given and given[name] is value)
            and not name.startswith("__")
            and name not in ("_", "_exit_code")
        }

    def touch(self, code: str, cell: int) -> None:
        """Note the names in a cell, and those in the functions that it names."""
        for names in re.findall(r"\bimport ([\w., ]+)", code):
            self.submodules.update(filter(sys.modules.get, re.findall(r"\w+(?:\.\w+)+", names)))
        todo, seen = set(re.findall(r"[^\W\d]\w*", code)), set()
        while todo:
            seen.add(name := todo.pop())
            if name in self.namespace:
                self.used[name] = cell
                if type(value := self.namespace[name]) is FunctionType:
                    todo |= _names(value.__code__) - seen

    def describe(self) -> list[Variable]:
        described = []
        for name, value in self.own().items():
            variable = Variable(name, type(value).__name__, 0, self.used.get(name, 0))
            with contextlib.suppress(Exception):  # a model's class may break in any method
                if type(value) is FunctionType:
                    variable.type = f"def {name}{inspect.signature(value)}"[:200]
                variable.size = _size(value, depth=4)
                variable.length = len(value)
            described.append(variable)
        return described


def resident_bytes() -> int:
    """Return this process's memory, or 0 if that cannot be read, as with no descriptor left."""
    try:
        descriptor = os.open("/proc/self/statm", os.O_RDONLY)
    except OSError:  # psutil serves elsewhere; on Linux it would add megabytes to each kernel
        with contextlib.suppress(Exception):
            import psutil

            return int(psutil.Process().memory_info().rss)
        return 0
    try:
        return int(os.read(descriptor, 100).split()[1]) * resource.getpagesize()
    finally:
        os.close(descriptor)


def _names(code: CodeType) -> set[str]:
    inner = (_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def _size(value: Any, depth: int) -> int:
    if isinstance(value, type | ModuleType | FunctionType):
        return 0
    size = max(sys.getsizeof(value), n if isinstance(n := getattr(value, "nbytes", 0), int) else 0)
    if depth and isinstance(value, list | tuple | set | frozenset | dict) and value:
        items = value.items() if isinstance(value, dict) else value
        sample = [_size(item, depth - 1) for item in itertools.islice(items, _SAMPLE)]
        return size + sum(sample) * len(value) // len(sample)
    if depth and size < 1000 and hasattr(value, "__dict__"):
        return size + _size(vars(value), depth - 1)
    return size
