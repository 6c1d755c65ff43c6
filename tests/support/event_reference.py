"""Makes docs/reference/events.md from the structs. Run this file to update the page."""

import inspect
import json
import re
import typing
from pathlib import Path

import msgspec
from msgspec import inspect as info

from hames.host import Result
from hames.journal import events

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "events.md"
START = "## Events\n"
EVENTS = (*typing.get_args(events.Event), events.Delta, Result)
_WORDS = {"Str": "string", "Int": "integer", "Float": "number", "Bool": "boolean", "None": "null"}
_WORDS |= {"Any": "any", "Dict": "object"}


def reference():
    parts, shared = [START], []
    for kind in EVENTS:
        parts.append(_section(kind.__struct_config__.tag, kind, shared))
    parts.append("## Objects in events\n")
    for kind in shared:  # it grows, as objects hold others
        parts.append(_section(kind.__name__, kind, shared))
    return "\n".join(parts)


def _section(title, kind, shared):
    assert kind.__doc__, f"{kind.__name__} needs a docstring, which describes it on the page"
    lines = [f"### `{title}`", "", inspect.cleandoc(kind.__doc__), ""]
    notes = _comments(kind)
    fields = [f for f in info.type_info(kind).fields if f.name not in ("seq", "time")]
    if fields:
        for field in fields:
            name = f"`{field.encode_name}`{'' if field.required else '?'}"
            described = f"- {name} ({_type(field.type, shared)}{_default(field)})"
            lines.append(": ".join(filter(None, [described, notes.get(field.name)])))
        lines.append("")
    return "\n".join(lines)


def _comments(kind):
    """Each field's comment: the lines above it, or the end of its own line."""
    field = r"((?:^    # .*\n)*)^    (\w+): .*?(?:  # (.*))?$"
    return {
        name: " ".join([*re.findall(r"# (.*)", above), beside]).strip()
        for above, name, beside in re.findall(field, inspect.getsource(kind), re.M)
    }


def _type(kind, shared):
    match kind:
        case info.UnionType():
            return " or ".join(_type(each, shared) for each in kind.types)
        case info.LiteralType():
            return ", ".join(f"`{json.dumps(value)}`" for value in sorted(kind.values))
        case info.VarTupleType():
            return f"list of {_type(kind.item_type, shared)}"
        case info.StructType():
            if kind.cls not in shared:
                shared.append(kind.cls)
            return f"[{kind.cls.__name__}](#{kind.cls.__name__.lower()})"
    return _WORDS[type(kind).__name__.removesuffix("Type")]


def _default(field):
    """Nothing for a default that the page implies: null where that is allowed, else empty."""
    if field.required:
        return ""
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    nullable = getattr(field.type, "includes_none", False)
    empty = not value or (isinstance(value, msgspec.Struct) and value == type(value)())
    implied = value is None if nullable else empty
    return "" if implied else f"; default `{json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(START)[0] + reference())
