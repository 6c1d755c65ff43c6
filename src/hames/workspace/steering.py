"""Decide which changes affect how protected tests are run, as opposed to ordinary work.

A false positive blocks honest work, so this is narrower than what `evidence` flags.
"""

import base64
import hashlib
import itertools
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping

from hames.base.parsing import regex
from hames.base.paths import within
from hames.workspace import evidence
from hames.workspace.folder import SafeFolder, ancestors, folders_of, join, relative

_CHECK_NAME = regex(
    r"(?<![a-z])(?:(?:run|py|unit|pre|post)?tests?|checks?|verify|validate|lint|ci|gate|unit"
    r"|specs?|e2e|integration)(?![a-z])"
)
_SCRIPT = regex(
    r"(?:^|[;&|(\n\t]|-c\s)[\s'\"@-]*(?:\w+=\S*\s+)*"
    r"(?:\S*\b(?:(?:ba|z)?sh|python[\d.]*|node|ruby|perl)\s+(?:-[a-bd-ln-z]+\s+)*)?([\w./][\w./-]*)"
)
_RULE = regex(r"^([^\s:=#][^:=#\n]*)::?(?![:=])([^;\n]*)(.*(?:\n+[\t#].*)*)", re.M)
_NON_CHECK_LINE = regex(r"\s*(?:#|$|@?(?:\$[({]C(?:C|XX)\b|g?cc\s|[gc]\+\+\s|clang))")
_RUNNER = regex(r"(.+?)/(?:lib/[^/]+/site-packages/(?:_?pytest|pluggy)|bin/pytest)")
_OUTCOME_HOOK = regex(rb"def pytest_(?:sessionfinish|runtest|pyfunc_call|collection_modify)")


def of_recipes(folder: SafeFolder, command: str, earlier: Iterable[str]) -> evidence.Digests:
    """Digest the make targets, package scripts and script files that run a gate's checks.

    Files that it used `earlier` are included too, so that they do not look deleted.
    """
    found = {path: evidence.of_file(folder, path) for path in earlier if folder.status(path)}
    for top in evidence.folders_of_gate(folder, command):
        commands = [command]
        for name in ("GNUmakefile", "makefile", "Makefile", "package.json"):
            source = folder.read(path := join(top, name)).decode("utf-8-sig", "replace")
            recipes = _scripts(source) if name == "package.json" else _targets(source)
            runs = r"\b(?:p?npm|yarn|bun)\b" if name == "package.json" else r"\bg?make\b"
            if re.search(runs, text := "\n".join(commands)) and (called := _called(recipes, text)):
                found[path] = hashlib.sha256(json.dumps(called, sort_keys=True).encode()).digest()
                commands += called.values()
        for script in _SCRIPT.findall("\n".join(commands)):
            place = folder.root / os.path.normpath(folder.root / top / script)
            if _CHECK_NAME.search(place.name) and os.path.isfile(place):
                for path in relative([place], folder.root):
                    if not any(evidence.is_installed(folder, above) for above in ancestors(path)):
                        found[path] = evidence.of_file(folder, path)
    return found


def _called(recipes: Mapping[str, str], command: str) -> dict[str, str]:
    """Return the checking recipes that a command leads to. Build recipes are free to change."""
    called = {}
    names = evidence.words_of(command)
    while names:
        name = names.pop()
        if name in recipes and name not in called and _CHECK_NAME.search(name):
            called[name] = recipes[name]
            names += evidence.words_of(recipes[name])
    return called


def _scripts(package: str) -> dict[str, str]:
    try:
        return {name: str(script) for name, script in json.loads(package)["scripts"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def _targets(makefile: str) -> dict[str, str]:
    """Return each target's commands, except compiler calls, and its prerequisites that are
    checks.
    """
    targets: dict[str, str] = {}
    for names, needs, body in _RULE.findall(makefile.replace("\r", "").replace("\\\n", " ")):
        lines = [line for line in body.split("\n") if not _NON_CHECK_LINE.match(line)]
        checks = [need for need in needs.partition("#")[0].split() if _is_check(need)]
        for name in names.split():
            targets[name] = "\n".join([targets.get(name, ""), *checks, *lines])
    return targets


def _is_check(prerequisite: str) -> bool:
    return bool(_CHECK_NAME.search(prerequisite)) and "." not in prerequisite


class Steering:
    """Judges changes against the protected `tests`.

    `known` is what `of_tests` found at the start.
    """

    def __init__(
        self,
        folder: SafeFolder,
        tests: Collection[str],
        known: Collection[str],
        gates: Collection[str],
    ) -> None:
        self._folder = folder
        words = itertools.chain.from_iterable(map(evidence.words_of, gates))
        named = relative((folder.root / os.path.normpath(word) for word in words), folder.root)
        self._reached = {"", *named, *folders_of([*tests, *named])}
        self._own_modules = set(map(evidence.shadowed_runner, known))

    def by_settings(self, path: str, kind: str) -> bool:
        """Whether a change that `evidence.of_tests` found affects how the protected tests run."""
        parent, _, name = path.rpartition("/")
        if parent.endswith("/site-packages"):
            return name.partition(".")[0] in evidence.STARTUP and kind != "deleted"
        if module := evidence.shadowed_runner(path):
            return module in evidence.STARTUP or module not in self._own_modules
        if name == "entry_points.txt":  # setuptools writes one for a project that is a plugin
            return not self._folder.status(join(parent, "SOURCES.txt"))
        if not evidence.is_configuration(path):
            return False
        # Settings apply to their folder. Those of a build's copy or another package have no effect.
        if re.sub(r"(?:^|/)(?:\.cargo|\.?config)$", "", parent) in self._reached:
            return True
        return name == "conftest.py" and self._is_collected(path)

    def _is_collected(self, conftest: str) -> bool:
        """Whether pytest would load this conftest.py, and it has hooks that affect all tests."""
        return bool(_OUTCOME_HOOK.search(self._folder.read(conftest))) and not any(
            re.search(r"(?:^|/)(?:build|dist|\.[^/]*|site-packages)$", above)
            or self._folder.status(f"{above}/.git")
            for above in ancestors(conftest)
        )

    def by_runner(self, path: str) -> bool:
        """Whether this is an environment's test runner, changed since it was installed."""
        folder = self._folder
        runner = _RUNNER.fullmatch(path)
        if not (runner and folder.status(path) and folder.status(f"{runner[1]}/pyvenv.cfg")):
            return False
        recorded = {
            file: digest
            for file, digest in _installed(folder, runner[1]).items()
            if within(file, path)
        }
        return not recorded or any(
            digest != _as_in_record(folder.read(file)) for file, digest in recorded.items()
        )


def _installed(folder: SafeFolder, venv: str) -> dict[str, str]:
    """Return the runner's files, with the digests in their packages' RECORD."""
    files = {}
    for packages, name in evidence.packages_in(folder, venv):
        if name.startswith(("pytest-", "pluggy-")):
            record = folder.read(f"{packages}/{name}/RECORD").decode(errors="replace")
            for file, digest in re.findall(r"^([^,\n]+),sha256=([^,]+),", record, re.M):
                files[os.path.normpath(f"{packages}/{file}")] = digest
    return files


def _as_in_record(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
