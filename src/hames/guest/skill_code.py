"""Importing a skill's module, and running its check."""

import ast
import builtins
import contextlib
import importlib.machinery
import importlib.util
import inspect
import linecache
import os
import re
import symtable
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

import cloudpickle

from hames.guest import await_points, awaiting
from hames.guest.link import link

_READY_IN_A_CHECK = ("asyncio", "json", "os", "re", "tempfile")

_loaded: dict[tuple[str, int], ModuleType] = {}


class _SkillModule(ModuleType):
    """By habit, models import a skill and then call `name(…)` or `name.name(…)`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return main_of(self, self.__name__)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.cloudpickle.subimport, (self.__name__,)  # as for any module

    def __getattr__(self, name: str) -> Any:
        if name == self.__name__ and "run" in vars(self):
            return self.run
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _Loader(importlib.machinery.SourceFileLoader):
    """Treats `await` as a cell does, so that a function that worked there works as a skill."""

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        # In a package, the skill's own name may be that of a submodule.
        return (ModuleType if spec.submodule_search_locations else _SkillModule)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        tree = ast.parse(self.get_data(self.path), self.path)
        api = {
            alias.asname or alias.name
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module == "hames.guest.api"
            for alias in node.names
        }
        await_points.adapt(tree, api, {}, is_module=True)
        vars(module)[await_points.HELPERS] = awaiting
        exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))


def spec_for(name: str, path: str) -> importlib.machinery.ModuleSpec:
    spec = importlib.util.spec_from_file_location(name, path, loader=_Loader(name, path))
    assert spec
    return spec


def load(path: str) -> ModuleType:
    """Import a skill's module under its own name, or with a prefix if that name is taken."""
    if (key := (path, os.stat(path).st_mtime_ns)) in _loaded:
        return _loaded[key]
    file = Path(path)
    name = file.parent.name if file.stem == "__init__" else file.stem
    old = sys.modules.get(name)
    ours = old in _loaded.values() or getattr(old, "__file__", None) == path
    found = name in sys.stdlib_module_names or importlib.machinery.PathFinder.find_spec(name)
    if found or (old and not ours):
        name = f"skill_{name}"
    for stale in [each for each in sys.modules if each.startswith(f"{name}.")]:
        del sys.modules[stale]
    spec = spec_for(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        assert spec.loader
        spec.loader.exec_module(module)
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, ImportError) and (needs := _dependencies(file)):
            link.notes.append(f"This skill declares packages. Get them with: %pip install {needs}")
        raise
    _loaded[key] = module
    return module


def main_of(module: ModuleType, name: str) -> Callable[..., Any]:
    """Return the function that runs when the skill itself is called."""
    own = _functions(module)
    only = next(iter(own.values())) if len(own) == 1 else None
    if not (main := getattr(module, "run", None) or own.get(name.replace("-", "_")) or only):
        raise TypeError(f"Skill {name} has no run(). Call one of: {', '.join(own) or 'nothing'}.")
    return main


def describe(module: ModuleType) -> str:
    functions = _functions(module) | ({"run": module.run} if hasattr(module, "run") else {})
    lines = []
    for name, function in functions.items():
        if inspect.isfunction(function):
            kind = "async " if inspect.iscoroutinefunction(function) else ""
            lines.append(f"{kind}{name}{inspect.signature(function)}")
            lines += [f"    {line}" for line in (inspect.getdoc(function) or "").splitlines()]
    return "\n".join(lines)


async def prove(path: str, check: str) -> None:
    """Raise unless the module imports, names nothing that is missing, and passes `check`."""
    source = Path(path).read_text("utf-8")
    tree = compile(source, path, "exec", ast.PyCF_ONLY_AST)
    module = load(path)
    for name in _imports(tree):
        if name not in sys.modules and not importlib.util.find_spec(name):
            raise ModuleNotFoundError(f"No module named {name!r}")
    if missing := sorted(set(global_names(source)) - set(vars(module)) - set(vars(builtins))):
        raise NameError(f"The module uses {', '.join(missing)} without defining or importing it.")
    ready: dict[str, Any] = {name: __import__(name) for name in _READY_IN_A_CHECK}
    ready["Path"] = Path
    with contextlib.suppress(TypeError):
        ready[Path(path).stem] = main_of(module, Path(path).stem)
    names = ready | vars(module)
    functions = _functions(module).values()
    own = {name for name, value in names.items() if any(value is each for each in functions)}
    with _calls_into(path) as calls:
        result = eval(_compiled(check), names)
        if inspect.iscoroutine(result):
            await result
    # Code with side effects may be left uncalled, but not by mistake.
    if not calls and (meant := own.intersection(re.findall(r"(\w+)\(", check))):
        raise AssertionError(
            f"The check never ran {min(meant)}. Call it at the check's top level, with await if "
            "it is async, and assert the result."
        )


def _compiled(check: str) -> CodeType:
    """Compile a check, turning a bare comparison such as `run(2) == 4` into an assertion."""
    linecache.cache["<check>"] = (len(check), None, check.splitlines(True), "<check>")
    tree = ast.parse(check, "<check>")
    for index, node in enumerate(tree.body):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Compare | ast.BoolOp):
            tree.body[index] = ast.copy_location(ast.Assert(node.value), node)
    await_points.allow_needless_awaits(list(ast.walk(tree)))
    code: CodeType = compile(tree, "<check>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    return code


@contextlib.contextmanager
def _calls_into(path: str) -> Iterator[list[str]]:
    """Yield a list that stays empty until any thread calls a function of that file."""
    calls: list[str] = []

    def notice(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and frame.f_code.co_filename == path:
            calls.append(frame.f_code.co_name)
            sys.setprofile(None)

    threading.setprofile(notice)
    sys.setprofile(notice)
    try:
        yield calls
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


def global_names(source: str) -> Iterator[str]:
    """Yield the globals that code reads, at any depth, and does not itself define or import."""
    tables = [top := symtable.symtable(source, "<skill>", "exec")]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            bound = symbol.is_assigned() or symbol.is_imported()
            if symbol.is_referenced() and (table is top or symbol.is_global()) and not bound:
                yield symbol.get_name()


def _imports(node: ast.AST) -> Iterator[str]:
    """Yield imported modules, even inside functions, but not those under `try` or `if`."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield node.module.partition(".")[0]
    elif not isinstance(node, ast.Try | ast.If):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _functions(module: ModuleType) -> dict[str, Callable[..., Any]]:
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__.startswith(module.__name__)
        if not name.startswith("_")
    }


def _dependencies(file: Path) -> str:
    import shlex
    import tomllib

    try:
        project = tomllib.loads((file.parents[2] / "pyproject.toml").read_text("utf-8-sig"))
        return shlex.join(project["project"]["dependencies"])
    except (OSError, ValueError, LookupError, TypeError):
        return ""
