"""Fill the words that follow /NAME into a template, a command or a skill."""

import re
import shlex
from collections.abc import Sequence

from hames.base.parsing import regex

_PLACEHOLDER = regex(r"\$(?:ARGUMENTS\[(\d{1,2})\]|(\d)(?!\d)|([A-Za-z_]\w*))")
_RUNS_COMMANDS = regex(r"(?<!\S)!`[^`\n]+`|^```!", re.M)
_RUN_FIRST = "Run each command marked with ! above first, and read its output in its place."


def fill(text: str, arguments: str, names: Sequence[str] = (), *, numbered: bool = True) -> str:
    """Replace the placeholders. If there are none, append the arguments.

    `names` stand for the words in their order, and a word NAME=value fills $NAME. Claude Code
    counts from $0 and once counted from $1, as Codex does: so $1 is first unless there is a $0.
    """
    try:
        words = shlex.split(arguments)
    except ValueError:  # an apostrophe
        words = arguments.split()
    values = dict(zip(names, [*words, *[""] * len(names)], strict=False))
    values |= dict(word.split("=", 1) for word in words if re.match(r"[A-Z][A-Z\d_]*=", word))
    values["ARGUMENTS"] = arguments
    first = 0 if re.search(r"\$0(?!\d|\.\d)", text) else 1
    filled = False

    def value(found: re.Match[str]) -> str:
        nonlocal filled
        index, digit, name = found.groups()
        if (name and name not in values) or (digit and (not numbered or int(digit) < first)):
            return found[0]
        filled = True
        if name:
            return values[name]
        return "".join(words[int(index) if index else int(digit) - first :][:1])

    result = _PLACEHOLDER.sub(value, text)
    return "\n\n".join(filter(None, [result, "" if filled else arguments, shell_note(text)]))


def shell_note(text: str) -> str:
    """Claude Code runs a file's !`commands` itself. Here the model does, in its sandbox."""
    return _RUN_FIRST if _RUNS_COMMANDS.search(text) else ""
