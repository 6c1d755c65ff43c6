"""Loading the user's extensions, which attach as built-in features do. See docs/extending.md."""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from hames.agent import Hames, Tree
from hames.agent.functions import NameTaken
from hames.config import Home, Settings, UsageError, read_small
from hames.config.load import is_file_name
from hames.config.log import describe, logger
from hames.features.extensions.guarding import merge
from hames.features.extensions.vetting import Refused, Vetting
from hames.wire.text import did_you_mean

_log = logger(__name__)


def load(hames: Hames, home: Home, env: Mapping[str, str], cwd: Path, settings: Settings) -> None:
    """One that fails is named in a warning. What it had attached by then stays."""
    vetting = Vetting(home, cwd)
    refusals = []
    for name in settings.extensions:
        try:
            _attach(hames, name, _read(name, vetting))
        except Refused as refusal:
            refusals.append(str(refusal))
            hames.problems.append(str(refusal))
        except UsageError as error:
            hames.problems.append(str(error))
    vetting.setup(hames, env, settings)

    @hames.on_settings
    async def report(tree: Tree) -> list[str]:
        if refusals:  # going on without it could drop a veto
            raise UsageError(refusals[0])
        if tree.settings.extensions != settings.extensions:
            return ["The setting `extensions` takes effect when the session is next opened."]
        return hames.problems


def read_all(home: Home, cwd: Path, names: Iterable[str]) -> dict[str, bytes]:
    """Return each extension's source, for `load_exactly`. Raises if one is missing or refused."""
    vetting = Vetting(home, cwd)
    return {name: _read(name, vetting) for name in names}


def load_exactly(hames: Hames, sources: Mapping[str, bytes]) -> None:
    """Load this very code, whatever its files now hold. Raises unless all of it loads."""
    for name, source in sources.items():
        if not is_file_name(name) and _read(name, None) != source:
            raise UsageError(f"The extension {name} has changed, or differs on this machine.")
        _attach(hames, name, source)
        if hames.problems:
            raise UsageError(hames.problems[0])


def source_of(name: str) -> Path | None:
    """An extension's file. None for a module that has none."""
    if is_file_name(name):
        if Path(name).is_dir():
            raise UsageError("it is a folder. Name a file, or install the package and name that.")
        if not Path(name).is_file():
            raise UsageError("there is no such file.")
        return Path(name)
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).resolve() if spec and spec.origin and spec.has_location else None


def _read(name: str, vetting: Vetting | None) -> bytes:
    try:
        file = source_of(name)
        source = read_small(file) if file else b""
    except (Exception, SystemExit) as error:  # finding a module runs its parent package
        raise UsageError(_not_loaded(name, error)) from None
    if file and vetting:
        vetting.admit(file, source)
    return source


class _OwnHooks(Hames):
    """What one extension attaches to. A name that is taken does not end its `setup`."""

    def __getattr__(self, name: str) -> NoReturn:
        known = [each for each in dir(self) if not each.startswith("_")]
        raise AttributeError(f"hames has no {name!r}.{did_you_mean(name, known)}")

    def offer(self, name: str, function: Callable[..., Any]) -> None:
        try:
            super().offer(name, function)
        except NameTaken:
            self.problems.append(f"cannot add {name!r}: that name is taken in the kernel.")


def _attach(hames: Hames, name: str, source: bytes) -> None:
    own = _OwnHooks()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output may carry JSON
            module = _run(name, source) if is_file_name(name) else importlib.import_module(name)
            if not callable(getattr(module, "setup", None)):
                raise UsageError("it has no function setup(hames).")
            if inspect.iscoroutinefunction(module.setup):
                raise UsageError("setup(hames) must not be async. Do async work in on_open.")
            module.setup(own)
        _log.info("Loaded the extension %s", name)
    except (Exception, SystemExit) as error:
        stays = " What it had attached by then is active." if any(vars(own).values()) else ""
        hames.problems.append(_not_loaded(name, error) + stays)
    hames.problems += merge(name, own, hames)


def _not_loaded(name: str, error: BaseException) -> str:
    return f"The extension {name} did not load: {describe(error)}"


def _run(file: str, source: bytes) -> ModuleType:
    """From the very bytes that were vetted."""
    module = ModuleType(f"hames_extension_{Path(file).stem}")
    module.__file__ = file
    vars(module)["print"] = functools.partial(print, file=sys.stderr)  # as above, for its hooks
    sys.modules[module.__name__] = module  # dataclasses and type hints look it up
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module
