"""Summarise a cell in one line, from its code alone."""

import re

from hames.base.parsing import regex
from hames.wire.text import one_line

_BASH = regex(r"""(?:\w+ = |print\(\(?)?await bash\(\s*[rf]?("{3}|'{3}|"|')(.+?)(\1|$)""", re.S)
_SETUP = regex(r"\s*|(from [\w.]+ )?import [\w.]+( as \w+)?(, ?[\w.]+( as \w+)?)*\s*")


def real_lines(code: str) -> list[str]:
    """The cell's lines, without imports and blank ones."""
    return [line for line in code.split("\n") if not _SETUP.fullmatch(line)]


def gist_of(code: str) -> str:
    """The cell's shell command, or else its first real line."""
    code = "\n".join(real_lines(code[:4000])).strip() or code
    if code.startswith("%%bash"):
        return one_line("$ " + code[6:].strip().replace("\n", "; "), 300)
    if command := _BASH.match(code):
        return one_line(f"$ {command[2]}", 300)
    return one_line(code.partition("\n")[0], 300)
