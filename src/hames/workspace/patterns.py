"""Globs as git reads them, and .gitignore files.

The agent can write these, so the expressions use atomic groups: none backtracks without bound.
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from hames.base.parsing import regex

CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"))
DEPENDENCIES = frozenset(("node_modules", ".venv", ".tox", ".nox"))
_TOKEN = regex(r"\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|\*+|.", re.S)
_MEMBER = regex(r"\[:([a-z]+):\]|(\\.|.)(?:-(\\.|.))?", re.S)
_CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "upper": "A-Z"}
_CLASSES |= {"lower": "a-z", "space": r" \t\n\r", "blank": r" \t", "xdigit": "0-9a-fA-F"}
_CLASSES |= {"punct": r"!-/:-@\[-`{-~", "cntrl": r"\x00-\x1f\x7f", "graph": "!-~", "print": " -~"}
_PLAIN = regex(r"[^*?\[\\]+")
_NEVER = "(?!)"
_ANY_FOLDERS = "(?:[^/]+/)*?"


def translate(glob: str) -> str:
    """Translate a glob to a regex for relative paths.

    `*` stays within a name; `**` spans folders.
    """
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
    """Matches any of several rules. Plain names and `*.suffix` skip the regex, for speed."""

    def __init__(self, rules: list[_Rule], any_case: bool) -> None:
        loose = {rule.glob for rule in rules if not rule.rooted}
        plain = {glob for glob in loose if _PLAIN.fullmatch(glob)}
        starred = {glob for glob in loose if glob[0] == "*" and _PLAIN.fullmatch(glob[1:])}
        self.names = {_lower(glob) for glob in plain} if any_case else plain
        self.endings = tuple(_lower(glob[1:]) if any_case else glob[1:] for glob in starred)
        self.by_name = _matcher(loose - plain - starred, any_case)
        self.by_path = _matcher({rule.glob for rule in rules if rule.rooted}, any_case)


def _matcher(globs: set[str], any_case: bool) -> Callable[[str], object] | None:
    flags = re.ASCII | re.IGNORECASE if any_case else 0
    return re.compile("|".join(map(translate, globs)), flags).fullmatch if globs else None


def _lower(bytewise: str) -> str:
    return bytewise.encode("latin-1").lower().decode("latin-1")


def as_git_compares(name: str, any_case: bool) -> str:
    """Return `name` with one character for each byte. With `any_case`, ASCII is lower-cased."""
    if name.isascii():
        return name.lower() if any_case else name
    bytewise = name.encode("utf-8", "surrogateescape").decode("latin-1")
    return _lower(bytewise) if any_case else bytewise


class Ignore:
    """One ignore file. Paths and names are given as `as_git_compares` returns them."""

    def __init__(self, text: str, any_case: bool) -> None:
        rules = [rule for line in text.split("\n") if (rule := _rule(line))]
        # The last rule that matches decides; neighbours of one sign are tried together.
        self._for_files, self._for_folders = (
            [
                (sign, _AnyOf([*group], any_case))
                for sign, group in groupby(kept, lambda rule: rule.ignores)
            ]
            for kept in ([rule for rule in rules[::-1] if not rule.folders_only], rules[::-1])
        )

    def may_match(self, files: Collection[str]) -> Collection[str]:
        """Return the names in one folder that some rule might match. This is a quick prefilter."""
        found: list[str] = []
        for _, group in self._for_files:
            if group.by_path:
                return files
            found += [name for name in files if name in group.names or name.endswith(group.endings)]
            if group.by_name:
                found += filter(group.by_name, files)
        return found

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        """Return True if ignored, False if re-included with `!`, and None if no rule matches."""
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
def ignore_file(content: bytes, any_case: bool = False) -> Ignore:
    return Ignore(content.removeprefix(b"\xef\xbb\xbf").decode("latin-1"), any_case)


def _rule(line: str) -> _Rule | None:
    line = line.removesuffix("\r")
    bare = line.rstrip(" ")
    escaped = (len(bare) - len(bare.rstrip("\\"))) % 2  # the first of the trailing spaces
    line = line[: len(bare) + escaped]
    glob = line.removeprefix("!").removesuffix("/")
    if not glob or line.startswith("#"):
        return None
    return _Rule(line[0] != "!", line.endswith("/"), "/" in glob, glob.removeprefix("/"))
