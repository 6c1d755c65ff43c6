"""`hames settings` prints whatever the settings hold."""

import json

import msgspec
from msgspec import inspect

from hames.config import Settings

# Text that has to have a certain form.
WRITTEN = {
    "model": "openai-chat/m",
    "base_url": "http://localhost:1/v1",
    "notify": 'say "$HAMES_TEXT"',
    "max_time": 7200,
    "kernel_memory": 2_000_000_000,
}


def other_than(default, kind):
    """A value of this type that is not the default."""
    match kind:
        case inspect.Metadata():
            return other_than(default, kind.type)
        case inspect.UnionType():
            return other_than(default, kind.types[0])
        case inspect.LiteralType():
            return next(value for value in kind.values if value != default)
        case inspect.BoolType():
            return not default
        case inspect.IntType():
            return (default or 1) + 1
        case inspect.FloatType():
            return (default or 1) / 2
        case inspect.VarTupleType() | inspect.ListType():
            return [other_than(None, kind.item_type)]
        case inspect.DictType():
            return {"other": other_than(None, kind.value_type)}
        case inspect.StructType():
            return {each.name: other_than(None, each.type) for each in kind.fields}
    return "other"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def test_every_setting_is_printed_with_a_value_that_is_not_its_default(world):
    defaults = msgspec.to_builtins(Settings())
    values = {
        field.name: WRITTEN.get(field.name) or other_than(defaults[field.name], field.type)
        for field in inspect.type_info(Settings).fields
    }
    world.home.mkdir()
    lines = (f"{name} = {toml(value)}\n" for name, value in values.items())
    (world.home / "config.toml").write_text("".join(lines))
    ran = world.hames("settings")
    assert ran.code == 0, ran.err
    shown = {line.split()[0]: line for line in ran.out.splitlines() if line}
    assert shown.keys() >= values.keys()
    assert '"timeout":0.5' in shown["hooks"] and r"say \"$HAMES_TEXT\" " in shown["notify"]
    assert " 2h " in shown["max_time"] and " 2 GB " in shown["kernel_memory"]
