"""Tell which of the project's paths a request or a cell is about, from its text.

The files that a cell opens would be a worse sign: one search of the project opens them all.
"""

import contextlib
import os
from itertools import islice
from pathlib import Path

from hames.base.parsing import regex
from hames.config import project_root
from hames.features.instructions.files import FOREIGN

_LONGEST_TEXT = 50_000
_MOST_PATHS = 200
_MOST_BASES = 5
_WORD = regex(r"[\w.@+~/-]+")
_QUOTED = regex(r"""(?<=["'])[^"'\n]{1,200}(?=["'])""")
_DIFFERS = regex(r"\A--- (.+)")


def in_request(text: str, cwd: Path) -> list[Path]:
    """In prose a bare word is rarely a folder, so it takes a slash or a dot."""
    words = (word.lstrip("@").rstrip(".") for word in _WORD.findall(text[:_LONGEST_TEXT]))
    named = _named([word for word in words if "/" in word or "." in word], cwd)
    return _in_project(named, cwd, project_root(cwd))


def in_cell(code: str, diffs: list[str], cwd: Path) -> list[Path]:
    code = code[:_LONGEST_TEXT]
    edited = [name for diff in diffs for name in _DIFFERS.findall(diff)]
    words = [*edited, *_WORD.findall(code), *_QUOTED.findall(code)]
    if not (named := _named(words, cwd)):
        return []
    root = project_root(cwd)
    found = _in_project(named, cwd, root)
    # As in `cd web && cat src/app.py`, or `Path("web") / "src"`.
    for base in list(islice(filter(os.path.isdir, found), _MOST_BASES)):
        named = _named([word for word in words if word[0] not in "./"], base)
        found += _in_project(named, base, root)
    return list(dict.fromkeys(found))


def _named(words: list[str], base: Path) -> list[str]:
    """The words that are paths from `base`. Only the first name of each must exist."""
    starts = {"", ".", ".."}
    with contextlib.suppress(OSError):
        starts.update(os.listdir(base))
    return [word for word in dict.fromkeys(words) if word.partition("/")[0] in starts]


def _in_project(named: list[str], base: Path, root: Path) -> list[Path]:
    paths = (Path(os.path.normpath(base / word)) for word in named if "\0" not in word)
    inside = (path for path in paths if path != base and root in path.parents)
    own = (path for path in inside if FOREIGN.isdisjoint(path.relative_to(root).parts))
    return list(islice(own, _MOST_PATHS))
