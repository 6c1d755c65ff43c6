"""Writing Markdown in which a text stays that text."""

import re

from hames.ui.terminal import inert


def literal(text: str) -> str:
    """One line of Markdown that reads as `text`."""
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", " ".join(inert(text).split()))


def fenced(text: str, language: str = "") -> str:
    """A block of code, whose fence is longer than any inside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
