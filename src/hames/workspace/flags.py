"""Notice changes outside the protected paths that could rig a gate."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from hames.config import HamesError
from hames.workspace import evidence, steering
from hames.workspace.folder import SafeFolder, explained
from hames.workspace.judging import Change
from hames.workspace.ownership import Kind
from hames.workspace.protected import Globs, ProtectedPaths
from hames.workspace.store import Store, open_store, raw, text

_Stored = dict[bytes, bytes]


class _Digests(msgspec.Struct):
    tests: _Stored | None = None
    gates: dict[bytes, _Stored] = {}
    recipes: dict[bytes, _Stored] = {}  # by gate too


class Flags:
    """Compares test files with a baseline in the host-only `folder`.

    It changes no workspace file.
    """

    def __init__(
        self, paths: ProtectedPaths, folder: Path, gates: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self._paths = paths
        self._workspace = SafeFolder(paths.root)
        self._file = folder / "guard.db"
        self._gates = gates
        self._env = env

    def arm(self, *, afresh: bool = False) -> None:
        """Record a baseline for whatever has none yet.

        With `afresh`, changes since the last look are the user's, and join the baseline.
        """
        with explained("record the tests"), open_store(self._file) as store:
            old = store.get("baseline", _Digests) or _Digests()
            baseline = _Digests() if afresh else old
            self._fill(baseline, baseline)
            if afresh:
                seen = store.get("seen", _Digests)
                store.set("seen", baseline)
                _keep_agent_baselines(old, seen, baseline)
            store.set("baseline", baseline)

    def suspicious(self) -> list[Change]:
        """List the changes outside the protected paths that could make a gate pass without the
        work.
        """
        now = _Digests()
        with explained("look for changes to the tests"), open_store(self._file) as store:
            baseline = self._baseline(store)
            self._fill(now, baseline)
            store.set("seen", now)
        kinds = _differences(baseline.tests, now.tests)
        for gate in self._gates:
            key = raw(gate)
            changed = _differences(baseline.recipes.get(key), now.recipes[key])
            changed |= _differences(baseline.gates.get(key), now.gates[key])
            for path, kind in changed.items():
                if kind != "added" or not evidence.is_product(self._workspace, path, gate):
                    kinds.setdefault(path, kind)
        return self._unprotected(kinds)

    def bypasses(self, protected: Sequence[str], allowed: Sequence[str]) -> list[Change]:
        """List the changes last found by `suspicious` that could pass protected tests without
        the work.
        """
        if not (self._gates and (tests := list(filter(evidence.is_test, protected)))):
            return []
        with explained("look for changes to the tests"), open_store(self._file) as store:
            baseline = self._baseline(store)
            now = store.get("seen", _Digests) or baseline
            known = [text(path) for path in baseline.tests or ()]
            steers = steering.Steering(self._workspace, tests, known, self._gates)
            found = {
                path: kind
                for path, kind in _differences(baseline.tests, now.tests).items()
                if steers.by_runner(path) or steers.by_settings(path, kind)
            }
            for key in map(raw, self._gates):
                programs = _differences(baseline.gates.get(key), now.gates.get(key))
                found |= {path: kind for path, kind in programs.items() if steers.by_runner(path)}
                recipes = _differences(baseline.recipes.get(key), now.recipes.get(key))
                # Writing a recipe that did not exist is part of the task.
                found |= {path: kind for path, kind in recipes.items() if kind != "added"}
        free = Globs([f"**/{glob}" if "/" not in glob else glob for glob in allowed]).match
        return [change for change in self._unprotected(found) if not free(change.path)]

    def _fill(self, digests: _Digests, baseline: _Digests) -> None:
        folder = self._workspace
        if digests.tests is None:
            digests.tests = _stored(evidence.of_tests(folder, self._paths.own_folders))
        for gate in self._gates:
            if raw(gate) not in digests.gates:
                digests.gates[raw(gate)] = _stored(evidence.of_gate(folder, gate, self._env))
            if raw(gate) not in digests.recipes:
                earlier = map(text, baseline.recipes.get(raw(gate), {}))
                digests.recipes[raw(gate)] = _stored(steering.of_recipes(folder, gate, earlier))

    def _unprotected(self, kinds: Mapping[str, Kind]) -> list[Change]:
        protected = self._paths.globs.match
        return [Change(path, kind) for path, kind in sorted(kinds.items()) if not protected(path)]

    def _baseline(self, store: Store) -> _Digests:
        baseline: _Digests | None = store.get("baseline", _Digests)
        if baseline is None:
            raise HamesError(
                f"The record of the tests is missing from {self._file.parent}, so no gate can be "
                "trusted. Check the tests and their settings yourself, then resume."
            )
        return baseline


def _stored(digests: evidence.Digests) -> _Stored:
    return {raw(path): value for path, value in digests.items()}


def _differences(old: _Stored | None, new: _Stored | None) -> dict[str, Kind]:
    old, new = old or {}, new or {}
    return {
        text(path): "added" if path not in old else "deleted" if path not in new else "edited"
        for path in old | new
        if old.get(path) != new.get(path)
    }


def _keep_agent_baselines(old: _Digests, seen: _Digests | None, new: _Digests) -> None:
    """Keep the old baseline of files still as the agent left them, or a resume would excuse
    them.
    """

    def merged(first: _Stored, left: _Stored, now: _Stored) -> _Stored:
        sources = {path: first if left.get(path) == now.get(path) else now for path in first | now}
        return {path: source[path] for path, source in sources.items() if path in source}

    if seen:
        new.tests = merged(old.tests or {}, seen.tests or {}, new.tests or {})
        for first, left, now in (
            (old.gates, seen.gates, new.gates),
            (old.recipes, seen.recipes, new.recipes),
        ):
            for gate in first.keys() & left.keys() & now.keys():
                now[gate] = merged(first[gate], left[gate], now[gate])
