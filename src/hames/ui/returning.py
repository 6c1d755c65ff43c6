"""`--returns`: read the schema that an answer must fit, and check the answer against it."""

import json

from msgspec.structs import replace

from hames.config import HamesError, Home, UsageError
from hames.host import Result
from hames.journal import Folder
from hames.wire.encodings import decode
from hames.wire.schema import Schema, to_schema, unresolved_reference
from hames.wire.text import encodable, syntax_advice, user_path

_LARGEST = 1_000_000
_EXAMPLE = '{"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}'


def read_schema(given: str) -> Schema:
    """Read a schema from the file of this name, or from the text itself if it is an object."""
    is_inline = given.lstrip().startswith("{")
    source = "--returns" if is_inline else f"--returns {given}"
    text = encodable(given) if is_inline else _read(given)
    if not text.strip():
        raise UsageError(f"{source} is empty. A schema looks like {_EXAMPLE}.")
    try:
        schema = json.loads(text)
    except json.JSONDecodeError as error:
        advice = syntax_advice(
            text, "JSON has straight double quotes, and no comment or last comma."
        )
        raise UsageError(
            f"{source} is not JSON: {error.msg}, at line {error.lineno}, column {error.colno}. "
            + advice
        ) from None
    if isinstance(schema, dict) and isinstance(schema.get("schema"), dict) and "name" in schema:
        schema = schema["schema"]  # as OpenAI's response_format wraps it
    try:
        if not (isinstance(schema, dict) and to_schema(schema)):
            raise ValueError
    except ValueError as error:
        why = str(error).partition("is not a JSON schema: ")[2] or f"one looks like {_EXAMPLE}"
        raise UsageError(f"{source} is not a JSON schema: {why}.") from None
    if reference := unresolved_reference(schema):
        raise UsageError(
            f"{source} has a $ref to {reference}, which is not in it. Put that under $defs."
        )
    if "properties" in schema or "items" in schema:  # without a type, any sentence would fit
        schema.setdefault("type", "object" if "properties" in schema else "array")
    return schema


def _read(name: str) -> str:
    try:
        with user_path(name).open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"--returns {name}: {error.strerror}.") from None
    if len(data) > _LARGEST:
        raise UsageError(f"--returns {name} is over 1 MB, which is too long to show a model.")
    return decode(data, name)


def with_value(result: Result, schema: Schema | None, home: Home, root: str) -> Result:
    """Put the checked answer in the result, also as its text. One that does not fit is an error."""
    if schema is None or result.status != "done":
        return result
    from hames.api.values import value_of

    try:
        value = value_of(result.answer, Folder.of(home, root).path, schema, None)
    except HamesError as error:
        return replace(result, status="error", text=str(error), failure="model")
    return replace(result, value=value, text=json.dumps(value, ensure_ascii=False))
