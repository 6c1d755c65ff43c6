"""Globs as git reads them, and .gitignore files.

The agent can write these, so the expressions use atomic groups: none backtracks without bound.
"""

import re
from functools import lru_cache
from itertools import groupby

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|\*+|.", re.S)
_MEMBER = re.compile(r"\[:([a-z]+):\]|(\\.|.)(?:-(\\.|.))?", re.S)
_CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "upper": "A-Z"}
_CLASSES |= {"lower": "a-z", "space": r"\s", "blank": r" \t", "xdigit": "0-9a-fA-F"}
_NEVER = "(?!)"
_ANY_FOLDERS = "(?:[^/]+/)*?"


def translate(glob: str) -> str:
    """An expression for whole relative paths. `*` stays within a name; `**` spans folders."""
    names = glob.split("/")
    if names[-1] == "**":
        names.append("*")
    runs = [""]  # what stands between the `**`
    for name in names:
        if name == "**":
            runs.append("")
        else:
            runs[-1] += _name(name) + "/"
    first, *rest = runs
    if not rest:
        return first[:-1]
    middle = "".join(f"(?>{_ANY_FOLDERS}{run})" for run in rest[:-1])
    return first + middle + _ANY_FOLDERS + rest[-1][:-1]


def _name(glob: str) -> str:
    runs = [""]  # what stands between the stars
    for token in _TOKEN.findall(glob):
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


class Ignore:
    """One ignore file."""

    def __init__(self, text: str) -> None:
        rules = [rule for line in text.split("\n") if (rule := _rule(line))]
        # Last rule first; neighbours of one sign share an expression. Most rules concern only
        # the name, and need not be tried against the whole path.
        self._groups = []
        for ignores, group in groupby(reversed(rules), key=lambda rule: rule[0]):
            members = list(group)
            matchers = [
                re.compile(
                    "|".join(
                        expression
                        for _, folders_only, rooted, expression in members
                        if rooted == whole and (is_folder or not folders_only)
                    )
                    or _NEVER
                ).fullmatch
                for is_folder in (False, True)
                for whole in (False, True)
            ]
            self._groups.append((ignores, (matchers[:2], matchers[2:])))

    def verdict(self, path: str, name: str, is_folder: bool) -> bool | None:
        """True if ignored, False if taken back with `!`, None if no rule matches."""
        for ignores, matchers in self._groups:
            by_name, by_path = matchers[is_folder]
            if by_name(name) or by_path(path):
                return bool(ignores)
        return None


@lru_cache(maxsize=256)
def ignore_file(content: bytes) -> Ignore:
    return Ignore(content.decode("utf-8-sig", "surrogateescape"))


def _rule(line: str) -> tuple[bool, bool, bool, str] | None:
    line = line.removesuffix("\r")
    bare = line.rstrip(" ")
    line = line[: len(bare) + 1] if bare.endswith("\\") else bare
    glob = line.removeprefix("!").removesuffix("/")
    if not glob or line.startswith("#"):
        return None
    return line[0] != "!", line.endswith("/"), "/" in glob, translate(glob.removeprefix("/"))
