"""Write settings as TOML, which the standard library can only read."""

import json
import re
from collections.abc import Mapping
from typing import Any


def toml_pairs(table: Mapping[str, Any], *, skip_none: bool = False) -> list[str]:
    """Return a line for each key. TOML has no None, so settings spell that "none"."""
    return [
        f"{toml_key(key)} = {_value(value, skip_none)}"
        for key, value in table.items()
        if value is not None or not skip_none
    ]


def toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _scalar(key)


def _value(value: Any, skip_none: bool) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(toml_pairs(value, skip_none=skip_none))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_value(each, skip_none) for each in value)}]"
    return _scalar("none" if value is None else value)


def _scalar(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
