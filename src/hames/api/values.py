"""Values that cross between the caller's program and a kernel: context, functions, the answer.

Pickles only go in. What comes out is JSON, because a kernel's code must not run in the caller.
"""

import asyncio
import dataclasses
import io
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from hames.agent import Attachment
from hames.agent.functions import served
from hames.api.types import Functions, PathLike, Result
from hames.config import HamesError, UsageError, write_whole
from hames.host.result import Result as HostResult
from hames.wire.encodings import decode
from hames.wire.messages import Answer
from hames.wire.schema import Schema, to_type, validate
from hames.wire.text import one_line, size, user_path
from hames.workspace.folder import SafeFolder

ANSWER_LIMIT = 256_000_000


def attachments(context: Any, files: Iterable[PathLike], spool: Path) -> list[Attachment]:
    """A pickled `context` is written to `spool`, which the host takes over."""
    named = [files] if isinstance(files, str | os.PathLike) else files
    try:
        found = [_file(os.fspath(path), path) for path in named]
    except TypeError:
        raise UsageError("files= takes paths. Pass other values as context=.") from None
    if context is None:
        return found
    if isinstance(context, os.PathLike):
        if not os.path.exists(path := user_path(context)):
            raise UsageError(f"context= names the file {path}, which does not exist.")
        return [_file("context", path), *found]
    if type(context) is str and _survives_as_text(context):
        return [Attachment("context", text=context), *found]
    from hames.guest.pickling import Portable
    from hames.guest.values import describe

    pickled = io.BytesIO()
    try:
        Portable(pickled).dump(context)
    except Exception as error:
        raise UsageError(
            f"context= cannot be pickled: {one_line(str(error), 200)}. Pass plain data: read a "
            "file or a generator into a str or a list first."
        ) from None
    write_whole(spool, pickled.getvalue())
    return [Attachment("context", str(spool), describe(context), move=True, pickled=True), *found]


def _file(name: str, path: PathLike) -> Attachment:
    return Attachment(name, str(user_path(path).absolute()))


def _survives_as_text(text: str) -> bool:
    """Whether the string would arrive unchanged: reading text normalises line ends and BOMs."""
    return "\0" not in text and decode(text.encode(errors="replace")) == text


def offered(functions: Functions) -> dict[str, Callable[..., Any]]:
    """The caller's functions by name, each with a help text whose first line shows its use."""
    if isinstance(functions, Mapping):
        pairs = list(functions.items())
    elif isinstance(functions, Iterable):
        pairs = [(getattr(each, "__name__", repr(each)), each) for each in functions]
    else:
        raise UsageError(f"functions must be a list or a dict, not {type(functions).__name__}.")
    found: dict[str, Callable[..., Any]] = {}
    for name, function in pairs:
        found[name] = served(name, function, taken=found)
    return found


async def result_of(
    ended: HostResult, tree: Path, schema: Schema | None, returns: Any
) -> Result[Any]:
    """The caller's result. An answer that cannot be used makes it an error."""
    shared = (each.name for each in dataclasses.fields(Result) if each.name != "_value")
    result = Result[Any](**{name: getattr(ended, name) for name in shared}, _value=ended.text)
    if not (result.ok and (schema or (ended.answer and returns in (None, str)))):
        return result
    try:
        value = await asyncio.to_thread(value_of, ended.answer, tree, schema, returns)
    except HamesError as error:
        return dataclasses.replace(result, status="error", text=str(error), failure="model")
    return dataclasses.replace(result, _value=value)


def value_of(answer: Answer | None, tree: Path, schema: Schema | None, returns: Any) -> Any:
    """Read the answer and check it again, as the kernel may have changed its file since."""
    if answer is None:
        raise HamesError("The run ended without a value. Another message may have overtaken it.")
    try:
        value = _read(tree, answer.file) if answer.file else answer.data
        if schema is None:
            as_text = returns is str and not isinstance(value, str)
            return msgspec.json.encode(value).decode() if as_text else value
        validate(value, schema)
        return to_type(value, returns)
    except (ValueError, RecursionError) as error:
        raise HamesError(f"The answer cannot be used: {one_line(str(error), 400)}") from None


def _read(tree: Path, file: str) -> Any:
    data = SafeFolder(tree).read(file, ANSWER_LIMIT) if file.endswith(".json") else b""
    if not data:
        raise ValueError(
            f"{tree / file} is missing, is no plain JSON file, or is over the limit of "
            f"{size(ANSWER_LIMIT)}. Have large results written to a file in the working folder."
        )
    return msgspec.json.decode(data)
