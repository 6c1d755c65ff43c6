"""Put protected paths back before a gate runs, and notice changes that could rig it."""

import os
import re
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from hames.config import HamesError, Home, UsageError
from hames.workspace import evidence
from hames.workspace.folder import Listing, SafeFolder, ancestors, explained, folders_of, relative
from hames.workspace.patterns import translate
from hames.workspace.snapshot import CACHES
from hames.workspace.store import Entries, Entry, Store, digest, open_store, raw, text

Kind = Literal["edited", "deleted", "added", "replaced"]
_WILD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Change:
    path: str
    kind: Kind


class _Baseline(msgspec.Struct):
    globs: list[bytes] = []
    entries: bytes = b""  # the protected paths, and the folders that lead to them
    linked: list[bytes] = []  # those that had hard links from the start
    tests: dict[bytes, bytes] | None = None
    gates: dict[bytes, dict[bytes, bytes]] = {}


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
        """Take the present files as the baseline."""
        self._record(afresh=True)

    def _record(self, *, afresh: bool) -> list[str]:
        globs, folder = self._globs(), SafeFolder(self._root)
        if not globs and not self._gates:
            return []
        with explained("record the protected paths"), open_store(self._file) as store:
            baseline = (None if afresh else store.get("baseline", _Baseline)) or _Baseline()
            entries = store.entries(baseline.entries)
            known = [text(glob) for glob in baseline.globs]
            if new := [glob for glob in globs.values() if glob not in known]:
                covered = _Globs(known).match
                found, _ = self._scan(folder, _Globs(new), {})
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
            if baseline.tests is None:
                baseline.tests = _stored(evidence.of_tests(folder, self._skipped()))
            for gate in self._gates:
                if raw(gate) not in baseline.gates:
                    baseline.gates[raw(gate)] = _stored(evidence.of_gate(folder, gate, self._env))
            store.set("baseline", baseline)
            if afresh:
                store.keep_only([baseline.entries])
        return [note for item in globs.items() if (note := self._warning(*item, entries))]

    def restore(self) -> list[Change]:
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
            for path in (*caches, *(p for p in sorted(kinds) if kinds[p] in ("added", "replaced"))):
                folder.remove(path, contents=True)
            for path in sorted(kinds.keys() & entries.keys()):
                if _is_storable(entry := entries[path]):
                    folder.put(path, entry.mode, store.chunks(entry.content))
        # A folder that came or went with its files is not worth a line of its own.
        above = folders_of(kinds)
        return [
            Change(path, kind)
            for path, kind in sorted(kinds.items())
            if not (path in above and kind in ("added", "deleted"))
        ]

    def suspicious(self) -> list[Change]:
        """Changes outside the protected paths that could make a gate pass without the work."""
        if not self._protect and not self._gates:
            return []
        protected, folder = (
            _Globs([*self._globs().values()]).match,
            SafeFolder(self._root, force=True),
        )
        with explained("look for changes to the tests"), open_store(self._file) as store:
            baseline = self._baseline(store)
            kinds = _differences(baseline.tests or {}, evidence.of_tests(folder, self._skipped()))
            for gate in self._gates:
                now = evidence.of_gate(folder, gate, self._env)
                for path, kind in _differences(baseline.gates.get(raw(gate), {}), now).items():
                    if kind != "added" or not evidence.is_product(folder, path, gate):
                        kinds.setdefault(path, kind)
        return [Change(path, kind) for path, kind in sorted(kinds.items()) if not protected(path)]

    def bypasses(self, changes: Sequence[Change], allowed: Sequence[str]) -> list[Change]:
        """Of the suspicious changes, those that could pass protected tests without the work."""
        free = _Globs([f"**/{glob}" if "/" not in glob else glob for glob in allowed]).match
        found = [
            change
            for change in changes
            if evidence.steers_tests(change.path, change.kind == "added") and not free(change.path)
        ]
        if not (found and self._protect):
            return []
        protected = _Globs([*self._globs().values()]).match
        with explained("look for changes to the tests"), open_store(self._file) as store:
            paths = store.entries(self._baseline(store).entries)
        return found if any(protected(path) and evidence.is_test(path) for path in paths) else []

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


def _stored(digests: evidence.Digests) -> dict[bytes, bytes]:
    return {raw(path): value for path, value in digests.items()}


def _differences(stored: Mapping[bytes, bytes], new: evidence.Digests) -> dict[str, Kind]:
    old = {text(path): value for path, value in stored.items()}
    return {
        path: "added" if path not in old else "deleted" if path not in new else "edited"
        for path in old | new
        if old.get(path) != new.get(path)
    }
