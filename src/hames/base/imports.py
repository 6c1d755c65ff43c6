"""Keep imports from slowing every start."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module


def on_first_use(package: str, modules: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """Return a `__getattr__` for the package, which finds each name in the module that lists it."""

    def find(name: str) -> object:
        for module, names in modules.items():
            if name in names:
                return getattr(import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


@contextmanager
def loading() -> Iterator[None]:
    """Hide what the block makes from the garbage collector, since it lasts as long as the process.

    Only for a process of hames's own, never one that embeds it.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
