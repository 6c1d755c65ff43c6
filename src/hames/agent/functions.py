"""Functions of an extension or an embedding program, which cells call and the host runs."""

import asyncio
import contextlib
import inspect
import keyword
import os
from collections.abc import Awaitable, Callable, Container
from functools import partial
from typing import Any

import msgspec

from hames.base.waiting import in_daemon_thread, settled
from hames.config import UsageError

_KERNEL_NAMES = {"context", "help", "Path", "asyncio", "json", "os", "re"}


class NameTaken(UsageError):
    """The kernel has something of that name."""


def served(
    name: str, function: Callable[..., Any], taken: Container[str]
) -> Callable[..., Awaitable[Any]]:
    """Wrap `function` for kernels to call, with a help text whose first line shows its use."""
    _check_name(name, function, taken)
    threads = asyncio.Semaphore(min(32, (os.cpu_count() or 1) + 4))  # as many as asyncio's pool has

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
                async with threads:
                    value = await in_daemon_thread(partial(call, *args, **kwargs))
            value = await settled(value)
        except SystemExit as error:  # as from argparse: a model's arguments must not end the host
            raise RuntimeError(repr(error)) from None
        return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=as_plain_data)

    signature = "(…)"
    with contextlib.suppress(ValueError, TypeError):
        signature = str(inspect.signature(function))
    doc = inspect.getdoc(getattr(function, "func", function))  # a partial has its type's
    serve.__doc__ = f"await {name}{signature}" + (f"  # {doc}" if doc else "")
    return serve


def as_plain_data(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"its result holds a {type(value).__name__}, which is not plain data")


def _check_name(name: str, function: object, taken: Container[str]) -> None:
    from hames.guest import api

    if not callable(function):
        raise UsageError(f"functions= holds {function!r:.80}, which cannot be called.")
    if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
        raise UsageError(
            f"{name!r:.80} cannot name a function, which takes letters, digits and _. Pass a dict "
            "to the Python API, functions={'lookup': …}, or write @hames.function('lookup')."
        )
    if name in taken or name in _KERNEL_NAMES or name in api.__all__:
        raise NameTaken(
            f"The name {name!r} is taken in the kernel. Choose another, in a dict: "
            f"functions={{'my_{name}': {name}}}."
        )
