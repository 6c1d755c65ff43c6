"""Keep imports from slowing every start."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader


def on_first_use(package: str, modules: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """Return a `__getattr__` for the package, which finds each name in the module that lists it."""

    def find(name: str) -> object:
        for module, names in modules.items():
            if name in names:
                return getattr(import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


class _OwnModules:
    """Finds hames's modules without a search, which takes a fifth of the time to import them."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if not (path and name.startswith("hames.")):
            return None
        module = name.rpartition(".")[2]
        if not os.access(file := f"{path[0]}/{module}.py", os.F_OK):
            return None  # a package, which Python's own finder knows
        spec = ModuleSpec(name, SourceFileLoader(name, file), origin=file)
        spec.has_location = True
        return spec


@contextmanager
def loading() -> Iterator[None]:
    """Hide what the block makes from the garbage collector, since it lasts as long as the process.

    Only for a process of hames's own, never one that embeds it.
    """
    gc.disable()
    sys.meta_path.insert(0, _OwnModules)
    try:
        yield
    finally:
        sys.meta_path.remove(_OwnModules)
        gc.freeze()
        gc.enable()
