"""The imports and comments in an instruction file. A cell can write one, so no match backtracks."""

import re
from collections.abc import Iterator

from hames.base.parsing import regex

_PARTS = regex(
    r"^[ \t]*+(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ \t]*+(?P=fence)|\Z)"
    r"|(?P<ticks>`++)[^`\n]*+(?:(?P=ticks))?"
    r"|(?P<comment>^[ \t]*+<!--.*?(?:-->[ \t]*+\n?|(?P<unclosed>\Z)))"
    r"|(?<![^\s(\[*])@(?P<name>(?:\\ |[^\s\0`]){1,500}+)",
    re.M | re.S,
)


def imports_in(text: str) -> Iterator[str]:
    """Yield each `@path` that is outside code and comments."""
    for found in _PARTS.finditer(text) if "@" in text else ():
        if name := found["name"]:
            yield name.replace("\\ ", " ")


def without_comments(text: str) -> str:
    """Drop the HTML comments that start a line, which are notes for people."""

    def kept(found: re.Match[str]) -> str:
        return "" if found["comment"] and found["unclosed"] is None else found[0]

    return _PARTS.sub(kept, text) if "<!--" in text else text
