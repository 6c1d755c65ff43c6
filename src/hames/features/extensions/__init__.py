"""Loading the user's extensions, which attach as built-in features do. See docs/extending.md."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from hames.agent import Hames, Tree
from hames.config import Home, Settings, UsageError, read_small
from hames.config.load import is_file_name
from hames.features.extensions.guarding import describe, merge
from hames.features.extensions.vetting import Vetting


def load(hames: Hames, home: Home, env: Mapping[str, str], cwd: Path, settings: Settings) -> None:
    """One that fails is named in a warning. What it had attached by then stays."""
    vetting = Vetting(home, env, cwd, settings)
    warnings, refusals = list[str](), list[str]()
    for name in settings.extensions:
        own = Hames()
        try:
            if (file := source_of(name)) and (refusal := vetting.refusal(file, read_small(file))):
                refusals.append(refusal)
                continue
            module = (
                _run_file(file, vetting.contents[file]) if is_file_name(name) and file else None
            )
            module = module or importlib.import_module(name)
            if not callable(getattr(module, "setup", None)):
                raise UsageError("it has no function setup(hames).")
            module.setup(own)
        except (Exception, SystemExit) as error:
            warnings.append(f"The extension {name} did not load: {describe(error)}")
        warnings += merge(name, own, hames)
    vetting.setup(hames)

    @hames.on_settings
    async def report(tree: Tree) -> list[str]:
        if refusals:  # going on without it could drop a veto
            raise UsageError(refusals[0])
        if tree.settings.extensions != settings.extensions:
            return ["The setting `extensions` takes effect when the session is next opened."]
        return warnings


def source_of(name: str) -> Path | None:
    """An extension's file. None for a module that has none."""
    if is_file_name(name):
        if not Path(name).is_file():
            raise UsageError("there is no such file.")
        return Path(name)
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).resolve() if spec and spec.origin and spec.has_location else None


def _run_file(file: Path, content: bytes) -> ModuleType:
    """From the very bytes that were vetted."""
    module = ModuleType(f"hames_extension_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and type hints look it up
    exec(compile(content, file, "exec", dont_inherit=True), vars(module))
    return module
