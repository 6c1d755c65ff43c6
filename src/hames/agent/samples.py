"""Show a small model the start of a long text, and the code that reads it."""

import re

_LINES, _WIDTH = 4, 200
_SEPARATORS = ",\t;|"


def first_lines(text: str) -> str:
    """The first few lines. A small model would answer from them if it saw more."""
    if _is_json(text):
        return re.sub(r"\s*\n\s*", " ", text[: 10 * _WIDTH])[: _WIDTH * 3 // 2] + "…"
    lines = text.split("\n")[:_LINES]
    return "\n".join(line[:_WIDTH] + "…" * (len(line) > _WIDTH) for line in lines)


def separator_of(text: str) -> str | None:
    """The column separator, if the text is a table with a header."""
    rows = [re.sub(r'"[^"]*"', "", line[:5000]) for line in text.split("\n")[:-1][:10]]
    if len(rows) < 3 or text.lstrip().startswith(("{", "[")):
        return None
    for separator in _SEPARATORS:
        is_header = not any(re.match(r"\s*[-\d]", name) for name in rows[0].split(separator))
        counts = {row.count(separator) for row in rows}
        if is_header and len(counts) == 1 and counts != {0}:
            return separator
    return None


def code_to_read(text: str, variable: str) -> str:
    if separator := separator_of(text):
        option = "" if separator == "," else f", sep={separator!r}"
        return f"import io, pandas as pd\ndf = pd.read_csv(io.StringIO({variable}){option})"
    if _is_json(text):
        return f"data = json.loads({variable})"
    if text.startswith("{"):
        return f"rows = [json.loads(line) for line in {variable}.splitlines()]"
    return f"lines = {variable}.splitlines()"


def _is_json(text: str) -> bool:
    """Whether the text is one JSON value, as opposed to JSON Lines."""
    starts = re.match(r'\s*(\[\s*[\[{"]|\{\s*")', text)
    return bool(starts) and not re.match(r"\{.*\}\n\{", text[:20_000])
