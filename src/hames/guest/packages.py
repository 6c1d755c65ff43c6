"""The kernel's import path, and installing common packages on first import.

The path is: this session's %pip folder, its ancestors', hames's own packages, the project, the
host's store.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from hames.guest import origins
from hames.guest.import_sites import is_needed
from hames.guest.link import HostError, link
from hames.wire.packages import USUAL

Patch = Callable[[ModuleType], object]

_ALIASES = {"np": "numpy", "pd": "pandas", "plt": "matplotlib.pyplot", "sns": "seaborn"}


def own_folder() -> str:
    return os.path.join(link.setup.scratch, "packages")


def set_up(patches: Mapping[str, Patch]) -> None:
    """Set up the import path. The project comes last, so it cannot shadow the runtime's modules.

    Each of `patches` is called with the module of its name, once that has been imported.
    """
    first_site = next((i for i, p in enumerate(sys.path) if p.endswith("-packages")), 0)
    sys.path[first_site:first_site] = [own_folder(), *link.setup.inherited_packages]
    sys.path.append(link.setup.cwd)
    refresh()
    sys.meta_path.insert(0, _Finder(patches))


def is_in_store(path: str) -> bool:
    return bool(link.setup.package_store) and path.startswith(link.setup.package_store + "/")


def refresh() -> None:
    """Make packages importable that any kernel has installed since the last call."""
    for folder in (own_folder(), *link.setup.inherited_packages):
        if sys.path_importer_cache.get(folder) is None:  # it did not exist at the last import
            sys.path_importer_cache.pop(folder, None)
    with contextlib.suppress(OSError):
        for name in sorted(os.listdir(store := link.setup.package_store)):
            if not name.startswith(".") and (layer := f"{store}/{name}") not in sys.path:
                sys.path.append(layer)


def provide(module: str) -> None:
    """Have the host install a common package if it is missing. The cell's clock stops meanwhile."""
    refresh()
    if not _is_here(module):
        link.ask_now("packages.install", module=module)
        refresh()


def _is_here(module: str) -> bool:
    """Whether `module` can be imported.

    A data folder with its name, such as docx/, does not count.
    """
    if not (spec := _find(module)):
        return False
    folders = map(Path, spec.submodule_search_locations or ())
    return bool(spec.origin) or any(any(folder.rglob("*.py")) for folder in folders)


def _find(name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
    others = (f for f in sys.meta_path if not isinstance(f, _Finder) and hasattr(f, "find_spec"))
    return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)


class _Finder:
    """Sees each first import before Python's own finders do."""

    def __init__(self, patches: Mapping[str, Patch]) -> None:
        self._patches = patches

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._patches:
            return _patched(_find(name, path), self._patches[name])
        if path is None and name not in sys.stdlib_module_names:
            refresh()
            origins.imported.add(name)
            if name in USUAL and _is_missing(name) and is_needed(sys._getframe(1)):
                try:
                    provide(name)
                except HostError as error:
                    _failures[name] = str(error)
        return None


def _patched(spec: ModuleSpec | None, patch: Patch) -> ModuleSpec | None:
    if spec and spec.loader:
        plain = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            plain(module)
            patch(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
    return spec


_failures: dict[str, str] = {}  # by module


def _is_missing(name: str) -> bool:
    """Whether to install `name`. Not in its own repository, where a release would mislead."""
    return not (_is_here(name) or origins.project_source(name))


def advice(error: BaseException) -> str | None:
    """Return a hint for a failed import, which a library may have wrapped in its own error."""
    cause: BaseException | None = error
    while isinstance(cause, ImportError) and not isinstance(cause, ModuleNotFoundError):
        cause = cause.__cause__ or cause.__context__
    if not isinstance(cause, ModuleNotFoundError):
        return None
    name = (cause.name or "").partition(".")[0]
    if name not in sys.modules and (source := origins.project_source(name)):
        return (
            f"{name} is the project's own, and not on this kernel's path. "
            f"Run it with the project's Python: {origins.command_for(name, source)}."
        )
    if name in USUAL and not _is_here(name):
        if failure := _failures.pop(name, None):
            return f"{failure} {_without(name)}"
        return f"Run `import {name}` in a cell, which installs it, and then try again."
    return (
        f"This kernel runs on {sys.executable}; shell commands use the project's Python, "
        f"{origins.project_python() or 'of which there is none'}. Run project code there, as in "
        'await bash("python script.py"), or get a package for the kernel with %pip install.'
    )


def import_for(name: str | None) -> str | None:
    """Return the missing import statement, if `name` is a common package or its alias."""
    if name in _ALIASES:
        return f"import {_ALIASES[name]} as {name}"
    return f"import {name}" if name in USUAL else None


def _without(name: str) -> str:
    if origins.project_version(name):
        return f"""The project's Python has it: use await bash('python -c "import {name}; …"')."""
    return "Use the standard library (csv, json, math, statistics, urllib)."
