"""Turn what people write (TOML values, flags, `--set` pairs) into checked settings."""

import re
import shlex
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from hames.config.errors import UsageError
from hames.config.extra_body import check_extra_body, json_or_text
from hames.config.hosts import Host
from hames.config.settings import Settings
from hames.wire.text import did_you_mean, encodable

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_SECONDS |= {"w": 604800, "week": 604800}
_AMOUNT = r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]*)\s*"
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def duration(text: str) -> float:
    """Parse "90", "30m", "1h30m" or "2 days" into seconds."""
    total = 0.0
    rest = text.strip().lower()
    while part := re.match(_AMOUNT, rest):
        unit = part[2] if part[2] in _SECONDS else part[2].removesuffix("s")
        if unit not in _SECONDS or (not unit and (total or rest[part.end() :])):
            break
        total = total + float(part[1]) * _SECONDS[unit]
        rest = rest[part.end() :]
    if rest or not text.strip():
        raise UsageError(f"{text!r} is not a duration. Write it like 45s, 30m, 1h30m or 2d.")
    return total


def byte_size(text: str) -> int:
    """Parse "500MB", "2g" or "1GiB" into bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not a size. Write it like 500MB or 2GB.")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def assignment(pair: str) -> dict[str, Any]:
    """Parse `KEY=VALUE` into a table. A dotted key nests, and a quoted part may hold dots."""
    key, equals, value = pair.partition("=")
    parts = [quoted or bare for quoted, bare in re.findall(r'"([^"]+)"|([^."]+)', key.strip())]
    if not equals or not parts:
        raise UsageError(f"--set takes KEY=VALUE, as in --set cell_timeout=10m; got {pair!r}.")
    untyped = parts[0].lower().replace("-", "_") == "extra_body"
    table: dict[str, Any] = {parts.pop(): json_or_text(value) if untyped else value}
    while parts:
        table = {parts.pop(): table}
    return table


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def check(values: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Validate and normalise settings. An error names `source`."""
    try:
        named = {_key(name, Settings.__struct_fields__, ""): item for name, item in values.items()}
        plain = {key: _plain(value, _type_of(key), key) for key, value in named.items()}
        for key, value in plain.items():
            try:
                msgspec.convert({key: value}, Settings)
            except msgspec.ValidationError as error:
                cause = str(error).replace(f" - at `$.{key}`", "").replace("`$.", "`")
                raise UsageError(f"{key} cannot be {value!r}: {cause}.") from None
        check_extra_body(plain.get("extra_body", {}))
        if "allow_hosts" in plain:
            plain["allow_hosts"] = [str(Host.parse(name)) for name in plain["allow_hosts"]]
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None
    return plain


@cache
def _type_of(setting: str) -> inspect.Type:
    return inspect.type_info(Settings.__annotations__[setting])


def _plain(value: Any, kind: inspect.Type, key: str) -> Any:
    match kind:
        case inspect.Metadata(extra_json_schema={"title": "duration"}) if isinstance(value, str):
            return duration(value)
        case inspect.Metadata(extra_json_schema={"title": "size"}) if isinstance(value, str):
            return byte_size(value)
        case inspect.Metadata():
            return _plain(value, kind.type, key)
        case inspect.UnionType():  # always `X | None`
            unset = value is None or value in ("", "none", "null")
            return None if unset else _plain(value, kind.types[0], key)
        case inspect.StructType() | inspect.DictType() if isinstance(value, str):
            return _plain(_toml(value, key), kind, key)
        case inspect.StructType() if isinstance(value, dict):
            return dict(_field(name, item, kind, key) for name, item in value.items())
        case inspect.DictType() if isinstance(value, dict):
            return {k: _plain(v, kind.value_type, f"{key}.{k}") for k, v in value.items()}
        case inspect.VarTupleType():
            return [_plain(item, kind.item_type, key) for item in _items(value, key)]
        case inspect.LiteralType():
            word = "off" if value is False else str(value).strip().lower()
            if word not in kind.values:
                choices = ", ".join(map(str, kind.values))
                raise UsageError(f"{key} cannot be {value!r}. Choose from {choices}.")
            return word
        case inspect.BoolType() if isinstance(value, str):
            return _TRUTH.get(value.strip().lower(), {"1": True, "0": False}.get(value, value))
        case inspect.IntType() | inspect.FloatType() if isinstance(value, str):
            try:
                return int(value) if isinstance(kind, inspect.IntType) else float(value)
            except ValueError:
                return value
        case inspect.StrType() if isinstance(value, str) and value != encodable(value):
            raise UsageError(f"{key} holds bytes that are not UTF-8: {value!a}.")
        case inspect.StrType() if hasattr(value, "__fspath__"):
            return str(value)
    return value


def _field(name: str, value: Any, table: inspect.StructType, prefix: str) -> tuple[str, Any]:
    fields = {field.name: field.type for field in table.fields}
    key = _key(name, fields, prefix)
    return key, _plain(value, fields[key], f"{prefix}.{key}")


def _key(name: str, fields: Collection[str], prefix: str) -> str:
    key = name.strip().lower().replace("-", "_")
    if key not in fields:
        known = f" It takes {', '.join(fields)}." if prefix else " `hames settings` lists them."
        hint = did_you_mean(key, list(fields)) or known
        if prefix and key in Settings.__struct_fields__:
            hint = f" In a file, put {key} above the first [table]."
        raise UsageError(f"unknown setting {f'{prefix}.{name}'.lstrip('.')!r}.{hint}")
    return key


def _items(value: Any, key: str) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str):
        return [value]
    if re.match(
        r"""\s*\[\s*["'\d\]]|\s*\[\s*\{""", value
    ):  # a TOML list, not the shell's `[ -f x ]`
        return list(_toml(value, key))
    if key == "kernel_command":
        try:
            return shlex.split(value)
        except ValueError as error:
            raise UsageError(f"{key} cannot be {value!r}: {error}.") from None
    return [value] if value else []


def _toml(text: str, key: str) -> Any:
    import tomllib

    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = None
    if not isinstance(value, list | dict):
        raise UsageError(f"{key} cannot be {text!r}. Write a TOML list or table.")
    return value
