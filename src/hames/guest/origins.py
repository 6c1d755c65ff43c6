"""Warn the model when it imports an installed copy instead of the project's."""

import ast
import glob
import os
import shlex
import shutil
import sys
from pathlib import Path

from hames.base.parsing import all_nodes, parse_python
from hames.base.paths import up_to_repository
from hames.guest.environment import project_environment, project_venv
from hames.guest.link import link
from hames.wire.packages import USUAL

_LAYOUTS = ("", "src/", "lib/", "python/", "*/src/", "packages/*/src/")

imported: set[str] = set()  # loaded since the last cell's end, by any code
_compared: set[str] = set()


def notes(code: str) -> list[str]:
    """Return the notes for a finished cell. Its code is parsed, as cached imports skip finders."""
    tree = parse_python(code) if "import" in code else None
    written = imported_by(tree) if tree else set()
    names = sorted((written | imported) - sys.stdlib_module_names)
    imported.clear()
    found = []
    for name in names:
        if not isinstance(file := getattr(sys.modules.get(name), "__file__", None), str):
            continue
        if source := project_source(name):
            if _is_installed(file) and not Path(file).is_relative_to(source):
                found.append(_other_copy(name, Path(file), source))
        elif name in written and name in USUAL and name not in _compared:
            _compared.add(name)
            found.append(_other_version(name))
    return list(filter(None, found))


def _is_installed(file: str) -> bool:
    """Whether `file` is an installed package's, not from a folder a cell put on the path."""
    setup = link.setup
    hames = str(Path(__file__).parents[1])
    folders = (hames, setup.package_store, f"{setup.scratch}/packages", *setup.inherited_packages)
    return "-packages/" in file or any(file.startswith(f"{each}/") for each in folders if each)


def imported_by(tree: ast.Module) -> set[str]:
    """Return the top-level modules that the code names in its imports."""
    names = []
    for node in all_nodes(tree):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom(module=str(name), level=0):
                names.append(name)
            case ast.Call(ast.Attribute(attr=call) | ast.Name(call), [ast.Constant(str(name)), *_]):
                names += [name] if call in ("import_module", "__import__") else []
    return {name.partition(".")[0] for name in names}


def project_source(name: str) -> Path | None:
    if not name.isidentifier():
        return None
    cwd = Path(link.setup.cwd)
    top = Path(up_to_repository(cwd)[-1])
    patterns = [f"{layout}{name}/__init__.py" for layout in _LAYOUTS]
    patterns += [f"{name}.py", f"src/{name}.py"]
    for root in dict.fromkeys((cwd, top)):
        for pattern in patterns:
            if found := next(iter(glob.glob(pattern, root_dir=root)), None):
                return root / found.removesuffix("/__init__.py")
    return None


def command_for(name: str, source: Path) -> str:
    python = os.path.basename(project_python() or "python3")
    command = f'PYTHONPATH={shlex.quote(str(source.parent))} {python} -c "import {name}; …"'
    return f"await bash({command!r})"


def _other_copy(name: str, file: Path, source: Path) -> str:
    return (
        f"The {name} in this kernel is hames's installed copy ({file}), not the project's "
        f"({source}), and no edit changes it. For the project's: {command_for(name, source)}."
    )


def _other_version(name: str) -> str:
    ours = getattr(sys.modules[name], "__version__", None)
    theirs = project_version(name)
    if not (ours and theirs) or theirs.startswith(str(ours)):
        return ""
    return (
        f"This kernel has {name} {ours}; the project's environment has {theirs}. "
        'Where that matters, run the code there, with await bash("python …").'
    )


def project_python() -> str | None:
    path = project_environment(Path(link.setup.cwd), os.environ)["PATH"]
    return shutil.which("python", path=path) or shutil.which("python3", path=path)


def project_version(module: str) -> str | None:
    """Return the version of a common package in the project's virtual environment."""
    from importlib.metadata import distributions

    if not (venv := project_venv(Path(link.setup.cwd)) or os.environ.get("VIRTUAL_ENV")):
        return None
    sites = [*map(str, Path(venv).glob("lib/python*/site-packages"))]
    return next((each.version for each in distributions(name=USUAL[module], path=sites)), None)
