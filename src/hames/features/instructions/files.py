"""Find instruction files, by the names and the order that Codex and Claude Code give them."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hames.base.parsing import regex
from hames.base.paths import lineage, within
from hames.config import HamesError, read_small
from hames.features.instructions.markdown import imports_in, without_comments
from hames.harness.entries import Scope
from hames.harness.places import Places
from hames.harness.skill_file import front_matter, items_of
from hames.wire.encodings import decode
from hames.workspace.patterns import CACHES, DEPENDENCIES, translate

# Other people's code, whose instructions are not the project's.
FOREIGN = CACHES | DEPENDENCIES | {".git", "site-packages"}
_MOST_HOPS = 4
_MOST_FILES = 200
_MOST_TEXT = 2_000_000
_MOST_GLOBS = 100
_LONGEST_GLOB = 200
_MOST_FOLDERS = 5000
_BRACES = regex(r"\{([^{}]*)\}")


class Rules(NamedTuple):
    path: Path
    text: str
    folder: Path  # they hold for work in it
    globs: tuple[str, ...] = ()  # if any, only for these files, from `folder`
    importer: Path | None = None

    def covers(self, path: Path) -> bool:
        if not path.is_relative_to(self.folder):
            return False
        name = str(path.relative_to(self.folder))
        return not self.globs or bool(_pattern(self.globs).fullmatch(name))


@lru_cache(maxsize=_MOST_FILES)
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    """Match the paths that the globs name, and all beneath them."""
    expanded = islice((each for glob in globs for each in _expand(glob)), _MOST_GLOBS)
    return re.compile(f"(?:{'|'.join(map(_as_pattern, expanded))})(?:/.*)?")


def _as_pattern(glob: str) -> str:
    """As in a .gitignore, a glob without a slash matches at any depth."""
    glob = glob.rstrip("/")
    return translate(glob.removeprefix("./").lstrip("/") if "/" in glob else f"**/{glob}")


def _expand(glob: str) -> Iterator[str]:
    if found := _BRACES.search(glob):
        for choice in found[1].split(","):
            yield from _expand(glob[: found.start()] + choice.strip() + glob[found.end() :])
    else:
        yield glob


class Search:
    """Reads each file once, however many folders, links and imports lead to it."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self._seen: set[tuple[str, tuple[str, ...]]] = set()
        self._characters = 0

    def at_start(self) -> list[Rules]:
        """The user's files, then the project's from its root down to the working folder."""
        places = self.places
        parents = reversed(lineage(places.project)[1:])
        above = (Path(each) for each in parents if within(each, places.user))
        found: list[Rules] = []
        for folder in places.of_other_agents(places.codex, places.claude):
            names = _Names(folder)
            files = self._of_codex(names) if folder == places.codex else names.get("claude.md")
            found += self._read_all(files, "user", places.root)
        for folder in places.of_other_agents(places.claude / "rules"):
            found += self._read_rules(folder, "user", places.root)
        for folder in places.of_other_agents(*above):
            files = _Names(folder).get("claude.md", "claude.local.md")
            found += self._read_all(files, "user", places.root)
        names = _Names(places.home.config)
        files = [*self._of_codex(names), *names.get("claude.md")]
        found += self._read_all(files, "user", places.root)
        for folder in reversed(places.up_to_root):
            found += self.in_folder(folder)
        return found

    def in_folder(self, folder: Path) -> list[Rules]:
        names = _Names(folder)
        files = self._of_codex(names) or names.get(*self._fallbacks)[:1]
        found = self._read_all([*files, *names.get("claude.md")], "project", folder)
        for inner in names.get(".claude"):
            if inner != self.places.claude:  # then the project is the home folder
                files = _Names(inner).get("agents.md", "claude.md")
                found += self._read_all(files, "project", folder)
                found += self._read_rules(inner / "rules", "project", folder)
        return found + self._read_all(names.get("claude.local.md"), "project", folder)

    def whole_project(self) -> list[Rules]:
        """All that a session could be shown, as far as a bounded walk finds it."""
        found = self.at_start()
        above = self.places.up_to_root
        for parent, folders, _ in islice(os.walk(self.places.root), _MOST_FOLDERS):
            folders[:] = sorted(name for name in folders if name[0] != "." and name not in FOREIGN)
            found += [] if Path(parent) in above else self.in_folder(Path(parent))
        return found

    def _of_codex(self, names: "_Names") -> list[Path]:
        """AGENTS.md, or the override that takes its place."""
        plain = names.get("agents.md")
        for override in names.get("agents.override.md"):
            with contextlib.suppress(OSError):
                if override.stat().st_size:
                    for path in plain:
                        self.places.note_hidden(path, override)
                    return [override]
        return plain

    @cached_property
    def _fallbacks(self) -> list[str]:
        """The names that the user has told Codex to try where there is no AGENTS.md."""
        for path in self.places.of_other_agents(self.places.codex / "config.toml"):
            with contextlib.suppress(HamesError, ValueError, TypeError):
                table = _toml(read_small(path))
                return [str(n).lower() for n in table.get("project_doc_fallback_filenames", ())]
        return []

    def _read_all(self, paths: Sequence[Path], scope: Scope, folder: Path) -> list[Rules]:
        return [each for path in paths for each in self._read(Rules(path, "", folder), scope)]

    def _read_rules(self, top: Path, scope: Scope, folder: Path) -> list[Rules]:
        paths = self.places.markdown_files(top, scope)
        return [r for p in paths for r in self._read(Rules(p, "", folder), scope, has_fields=True)]

    def _read(
        self, rules: Rules, scope: Scope, hops: int = 0, *, has_fields: bool = False
    ) -> Iterator[Rules]:
        places, path = self.places, rules.path
        if (key := (os.path.realpath(path), rules.globs)) in self._seen or os.path.isdir(path):
            return
        text = ""
        with places.skipping(f"{path}, which {rules.importer} imports" if hops else str(path)):
            if hops > _MOST_HOPS:
                raise ValueError(f"imports are followed {_MOST_HOPS} deep")
            if len(self._seen) >= _MOST_FILES or self._characters > _MOST_TEXT:
                raise ValueError(f"at most {_MOST_FILES} instruction files, or 2 MB, are read")
            text = places.read(path, scope, cut=True)
            self._characters += len(text)
            self._seen.add(key)
            if has_fields:
                fields, text = front_matter(text)
                globs = items_of(fields.get("paths", ""))[:_MOST_GLOBS]
                rules = rules._replace(globs=tuple(glob[:_LONGEST_GLOB] for glob in globs))
        if has_fields or path.name.lower().startswith("claude"):
            text = without_comments(text)
        if not (text := text.strip()):
            return
        yield rules._replace(text=text)
        # A user's file that lies where cells work is no more the user's than the project's are.
        real = Path(key[0])
        if any(map(real.is_relative_to, places.policy.writable)) and places.policy.can_read(real):
            scope = "project"
        for name in islice(imports_in(text), _MOST_FILES):
            if target := self._imported(name, path, real):
                yield from self._read(rules._replace(path=target, importer=path), scope, hops + 1)

    def _imported(self, name: str, path: Path, real: Path) -> Path | None:
        """The file that `@name` means. Most such words name a person or a package instead."""
        name = re.sub(r"^~(?=/)", lambda _: str(self.places.user), name)
        bare = name.partition("#")[0].rstrip(".,;:!?)]*\"'")
        for folder in (path.parent, real.parent):
            for each in (name, bare):
                if os.path.isfile(target := os.path.normpath(folder / each)):
                    return Path(target)
        if bare.lower().endswith(".md"):
            self.places.remarks.append(f"{path} imports {bare}, which does not exist.")
        return None


class _Names:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: list[str] = []
        with contextlib.suppress(OSError):
            self._names = os.listdir(folder)

    def get(self, *wanted: str) -> list[Path]:
        found = sorted(name for name in self._names if name.lower() in wanted)
        found.sort(key=lambda name: wanted.index(name.lower()))
        return [self._folder / name for name in found]


def _toml(content: bytes) -> dict[str, Any]:
    if not content:
        return {}
    import tomllib

    return tomllib.loads(decode(content))
