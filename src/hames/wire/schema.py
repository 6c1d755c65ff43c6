"""Checking a model's answer against a JSON schema."""

import json
import re
import sys
from typing import Any, get_args

from hames.wire.text import encodable, one_line

Schema = dict[str, Any]


def check_schema(schema: Schema) -> None:
    """Raise ValueError if `schema` is not a JSON schema."""
    from jsonschema import SchemaError

    try:
        _validator(schema).check_schema(schema)
    except SchemaError as error:
        problem = f"{one_line(error.message, 200)}, at {error.json_path}"
        raise ValueError(f"returns= is not a JSON schema: {problem}") from None


def _validator(schema: Schema) -> Any:
    """The class for the draft that the schema names, or else for the latest."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    names_one = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    return validator_for(schema, Draft202012Validator) if names_one else Draft202012Validator


def unresolved_reference(schema: Schema) -> str | None:
    """Return a $ref that leads outside the schema, or nowhere."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, DRAFT202012)
    todo = [(root, Registry[Any]().resolver_with_root(root))]
    while todo:
        resource, resolver = todo.pop()
        if isinstance(resource.contents, dict) and (reference := resource.contents.get("$ref")):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                return str(reference)
        todo += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
    return None


def validate(value: Any, schema: Schema) -> None:
    """Raise ValueError, naming the place, if `value` does not fit."""
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # An empty registry: the default one would fetch a remote $ref.
        error = best_match(_validator(schema)(schema, registry=Registry()).iter_errors(value))
    except (Unresolvable, RecursionError) as failure:
        raise ValueError(f"the schema has a $ref that cannot be followed: {failure}") from None
    if error:
        raise ValueError(f"at {error.json_path}: {one_line(error.message, 300)}")


def parse_answer(text: str, schema: Schema) -> Any:
    """Extract and validate a reply's value: bare JSON, JSON in a fence or after prose, or a
    string.
    """
    text = text.strip()
    fenced = re.findall(r"```[a-zA-Z]*[ \t]*\n(.*?)```", text, re.S)
    start = re.search(r"[\[{]", text)
    inner = [text[start.start() : max(text.rfind("]"), text.rfind("}")) + 1]] if start else []
    problems = []
    for candidate in (text, *reversed(fenced), *inner):
        try:
            value = json.loads(candidate, parse_constant=_refuse, parse_int=_integer)
            # Lone surrogates can be written in JSON, but not stored.
            value = json.loads(encodable(json.dumps(value, ensure_ascii=False, allow_nan=False)))
        except (ValueError, RecursionError):
            continue
        try:
            validate(value, schema)
        except ValueError as problem:
            problems.append(str(problem))
        else:
            return value
    try:
        validate(text, schema)
    except ValueError as problem:
        wants_text = "enum" in schema or schema.get("type") == "string"
        fallback = str(problem) if wants_text else "it is not valid JSON"
        raise ValueError(problems[0] if problems else fallback) from None
    return text


def demand(schema: Schema) -> str:
    shape = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    return f"Answer with one JSON value, and nothing else, that fits this schema: {shape}"


def to_schema(returns: Any) -> Schema | None:
    """Convert a `returns=` argument to a JSON schema, or None if any text will do."""
    import msgspec

    if returns is None or returns is str:
        return None
    if _is_shape(returns):
        return _from_shape(returns)
    if isinstance(returns, dict):
        if returns and not _KEYWORDS & set(returns):
            raise ValueError(
                "returns= is a dict, but not a JSON schema. Give one, or types: {'name': str}."
            )
        check_schema(returns)
        return returns
    if isinstance(returns, list | tuple) and returns:
        return {"enum": list(returns)}
    if _holds_model(returns):
        return dict(sys.modules["pydantic"].TypeAdapter(returns).json_schema())
    try:
        return _unwrapped(msgspec.json.schema(returns))
    except (TypeError, NameError) as error:
        cause = str(error).rpartition("\n")[2]  # the line that names the type
        raise ValueError(
            f"returns={returns!r} has no JSON form ({one_line(cause, 120)}). Give a JSON "
            "schema, a list of choices, or a type such as int, list[str] or a dataclass "
            "of such types."
        ) from None


def to_type(value: Any, returns: Any) -> Any:
    """Convert a value that fits `to_schema(returns)` to the requested type."""
    import msgspec

    if _holds_model(returns):
        return sys.modules["pydantic"].TypeAdapter(returns).validate_python(value)
    return msgspec.convert(value, returns, strict=False) if _is_type(returns) else value


_KEYWORDS = {"type", "enum", "const", "properties", "items", "anyOf", "oneOf", "allOf", "$ref"}


def _holds_model(kind: Any) -> bool:
    """Whether it is a pydantic model, or has one inside, as list[Row] may."""
    return hasattr(kind, "model_validate") or any(map(_holds_model, get_args(kind)))


def _unwrapped(schema: Schema) -> Schema:
    """Inline a schema's only definition, which reads better than a reference."""
    inner = list(schema.get("$defs", {}).values())
    lone = "$ref" in schema and len(inner) == 1 and '"$ref"' not in json.dumps(inner)
    return inner[0] if lone else schema


def _is_shape(value: Any) -> bool:
    """Whether `value` is a shape with types in it, as in {"bugs": [{"line": int}]}."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(_is_type(part) or _is_shape(part) for part in parts)


def _from_shape(shape: Any) -> Schema:
    if isinstance(shape, dict) and _is_shape(shape):
        fields = {str(name): _from_shape(part) for name, part in shape.items()}
        return {"type": "object", "properties": fields, "required": list(fields)}
    if _is_shape(shape):
        if len(shape) > 1:
            raise ValueError("In returns=, a list has one shape for its items: [{'line': int}].")
        return {"type": "array", "items": _from_shape(shape[0])}
    schema = to_schema(shape) or {"type": "string"}
    if "$defs" in schema:  # its references would point at the whole
        raise ValueError("In returns=, use either dicts of fields or dataclasses, not both.")
    return schema


def _is_type(value: Any) -> bool:
    return isinstance(value, type) or type(value).__module__ in ("typing", "types")


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def _integer(digits: str) -> int | float:
    return int(digits) if abs(int(digits)) < 2**63 else float(digits)  # msgpack's range
