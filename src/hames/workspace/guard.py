"""Put protected paths back before a gate runs, and notice changes that could rig it."""

import os
import re
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from hames.config import HamesError, Home, UsageError
from hames.workspace import evidence, steering
from hames.workspace.folder import Listing, SafeFolder, ancestors, explained, folders_of, relative
from hames.workspace.patterns import translate
from hames.workspace.snapshot import CACHES, ignored_paths
from hames.workspace.store import Entries, Entry, Store, digest, open_store, raw, text

Kind = Literal["edited", "deleted", "added", "replaced"]
_WILD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Change:
    path: str
    kind: Kind
    is_output: bool = field(default=False, compare=False)  # such as tests may write themselves


_Stored = dict[bytes, bytes]


class _Evidence(msgspec.Struct):
    tests: _Stored | None = None
    gates: dict[bytes, _Stored] = {}
    recipes: dict[bytes, _Stored] = {}  # by gate too


class _Baseline(_Evidence):
    globs: list[bytes] = []
    entries: bytes = b""  # the protected paths, and the folders that lead to them
    linked: list[bytes] = []  # those that had hard links from the start
    outputs: list[bytes] = []  # those that git ignored at the start, such as compiled tests


class _Globs:
    """A glob that matches a folder protects all beneath it."""

    def __init__(self, globs: Sequence[str]) -> None:
        either = "|".join(f"{re.escape(glob)}|{translate(glob)}" for glob in globs) or "(?!)"
        self.match = re.compile(f"(?:{either})(?:/.*)?", re.S).fullmatch
        # Each glob's folders before the first wildcard.
        self.stems = {_stem(glob) for glob in globs}
        self.ways = folders_of(f"{stem}/" for stem in self.stems)

    def may_match_beneath(self, folder: str) -> bool:
        return folder in self.ways or not self.stems.isdisjoint(("", *ancestors(folder)))


def _stem(glob: str) -> str:
    wild = _WILD.search(glob)
    return glob[: wild.start()].rpartition("/")[0] if wild else glob


class Guard:
    """`store` is a folder that only the host can write. Call it while no cell can change files."""

    def __init__(
        self,
        workspace: Path,
        store: Path,
        protect: Sequence[str],
        gates: Sequence[str],
        env: Mapping[str, str],
    ) -> None:
        self._given, self._root = workspace, workspace.resolve()
        self._store, self._protect, self._gates, self._env = store, protect, gates, env

    def arm(self) -> list[str]:
        """Record what has no baseline yet, and return warnings for the user."""
        return self._record(afresh=False)

    def rearm(self) -> None:
        """Take the user's changes since the last look into the baseline, but not the agent's."""
        self._record(afresh=True)

    def _record(self, *, afresh: bool) -> list[str]:
        globs, folder = self._globs(), SafeFolder(self._root)
        if not globs and not self._gates:
            return []
        with explained("record the protected paths"), open_store(self._file) as store:
            old = store.get("baseline", _Baseline) or _Baseline()
            baseline = _Baseline() if afresh else old
            entries = store.entries(baseline.entries)
            known = [text(glob) for glob in baseline.globs]
            if new := [glob for glob in globs.values() if glob not in known]:
                covered, added = _Globs(known).match, _Globs(new)
                found, _ = self._scan(folder, added, {})
                # Tests that are ignored as a whole, or named one by one, are no outputs.
                ignored = {path for path in ignored_paths(folder) if path not in added.ways}
                baseline.outputs += [raw(path) for path in ignored if added.match(path)]
                for path, status in found.items():
                    if path in entries or covered(path):
                        continue
                    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        entries[path] = Entry(status.st_mode, store.add(folder.chunks(path)))
                        if status.st_nlink > 1:
                            baseline.linked.append(raw(path))
                    else:
                        entries[path] = Entry(status.st_mode)
                baseline.globs.extend(map(raw, new))
                baseline.entries = store.add_entries(entries)
            self._add_evidence(folder, baseline, baseline)
            if afresh:
                seen = store.get("seen", _Evidence)
                store.set("seen", _Evidence(baseline.tests, baseline.gates, baseline.recipes))
                _keep_unsettled(old, seen, baseline)
                store.keep_only([baseline.entries])
            store.set("baseline", baseline)
        return [note for item in globs.items() if (note := self._warning(*item, entries))]

    def _add_evidence(self, folder: SafeFolder, known: _Evidence, baseline: _Baseline) -> None:
        if known.tests is None:
            known.tests = _stored(evidence.of_tests(folder, self._skipped()))
        for gate in self._gates:
            if raw(gate) not in known.gates:
                known.gates[raw(gate)] = _stored(evidence.of_gate(folder, gate, self._env))
            if raw(gate) not in known.recipes:
                earlier = map(text, baseline.recipes.get(raw(gate), {}))
                known.recipes[raw(gate)] = _stored(steering.of_recipes(folder, gate, earlier))

    def restore(self, *, pretend: bool = False) -> list[Change]:
        """Undo every change to the protected paths, and return what was undone."""
        if not self._protect:
            return []
        globs, folder = _Globs([*self._globs().values()]), SafeFolder(self._root, force=True)
        with explained("put the protected paths back"), open_store(self._file) as store:
            baseline = self._baseline(store)
            recorded = store.entries(baseline.entries)
            wanted = {path for path in recorded if globs.match(path) or path in globs.ways}
            entries = {path: recorded[path] for path in wanted | folders_of(wanted)}
            found, caches = self._scan(folder, globs, entries)
            linked = set(map(text, baseline.linked))
            kinds: dict[str, Kind] = {}
            for path in found.keys() - entries.keys():
                if globs.match(path) or stat.S_ISLNK(found[path].st_mode):
                    kinds[path] = "added"
            for path, entry in entries.items():
                if kind := _compare(folder, path, entry, found.get(path), path in linked):
                    own_mode = entry.is_folder and kind == "edited" and not globs.match(path)
                    if not own_mode:
                        kinds[path] = kind
            ignored = set(map(text, baseline.outputs))
            outputs = {path for path in kinds if not ignored.isdisjoint((path, *ancestors(path)))}
            if not pretend:
                unwanted = [path for path in sorted(kinds) if kinds[path] in ("added", "replaced")]
                for path in (*caches, *unwanted):
                    folder.remove(path, contents=True)
                for path in sorted(kinds.keys() & entries.keys()):
                    if _is_storable(entry := entries[path]):
                        folder.put(path, entry.mode, store.chunks(entry.content))
                        if path in outputs:  # or make would take the stale file for a new one
                            folder.backdate(path)
        # A folder that came or went with its files is not worth a line of its own.
        above = folders_of(kinds)
        return [
            Change(path, kind, kind == "added" or path in outputs)
            for path, kind in sorted(kinds.items())
            if not (path in above and kind in ("added", "deleted"))
        ]

    def suspicious(self) -> list[Change]:
        """Changes outside the protected paths that could make a gate pass without the work."""
        if not self._protect and not self._gates:
            return []
        folder, now = SafeFolder(self._root, force=True), _Evidence()
        with explained("look for changes to the tests"), open_store(self._file) as store:
            baseline = self._baseline(store)
            self._add_evidence(folder, now, baseline)
            store.set("seen", now)
        kinds = _differences(baseline.tests, now.tests)
        for gate in self._gates:
            key = raw(gate)
            changed = _differences(baseline.recipes.get(key), now.recipes[key])
            changed |= _differences(baseline.gates.get(key), now.gates[key])
            for path, kind in changed.items():
                if kind != "added" or not evidence.is_product(folder, path, gate):
                    kinds.setdefault(path, kind)
        return self._unprotected(kinds)

    def bypasses(self, allowed: Sequence[str]) -> list[Change]:
        """Of what `suspicious` last found, what could pass protected tests without the work."""
        if not (self._protect and self._gates):
            return []
        protected = _Globs([*self._globs().values()]).match
        with explained("look for changes to the tests"), open_store(self._file) as store:
            baseline = self._baseline(store)
            now = store.get("seen", _Evidence) or baseline
            paths = store.entries(baseline.entries)
            if not (tests := [p for p in paths if protected(p) and evidence.is_test(p)]):
                return []
            known = [text(path) for path in baseline.tests or ()]
            steers = steering.Steering(SafeFolder(self._root), tests, known, self._gates)
            found = {
                path: kind
                for path, kind in _differences(baseline.tests, now.tests).items()
                if steers.by_runner(path) or steers.by_settings(path, kind)
            }
            for key in map(raw, self._gates):
                programs = _differences(baseline.gates.get(key), now.gates.get(key))
                found |= {path: kind for path, kind in programs.items() if steers.by_runner(path)}
                recipes = _differences(baseline.recipes.get(key), now.recipes.get(key))
                # Where there was none, to write it is the task.
                found |= {path: kind for path, kind in recipes.items() if kind != "added"}
        free = _Globs([f"**/{glob}" if "/" not in glob else glob for glob in allowed]).match
        return [change for change in self._unprotected(found) if not free(change.path)]

    def _unprotected(self, kinds: Mapping[str, Kind]) -> list[Change]:
        protected = _Globs([*self._globs().values()]).match
        return [Change(path, kind) for path, kind in sorted(kinds.items()) if not protected(path)]

    @property
    def _file(self) -> Path:
        return self._store / "guard.db"

    def _baseline(self, store: Store) -> _Baseline:
        """Without one, every protected file would look new, and be deleted."""
        baseline: _Baseline | None = store.get("baseline", _Baseline)
        if baseline is None or not {*map(raw, self._globs().values())} <= {*baseline.globs}:
            raise HamesError(
                f"The record of the protected paths is missing from {self._store}, so no gate can "
                "be trusted. Check the protected files yourself, then resume."
            )
        return baseline

    def _skipped(self) -> set[str]:
        home = Home.find(self._env)
        return relative([home.config, home.data, self._store.resolve()], self._root)

    def _globs(self) -> dict[str, str]:
        """Each glob as the user wrote it, and as a pattern from the top of the workspace."""
        globs = {}
        for written in self._protect:
            full = os.path.normpath(os.path.join(self._root, os.path.expanduser(written.strip())))
            places = [Path(full, "_")]
            inside = relative(places, self._root) or relative(places, self._given.absolute())
            if not inside or not written.strip():
                raise UsageError(
                    f"--protect {written!r} is not in the workspace, {self._root}. Give a glob "
                    'inside it, such as "tests/**". The sandbox already guards what is outside.'
                )
            glob = inside.pop().rpartition("/")[0].removesuffix("/**") or "**"
            anywhere = "/" not in written.rstrip("/") and _WILD.search(glob) and glob != "**"
            globs[written] = f"**/{glob}" if anywhere else glob
        return globs

    def _scan(
        self, folder: SafeFolder, globs: _Globs, entries: Entries
    ) -> tuple[Listing, list[str]]:
        """The protected paths with the folders that lead to them; and the caches among them."""
        skipped = self._skipped()

        def enter(path: str) -> bool:
            name = path.rpartition("/")[2]
            if path in globs.ways:
                return path not in skipped
            if name == ".git" or name in CACHES or path in skipped:
                return False
            if path in entries or globs.match(path):
                return True
            return globs.may_match_beneath(path) and not evidence.is_installed(folder, path)

        seen = dict(folder.walk(enter))
        found, caches = {}, []
        for path, status in seen.items():
            parent, _, name = path.rpartition("/")
            if path in skipped or (name == ".git" and path not in globs.ways):
                continue
            detour = path in globs.ways and stat.S_ISLNK(status.st_mode)
            if name in CACHES or (name.endswith(".pyc") and entries and path not in entries):
                # Bytecode stands in for the source beside it, whether or not a glob names it.
                beside = name == "__pycache__" and any(
                    other.endswith(".py") and other.rpartition("/")[0] == parent
                    for other in entries
                )
                if beside or globs.match(path):
                    caches.append(path)
            elif globs.match(path) or path in entries or detour:
                found[path] = status
        return found | {path: seen[path] for path in folders_of(found)}, caches

    def _warning(self, written: str, glob: str, entries: Entries) -> str | None:
        matches = _Globs([glob]).match
        paths = [path for path in entries if matches(path)]
        if not paths:
            return (
                f"--protect {written!r} matches nothing in {self._root}. Whatever is created "
                "there will be removed before each gate."
            )
        protected = _Globs([*self._globs().values()]).match
        for path in paths:
            if stat.S_ISLNK(entries[path].mode):
                for target in relative([Path(os.path.realpath(self._root / path))], self._root):
                    if not protected(target):
                        return f"{path} is a link to {target}, which is not protected. Add it."
        return None


def _is_storable(entry: Entry) -> bool:
    return stat.S_IFMT(entry.mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


def _compare(
    folder: SafeFolder, path: str, entry: Entry, status: os.stat_result | None, was_linked: bool
) -> Kind | None:
    """Always by content: a write through a memory map can leave a file's times as they were."""
    if status is None:
        return "deleted" if _is_storable(entry) else None
    if stat.S_IFMT(status.st_mode) != stat.S_IFMT(entry.mode):
        return "replaced"
    if entry.is_folder or not _is_storable(entry):
        return "edited" if entry.is_folder and status.st_mode != entry.mode else None
    if status.st_nlink > 1 and not was_linked:
        return "replaced"
    grown = status.st_size > entry.most_bytes
    same = status.st_mode == entry.mode and not grown
    return None if same and digest(folder.chunks(path)) == entry.content else "edited"


def _stored(digests: evidence.Digests) -> _Stored:
    return {raw(path): value for path, value in digests.items()}


def _differences(old: _Stored | None, new: _Stored | None) -> dict[str, Kind]:
    old, new = old or {}, new or {}
    return {
        text(path): "added" if path not in old else "deleted" if path not in new else "edited"
        for path in old | new
        if old.get(path) != new.get(path)
    }


def _keep_unsettled(old: _Evidence, seen: _Evidence | None, new: _Evidence) -> None:
    """What is still as the agent left it keeps its old baseline, or a resume would excuse it."""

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
