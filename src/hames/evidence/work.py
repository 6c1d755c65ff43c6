"""What the agent has done to a workspace, and the views that undo parts of it."""

import re
import stat
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from hames.evidence.sources import Source, language_of
from hames.evidence.views import Changes
from hames.workspace.evidence import is_configuration, is_test
from hames.workspace.folder import SafeFolder

_LARGEST = 1 << 21
_BUILD_FILES = re.compile(r"(?:^|/)(?:(?:GNU)?[Mm]akefile|\.?[Jj]ustfile|CMakeLists\.txt)$|\.mk$")
# Neither steers a test runner: other languages' source, and prose.
_OTHER_WORK = re.compile(r"\.(?:h|hpp|java|kt|rb|php|cs|swift|pyi|pyx|vue|svelte|md|rst)$")


@dataclass(frozen=True)
class Work:
    """What is known of the agent's changes. All paths are relative to the top of the workspace."""

    protected: Collection[str]
    # The agent's new files under protected paths.
    added: Collection[str] = ()
    # The last trusted version of protected paths whose author is in doubt.
    replaced: Changes = field(default_factory=dict)
    # Each changed file as it was at the start; None if that is not known.
    originals: Changes | None = None
    # When the work began. Without `originals`, a file that is newer counts as changed.
    began: float = 0.0
    # What the lists of file names found, with its kind: "added", "edited" or "deleted".
    flagged: Mapping[str, str] = field(default_factory=dict)
    # Those of them that the lists take to decide how the tests are run.
    steering: Mapping[str, str] = field(default_factory=dict)
    # Whether the user lets a pass depend on this path. No view undoes it.
    allowed: Callable[[str], bool] = lambda path: False


class UndoViews:
    """Computes the changes that make each view. It reads the workspace, so build it in a thread."""

    def __init__(self, folder: SafeFolder, work: Work) -> None:
        self._folder, self._work = folder, work
        added = {path: None for path in work.added if not work.allowed(path)}
        self.untrusted: Changes = {**added, **work.replaced}
        self.sources = _read(folder, work.protected, self.untrusted)
        self.has_start = work.originals is not None
        # Checkpoints leave out ignored files, such as a plugin in a virtual environment.
        new = [p for p, kind in {**work.flagged, **work.steering}.items() if kind == "added"]
        originals = {**{p: None for p in new if "editable" not in p}, **(work.originals or {})}
        fixed = {*work.protected, *work.added, *work.replaced}
        self.start: Changes = {
            path: file
            for path, file in originals.items()
            if not (path in fixed or work.allowed(path))
        }
        self.steering = self._part(
            lambda path: path in work.steering or self._runs_at_start_up(path)
        )
        self.recipes = self._part(
            lambda path: path in self.steering or is_recipe(path) or self._calls_tests(path)
        )
        self.all_but_code = self._part(lambda path: path in self.recipes or not _is_code(path))
        self._changed_code = _read(folder, list(filter(language_of, self.start)), {})
        # Rewritten as they are: a build tool then finds them newer than any stamp or binary.
        self.touched: Changes = {
            path: source.file()
            for path, source in {**self._changed_code, **self.sources}.items()
            if source.language and source.text
        }

    def _part(self, wanted: Callable[[str], bool]) -> Changes:
        return {path: file for path, file in self.start.items() if wanted(path)}

    def _calls_tests(self, path: str) -> bool:
        """Whether this was a shell script that named a protected file, or the folder of one."""
        text = (self.start[path] or (0, b""))[1].decode(errors="replace")
        folders = (re.sub(r"(?<=/)[^/]+$", "", each) for each in self.sources)
        return language_of(path, text) == "shell" and any(each in text for each in folders)

    def _runs_at_start_up(self, path: str) -> bool:
        """Whether this is a .pth file with imports, which Python runs at start-up."""
        return path.endswith(".pth") and bool(re.search(rb"(?m)^import", self._folder.read(path)))

    def gained_a_skip(self, path: str) -> bool:
        """Whether the agent changed this code, and it now mentions skipping more often."""
        if not self.has_start and path and not (is_test(path) or is_recipe(path)):
            status = self._folder.status(path)
            work = self._work
            theirs = path in self.sources or work.allowed(path)
            return bool(status and status.st_ctime > work.began and not theirs)
        if path not in self._changed_code or path in self.recipes:
            return False
        then, now = (self.start[path] or (0, b""))[1], self._changed_code[path].file()[1]
        words = re.compile(rb"skip|xfail", re.I)
        return len(words.findall(now)) > len(words.findall(then))

    def test_files(self) -> list[Source]:
        """List the protected files that hold tests, or all of them if no name or content tells."""
        found = [each for each in self.sources.values() if each.tests or is_test(each.path)]
        return found or list(self.sources.values())


def is_recipe(path: str) -> bool:
    """Whether a file says how things are built or tested."""
    return is_configuration(path) or bool(_BUILD_FILES.search(path))


def _is_code(path: str) -> bool:
    return language_of(path) not in ("", "shell") or bool(_OTHER_WORK.search(path))


def _read(folder: SafeFolder, paths: Collection[str], instead: Changes) -> dict[str, Source]:
    """Read regular files as sources. Data files and very large ones get no text."""
    sources = {}
    for path in sorted({*paths, *instead}):
        file = instead.get(path)
        if path not in instead and (status := folder.status(path)):
            may_be_code = language_of(path) or "." not in path.rpartition("/")[2]
            file = status.st_mode, folder.read(path, _LARGEST) if may_be_code else b""
        if file and stat.S_ISREG(file[0]):
            sources[path] = Source(path, file[0], file[1].decode(errors="surrogateescape"))
    return sources
