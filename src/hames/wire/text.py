"""Shorten text and format figures, for both the host and the kernel."""

import json
import os
import re
from pathlib import Path
from typing import Any

_LENIENT = json.JSONDecoder(strict=False)


def encodable(text: str) -> str:
    """Replace lone surrogates, which neither JSON nor msgpack can carry."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def without_surrogates(value: object) -> object:
    """Return a copy of plain data in which all text is encodable."""
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_surrogates(item) for item in value]
    return encodable(value) if isinstance(value, str) else value


def clip(text: str, limit: int, rest: str = "", *, whole: str = "") -> str:
    """Keep the head and tail of `text`, about `limit` characters in all.

    `whole` is an expression that gives `text` in a kernel. Otherwise `rest` says where it is.
    """
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    where = f": {whole}[{half}:{len(text) - half}]" if whole else f"; {rest}" if rest else ""
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters cut{where} …]\n{text[-half:]}"


def one_line(text: str, limit: int = 80) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def user_path(text: str | os.PathLike[str]) -> Path:
    """Expand `~` in a typed path. Path.expanduser would raise for a name such as ~$report.docx."""
    return Path(os.path.expanduser(text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: list[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def decimals(cost: float | None) -> int:
    return 4 if cost and 0 < cost < 0.1 else 2


def dollars(cost: float | None, digits: int | None = None) -> str:
    """Format a cost. Pass `digits` to align a column."""
    return "unknown" if cost is None else f"${cost:,.{digits or decimals(cost)}f}"


def fenced(text: str, language: str = "") -> str:
    """Format a code block, with a fence longer than any inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def parse_arguments(arguments: str) -> Any:
    """Parse a tool call's JSON. Models put raw line breaks in its strings."""
    return _LENIENT.decode(arguments)


def code_in(arguments: str) -> str:
    """Return a tool call's code for display, or its raw arguments if it has none."""
    try:
        return encodable(str(parse_arguments(arguments)["code"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        return arguments


def syntax_advice(text: str, usual: str) -> str:
    """Advise on a file that does not parse: name a leftover from pasting, or return `usual`."""
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines around it."
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(r'[^"\'#]*\xa0|\s*"[^"]*"[\s:=]*\xa0', line):
            return f"Line {number} has a no-break space. Type a plain one."
    return usual


def did_you_mean(word: str, choices: "list[str] | tuple[str, ...]") -> str:
    """Return " Did you mean …?" with the closest choice, or "" if none is close."""
    from difflib import get_close_matches

    close = get_close_matches(word.lower().replace("-", "_"), choices, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
