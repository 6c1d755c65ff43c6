"""Values that cross between the caller's program and a kernel: context, functions, the answer.

Pickles only go in. What comes out is JSON, because a kernel's code must not run in the caller.
"""

import asyncio
import contextlib
import inspect
import keyword
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from hames.agent import Attachment
from hames.config import HamesError, UsageError, write_whole
from hames.host.api_types import Functions, PathLike
from hames.wire.encodings import decode
from hames.wire.messages import Answer
from hames.wire.schema import Schema, to_type, validate
from hames.wire.text import one_line, size, user_path
from hames.workspace.folder import SafeFolder

ANSWER_LIMIT = 256_000_000
_KERNEL_NAMES = {"context", "help", "Path", "asyncio", "json", "os", "re"}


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
    import cloudpickle

    from hames.guest.values import describe

    try:
        data = cloudpickle.dumps(context)
    except Exception as error:
        raise UsageError(
            f"context= cannot be pickled: {one_line(str(error), 200)}. Pass plain data: read a "
            "file or a generator into a str or a list first."
        ) from None
    write_whole(spool, data)
    return [Attachment("context", str(spool), describe(context), move=True, pickled=True), *found]


def _file(name: str, path: PathLike) -> Attachment:
    return Attachment(name, str(user_path(path).absolute()))


def _survives_as_text(text: str) -> bool:
    """Reading text mends line ends and marks, and a program's own string must arrive unchanged."""
    return "\0" not in text and decode(text.encode(errors="replace")) == text


def offered(functions: Functions) -> dict[str, Callable[..., Any]]:
    """The caller's functions by name, each with a help text whose first line shows its use."""
    if isinstance(functions, Mapping):
        pairs = list(functions.items())
    elif isinstance(functions, Iterable):
        pairs = [(getattr(each, "__name__", repr(each)), each) for each in functions]
    else:
        raise UsageError(f"functions= takes a list or a dict, and {functions!r:.80} is neither.")
    if not pairs:
        return {}
    from hames.guest import api

    found: dict[str, Callable[..., Any]] = {}
    for name, function in pairs:
        if not callable(function):
            raise UsageError(f"functions= holds {function!r:.80}, which cannot be called.")
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise UsageError(
                f"{name!r:.80} cannot name a function. Pass a dict: functions={{'lookup': …}}."
            )
        if name in found or name in _KERNEL_NAMES or name in api.__all__:
            raise UsageError(
                f"The name {name!r} is taken in the kernel. Choose another, in a dict: "
                f"functions={{'my_{name}': {name}}}."
            )
        found[name] = _served(name, function)
    return found


def _served(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # a future cannot carry it, and would never end
            raise RuntimeError(repr(error)) from None

    async def serve(*args: Any, **kwargs: Any) -> Any:
        try:
            if inspect.iscoroutinefunction(function):
                value = function(*args, **kwargs)
            else:
                value = await asyncio.to_thread(call, *args, **kwargs)
            value = await value if inspect.isawaitable(value) else value
        except SystemExit as error:  # as from argparse: a model's arguments end no program
            raise RuntimeError(repr(error)) from None
        return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_plain)

    signature = "(…)"
    with contextlib.suppress(ValueError, TypeError):
        signature = str(inspect.signature(function))
    doc = inspect.getdoc(getattr(function, "func", function))  # a partial has its type's
    serve.__doc__ = f"await {name}{signature}" + (f"  # {doc}" if doc else "")
    return serve


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"its result holds a {type(value).__name__}, which is not plain data")


def value_of(answer: Answer | None, tree: Path, schema: Schema | None, returns: Any) -> Any:
    """The kernel may have changed its file since it was checked, so it is checked again."""
    if answer is None:
        raise HamesError("The run ended without a value. Another message may have overtaken it.")
    try:
        value = _read(tree, answer.file) if answer.file else answer.data
        if schema is None:
            return value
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
