"""Globs as git reads them, and .gitignore files.

The agent can write these, so the expressions use atomic groups: none backtracks without bound.
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|\*+|.", re.S)
_MEMBER = re.compile(r"\[:([a-z]+):\]|(\\.|.)(?:-(\\.|.))?", re.S)
_CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "upper": "A-Z"}
_CLASSES |= {"lower": "a-z", "space": r"\s", "blank": r" \t", "xdigit": "0-9a-fA-F"}
_PLAIN = re.compile(r"[^*?\[\\]+")
_NEVER = "(?!)"
_ANY_FOLDERS = "(?:[^/]+/)*?"


def translate(glob: str) -> str:
    """An expression for whole relative paths. `*` stays within a name; `**` spans folders."""
    names: list[list[str]] = [[]]
    for token in _TOKEN.findall(glob):
        if token in ("/", "\\/"):
            names.append([])
        else:
            names[-1].append("**" if token.startswith("**") else token)
    if names[-1] == ["**"]:
        names.append(["*"])
    runs = [""]  # what stands between the `**`
    for name in names:
        if name == ["**"]:
            runs.append("")
        else:
            runs[-1] += _name(name) + "/"
    first, *rest = runs
    if not rest:
        return first[:-1]
    middle = "".join(f"(?>{_ANY_FOLDERS}{run})" for run in rest[:-1])
    return first + middle + _ANY_FOLDERS + rest[-1][:-1]


def _name(tokens: list[str]) -> str:
    runs = [""]  # what stands between the stars
    for token in tokens:
        if token[0] == "*":
            runs.append("")
        elif token == "?":
            runs[-1] += "[^/]"
        elif token[0] == "[":
            runs[-1] += _one_of(token[1:-1])
        else:
            runs[-1] += _NEVER if token == "\\" else re.escape(token[-1])
    first, *rest = runs
    middle = "".join(f"(?>[^/]*?{run})" for run in rest[:-1])
    return first + middle + "".join(f"[^/]*{run}" for run in rest[-1:])


def _one_of(body: str) -> str:
    negated = body[:1] in ("!", "^")
    members = ""
    for name, low, high in _MEMBER.findall(body[negated:]):
        members += _CLASSES.get(name, "") if name else re.escape(low[-1])
        if high and high[-1] > low[-1]:
            members += "-" + re.escape(high[-1])
    return f"(?!/)[{'^' * negated}{members}]" if members else _NEVER


class _Rule(NamedTuple):
    ignores: bool
    folders_only: bool
    rooted: bool  # matches the path from the ignore file's folder, not just the name
    glob: str


class _AnyOf:
    """Most rules are a plain name or `*.suffix`; those skip the expressions, for speed."""

    def __init__(self, rules: list[_Rule]) -> None:
        loose = {rule.glob for rule in rules if not rule.rooted}
        self.names = {glob for glob in loose if _PLAIN.fullmatch(glob)}
        starred = {glob for glob in loose if glob[0] == "*" and _PLAIN.fullmatch(glob[1:])}
        self.endings = tuple(glob[1:] for glob in starred)
        self.by_name = _matcher(loose - self.names - starred)
        self.by_path = _matcher({rule.glob for rule in rules if rule.rooted})


def _matcher(globs: set[str]) -> Callable[[str], object] | None:
    return re.compile("|".join(map(translate, globs))).fullmatch if globs else None


class Ignore:
    """One ignore file."""

    def __init__(self, text: str) -> None:
        rules = [rule for line in text.split("\n") if (rule := _rule(line))]
        # The last rule that matches decides; neighbours of one sign are tried together.
        self._for_files, self._for_folders = (
            [(sign, _AnyOf([*group])) for sign, group in groupby(kept, lambda rule: rule.ignores)]
            for kept in ([rule for rule in rules[::-1] if not rule.folders_only], rules[::-1])
        )

    def may_match(self, files: Collection[str]) -> Collection[str]:
        """Of one folder's files, those that need a verdict. Most have none, and this is quicker."""
        found: list[str] = []
        for _, group in self._for_files:
            if group.by_path:
                return files
            found += [name for name in files if name in group.names or name.endswith(group.endings)]
            if group.by_name:
                found += filter(group.by_name, files)
        return found

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        """True if ignored, False if taken back with `!`, None if no rule matches."""
        for ignores, group in self._for_folders if is_folder else self._for_files:
            if (
                name in group.names
                or name.endswith(group.endings)
                or (group.by_name and group.by_name(name))
                or (group.by_path and group.by_path(path))
            ):
                return bool(ignores)
        return None


@lru_cache(maxsize=256)
def ignore_file(content: bytes) -> Ignore:
    return Ignore(content.decode("utf-8-sig", "surrogateescape"))


def _rule(line: str) -> _Rule | None:
    line = line.removesuffix("\r")
    bare = line.rstrip(" ")
    line = line[: len(bare) + 1] if bare.endswith("\\") else bare
    glob = line.removeprefix("!").removesuffix("/")
    if not glob or line.startswith("#"):
        return None
    return _Rule(line[0] != "!", line.endswith("/"), "/" in glob, glob.removeprefix("/"))
