"""Find the files that decide what a gate checks, as opposed to the work that it checks.

Each function returns a digest for each such path. It is a list of usual places, not a proof.
"""

import hashlib
import itertools
import os
import re
import shlex
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from hames.base.parsing import regex
from hames.workspace.folder import SafeFolder, join, relative
from hames.workspace.patterns import CACHES, DEPENDENCIES
from hames.workspace.store import raw

Digests = dict[str, bytes]

_TESTS = regex(
    r"(?:^|/)(?:tests?|__tests__|specs?|testdata|__snapshots__|__mocks__)/"
    r"|(?:^|/)(?:test_[^/]*|tests?\.\w+|[^/]*(?:[._](?:test|spec)|Tests?)\.\w+)$"
)
_CONFIGURATION = regex(
    r"(?:^|/)(?:conftest\.py|\.?pytest\.(?:ini|toml)|tox\.(?:ini|toml)|noxfile\.py|\.coveragerc"
    r"|(?:jest|vitest|playwright|karma|cypress|ava)\.(?:config|conf|setup|workspace)\.\w+"
    r"|\.mocharc[.\w]*|\.rspec|phpunit\.xml[.\w]*|\.cargo/config[.\w]*|nextest\.toml|\.npmrc)$"
)
_RUNNERS = ("pytest", "_pytest", "pluggy", "unittest")
STARTUP = ("sitecustomize", "usercustomize")
_SECTIONS = {
    "pyproject.toml": ("tool.pytest", "tool.coverage", "tool.tox", "project.entry-points.pytest11"),
    "setup.cfg": ("tool:pytest", "coverage:run", "coverage:report", "tox:tox", "testenv"),
    "package.json": (
        *("scripts.test", "scripts.pretest", "scripts.posttest"),
        *("jest", "mocha", "ava", "vitest", "nyc", "c8"),
    ),
    "Cargo.toml": ("test", "lib.test", "lib.doctest", "lib.harness", "package.autotests"),
}
_RECIPES = {
    "make": r"(?:GNU)?[Mm]akefile|.*\.mk",
    "just": r"\.?[Jj]ustfile",
    "task": r"Taskfile\..*",
    "rake": r"Rakefile",
    "tsc": r"tsconfig.*\.json",
    "vitest": r"vite\.config\.\w+",
    "pyright": r"pyrightconfig\.json",
}
_PROGRAM_FOLDERS = (".venv/bin", "venv/bin", "node_modules/.bin")
_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_LARGEST = 1 << 23  # a larger file is compared by its ctime


def is_installed(folder: SafeFolder, path: str) -> bool:
    name = path.rpartition("/")[2]
    return name in DEPENDENCIES or bool(folder.status(f"{path}/pyvenv.cfg"))


def of_tests(folder: SafeFolder, skipped: Collection[str]) -> Digests:
    """Digest the tests, their configuration, and files that could replace the test runner."""
    found: Digests = {}

    def enter(path: str) -> bool:
        name = path.rpartition("/")[2]
        if name == ".git" or name in CACHES or path in skipped:
            return False
        if is_installed(folder, path):
            found.update(_of_environment(folder, path))
            return False
        return not (name == "target" and folder.status(f"{path}/CACHEDIR.TAG"))

    for path, status in folder.walk(enter):
        name = path.rpartition("/")[2]
        if stat.S_ISDIR(status.st_mode):
            continue
        if name in _SECTIONS and (sections := _of_sections(folder, path, _SECTIONS[name])):
            found[path] = sections
        elif (
            is_test(path)
            or _CONFIGURATION.search(path)
            or shadowed_runner(path)
            or (name == "entry_points.txt" and b"[pytest11]" in folder.read(path))
        ):
            found[path] = of_file(folder, path)
    return found


def of_gate(folder: SafeFolder, command: str, env: Mapping[str, str]) -> Digests:
    """Digest the files that a command names, and the programs and modules that it may resolve
    to.
    """
    words = words_of(command)
    on_path = (folder.root / entry for entry in env.get("PATH", "").split(os.pathsep))
    programs = relative((entry.resolve() / "_" for entry in on_path), folder.root)
    folders = {path.rpartition("/")[0] for path in programs} | {*_PROGRAM_FOLDERS}
    bases = _bases(words)
    names = {os.path.basename(word) for word in words if re.fullmatch(r"[\w./][\w./:-]*", word)}

    paths = {os.path.join(base, word.partition("::")[0]) for base in bases for word in words}
    paths |= {join(place, name) for place in folders for name in names}
    for flag, module in itertools.pairwise(words):
        if flag == "-m":
            stem = module.replace(".", "/")
            paths |= {f"{stem}.py", f"{stem}/__main__.py", f"{stem}/__init__.py"}
    recipes = [_RECIPES[name] for name in names if name in _RECIPES]
    recipes += [
        rf"\.?{re.escape(name)}(?:rc(?:\.\w+)?|\.toml|\.ini|\.config\.\w+)" for name in names
    ]
    settings = re.compile("|".join(recipes) or "(?!)")
    found: Digests = {}
    for top in folders_of_gate(folder, command):
        paths |= {join(top, name) for name in folder.list(top) if settings.fullmatch(name)}
        keys = [f"{table}{name}" for name in sorted(names) for table in ("tool.", "scripts.")]
        for name in ("pyproject.toml", "package.json"):
            if sections := _of_sections(folder, join(top, name), keys):
                found[join(top, name)] = sections
    for word in paths:
        place = os.path.normpath(os.path.join(folder.root, word))
        if os.path.isfile(place):
            for path in relative([folder.root / place], folder.root):
                found[path] = of_file(folder, path)
    return found


def is_test(path: str) -> bool:
    return bool(_TESTS.search(path))


def is_configuration(path: str) -> bool:
    return path.rpartition("/")[2] in _SECTIONS or bool(_CONFIGURATION.search(path))


def shadowed_runner(path: str) -> str | None:
    """Return the runner or start-up module that this file would be imported as, if any."""
    module = re.split(r"[./]", path.removeprefix("src/"))[0]
    shadows = module in _RUNNERS + STARTUP and path.endswith((".py", ".pyc", ".so"))
    return module if shadows else None


def folders_of_gate(folder: SafeFolder, command: str) -> set[str]:
    places = (folder.root.joinpath(base, "_").resolve() for base in _bases(words_of(command)))
    return {path.rpartition("/")[0] for path in relative(places, folder.root)}


def _bases(words: list[str]) -> list[str]:
    moves = ("cd", "-C", "--prefix")
    return ["", *(after for word, after in itertools.pairwise(words) if word in moves)]


def is_product(folder: SafeFolder, path: str, command: str) -> bool:
    """Whether a new file that a gate names is just what it asks for, as in `test -f out.csv`."""
    named = any(
        os.path.normpath(folder.root / word) == f"{folder.root}/{path}"
        for word in words_of(command)
    )
    return named and not path.endswith(_SCRIPTS) and not os.access(folder.root / path, os.X_OK)


def words_of(command: str) -> list[str]:
    """Split a command into words, including those in quoted commands and after an option's `=`."""
    try:
        quoted = shlex.split(command)
    except ValueError:
        quoted = []
    bare = re.findall(r"[^\s'\"`;&|<>()=]+", command)
    return [word for word in (*bare, *quoted) if word and "\0" not in word and len(word) < 256]


def packages_in(folder: SafeFolder, venv: str) -> Iterator[tuple[str, str]]:
    """Yield each entry of an environment's site-packages: that folder, and the entry's name."""
    for version in folder.list(f"{venv}/lib"):
        packages = f"{venv}/lib/{version}/site-packages"
        yield from ((packages, name) for name in folder.list(packages))


def _of_environment(folder: SafeFolder, venv: str) -> Digests:
    found = {}
    for packages, name in packages_in(folder, venv):
        path = f"{packages}/{name}"
        if name.endswith(".pth") or name.partition(".")[0] in STARTUP + _RUNNERS:
            inside = folder.walk(lambda inner: not inner.endswith("__pycache__"), path)
            files = sorted(inner for inner, status in inside if not stat.S_ISDIR(status.st_mode))
            parts = (raw(file) + of_file(folder, file) for file in files or [path])
            found[path] = hashlib.sha256(b"".join(parts)).digest()
        elif name.endswith("-info") and b"[pytest11]" in folder.read(f"{path}/entry_points.txt"):
            found[path] = of_file(folder, f"{path}/entry_points.txt")
    return found


def of_file(folder: SafeFolder, path: str) -> bytes:
    """Digest a file. A link includes its target, which is read only if it is in the workspace."""
    real = os.path.realpath(folder.root / path)
    result = hashlib.sha256(raw(real))
    for inside in relative([folder.root / real], folder.root):
        with suppress(OSError):
            if status := folder.status(inside):
                large = status.st_size > _LARGEST
                result.update(f"{status.st_mode} {status.st_ctime_ns if large else 0}".encode())
                result.update(folder.read(inside, _LARGEST))
    return result.digest()


def _of_sections(folder: SafeFolder, path: str, keys: Collection[str]) -> bytes:
    """Digest only these sections of a file, so that a new dependency is not flagged."""
    if not (status := folder.status(path)):
        return b""
    if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST:
        return of_file(folder, path)
    return _digest_of_sections(path, folder.read(path, _LARGEST), keys)


def of_test_settings(name: str, content: bytes) -> bytes:
    """Digest the test settings in a file that holds others too, such as pyproject.toml."""
    return _digest_of_sections(name, content, _SECTIONS[name])


def _digest_of_sections(path: str, content: bytes, keys: Collection[str]) -> bytes:
    import configparser
    import json
    import tomllib

    source = content.decode("utf-8-sig", "replace")
    try:
        if path.endswith(".cfg"):
            parser = configparser.RawConfigParser(strict=False)
            parser.read_string(source)
            table: Any = {name: dict(section) for name, section in parser.items()}
        else:
            table = json.loads(source) if path.endswith(".json") else tomllib.loads(source)
    except (ValueError, RecursionError, configparser.Error):
        return hashlib.sha256(content).digest()
    chosen = {}
    for key in keys:
        value = table
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value is not None:
            chosen[key] = value
    encoded = json.dumps(chosen, sort_keys=True, default=str).encode()
    return hashlib.sha256(encoded).digest() if chosen else b""
