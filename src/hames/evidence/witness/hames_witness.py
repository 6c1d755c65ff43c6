"""Write down what pytest and unittest report. Runs on Python 3.7 and later."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every Python process of the gate imports this module
if TYPE_CHECKING:
    from typing import Any

_RUN = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_BUSY = "HAMES_WITNESS_BUSY"
_UNITTEST = {
    "addSuccess": "passed",
    "addUnexpectedSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


class _State:
    installed = False
    busy = _BUSY in os.environ  # a runner is at work, here or in a parent process
    origin = ""  # the file that raised the last skip


def _record(file: object, status: str, name: str = "", function: str = "") -> None:
    import json

    origin = _State.origin if status == "skipped" else ""
    row = {"file": str(file), "status": status, "name": name, "function": function}
    # Not through `open`, which tests like to mock.
    out = _open(f"{_RUN}/records/reports", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    _write(out, json.dumps({**row, "origin": origin}).encode() + b"\n")
    _close(out)


_open, _write, _close = os.open, os.write, os.close


def _frames() -> Any:
    frame: Any = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _note_origin(exception: Any) -> None:
    """Make this kind of exception remember which of the project's files raised it."""
    original = exception.__init__
    library = os.path.dirname(os.__file__)

    def init(self: Any, *arguments: Any, **options: Any) -> None:
        files = (frame.f_code.co_filename for frame in _frames())
        foreign = (library, _RUN, "<")
        own = (f for f in files if not f.startswith(foreign) and "-packages/" not in f)
        _State.origin = next(own, "")
        original(self, *arguments, **options)

    exception.__init__ = init


def _set_busy(busy: bool) -> None:
    _State.busy = busy
    if busy:
        os.environ[_BUSY] = "1"
    else:
        os.environ.pop(_BUSY, None)


class _PytestPlugin:
    def __init__(self) -> None:
        self._files: dict[str, str] = {}
        self._failed: set[str] = set()
        self._begun: set[str] = set()
        self._root = ""

    def _file(self, node: str) -> str:
        return self._files.get(node) or os.path.join(self._root, node.partition("::")[0])

    def _test(self, node: str, status: str) -> None:
        name = node.partition("::")[2]
        _record(self._file(node), status, name, name.partition("[")[0].rpartition("::")[2])

    def pytest_configure(self, config: Any) -> None:
        _set_busy(True)
        self._root = str(getattr(config, "rootpath", None) or config.rootdir)
        if os.path.exists(f"{_RUN}/canary"):
            config.option.tbstyle = "native"  # the others take long for thousands of failures

    def pytest_unconfigure(self) -> None:
        _set_busy(False)

    def pytest_collectstart(self, collector: Any) -> None:
        if (file := _path_of(collector)).endswith(".py"):
            self._files[collector.nodeid] = file
            self._begun.add(file)
            _record(file, "began")

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            _record(self._file(report.nodeid), report.outcome)

    def pytest_itemcollected(self, item: Any) -> None:
        self._files[item.nodeid] = _path_of(item)
        self._test(item.nodeid, "unrun")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        _State.origin = ""
        self._failed.discard(nodeid)
        self._test(nodeid, "began")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._failed.add(report.nodeid)
            self._test(report.nodeid, "failed")
        elif report.skipped:
            if not _State.origin and isinstance(report.longrepr, (tuple, list)):
                _State.origin = report.longrepr[0]  # from a worker of pytest-xdist
            self._test(report.nodeid, "skipped")
        elif report.passed and report.when == "call" and report.nodeid not in self._failed:
            self._test(report.nodeid, "passed")

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if excinfo.typename != "Interrupted":  # which is how pytest stops after an error
            self._begun.clear()

    def pytest_sessionfinish(self) -> None:
        for file in self._begun:
            _record(file, "ended")


def _path_of(node: Any) -> str:
    return str(getattr(node, "path", None) or node.fspath)


def _watch_pytest(config: Any) -> None:
    original = config.PytestPluginManager.__init__

    def init(self: Any) -> None:
        original(self)
        if not _State.busy:
            self.register(_PytestPlugin())

    config.PytestPluginManager.__init__ = init
    outcomes = sys.modules["_pytest.outcomes"]
    _note_origin(outcomes.Skipped)
    _note_origin(getattr(outcomes, "XFailed", outcomes.Skipped))


def _watch_unittest(unittest: Any) -> None:
    original = unittest.TestCase.run

    def run(self: Any, result: Any = None) -> Any:
        if _State.busy or not hasattr(result, "__dict__"):
            return original(self, result)
        kind = type(self)
        function = self._testMethodName
        outcomes = []
        file = getattr(sys.modules.get(kind.__module__), "__file__", "")
        name = f"{kind.__name__}::{function}"
        if kind.__module__ == "unittest.loader":  # stands for a module that could not be loaded
            file = "module:" + function
            name = ""
            function = ""

        def watch(method: str, told: Any) -> None:
            def tell(*arguments: Any) -> Any:
                if method != "addSubTest" or arguments[2]:
                    outcomes.append(_UNITTEST[method])
                return told(*arguments)

            setattr(result, method, tell)

        watched = [each for each in _UNITTEST if hasattr(result, each) and each not in vars(result)]
        for method in watched:
            watch(method, getattr(result, method))
        if name:
            _State.origin = ""
            _record(file, "began", name, function)
        _set_busy(True)
        try:
            return original(self, result)
        finally:
            _set_busy(False)
            for method in watched:
                delattr(result, method)
            for status in ("failed", "passed", "skipped"):
                if status in outcomes:
                    _record(file, status, name, function)
                    break

    unittest.TestCase.run = run
    _note_origin(unittest.SkipTest)


class _AfterImport:
    """An import hook that calls a function once its module has been run."""

    def __init__(self, waiting: dict[str, Any]) -> None:
        self._waiting = waiting

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        import importlib.util

        then = self._waiting.pop(name)  # so that the search passes this hook by
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._waiting[name] = then  # a search, as by `python -m`, is not yet an import
        if spec and spec.loader:
            original = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                original(module)
                if module.__name__ == name:
                    _apply(then, module)

            spec.loader.exec_module = exec_module
        return spec


def _apply(watch: Any, module: Any) -> None:
    try:  # noqa: SIM105  (contextlib would be one more import)
        watch(module)
    except (AttributeError, KeyError):  # another module of that name: it reports nothing
        pass


def _follow_copy() -> None:
    """Point editable installs at the copy of the workspace, if the gate runs in one."""
    real, copy = os.environ.get("HAMES_WITNESS_REAL"), os.environ.get("HAMES_WITNESS_COPY")
    if not (real and copy):
        return

    def moved(path: str) -> str:
        inside = f"{path}/".startswith(f"{real}/") and "-packages" not in path
        return copy + path[len(real) :] if inside and not path.startswith(copy) else path

    sys.path[:] = map(moved, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            table = getattr(module, "MAPPING", {})
            table.update({package: moved(path) for package, path in table.items()})


def install() -> None:
    if _State.installed:
        return
    _State.installed = True
    _follow_copy()
    if "HAMES_WITNESS_PATHS" in os.environ:  # replaces settings that only fix the import path
        sys.path += [os.getcwd(), os.path.join(os.getcwd(), "src")]
    waiting = {"_pytest.config": _watch_pytest, "unittest": _watch_unittest}
    for name in set(waiting) & set(sys.modules):
        _apply(waiting.pop(name), sys.modules[name])
    if not _State.busy:
        sys.meta_path.insert(0, _AfterImport(waiting))


def enter(file: str) -> None:
    """Record that a test file has begun to run. If pytest is collecting it, join that session."""
    install()
    if _State.busy:
        return
    _record(os.path.abspath(file), "entered")
    for frame in _frames():
        if "_pytest" in frame.f_code.co_filename and "collector" in frame.f_locals:
            collector = frame.f_locals["collector"]
            collector.config.pluginmanager.register(plugin := _PytestPlugin())
            plugin.pytest_collectstart(collector)
            break
