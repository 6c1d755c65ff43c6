"""Named operations on a session or a desk, with arguments checked against their signatures."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar, get_type_hints

import msgspec

from hames.config import UsageError
from hames.wire.text import did_you_mean

Operation = Callable[..., Awaitable[Any]]
F = TypeVar("F", bound=Operation)
S = TypeVar("S")


class Table(Generic[S]):
    def __init__(self) -> None:
        self._operations: dict[str, Operation] = {}
        self._types: dict[str, dict[str, Any]] = {}

    def add(self, name: str) -> Callable[[F], F]:
        """Register `async def operation(subject, typed, arguments)`."""

        def register(operation: F) -> F:
            self._operations[name] = operation
            return operation

        return register

    async def call(self, subject: S, name: str, args: dict[str, Any]) -> Any:
        if name not in self._operations:
            hint = did_you_mean(name, list(self._operations))
            raise UsageError(f"This hames has no operation {name!r}.{hint}")
        operation = self._operations[name]
        if name not in self._types:
            self._types[name] = get_type_hints(operation, include_extras=True)
        checked = {key: _checked(key, value, self._types[name]) for key, value in args.items()}
        try:
            pending = operation(subject, **checked)
        except TypeError:
            wanted = list(inspect.signature(operation).parameters)[1:]
            raise UsageError(f"{name} takes {', '.join(wanted) or 'nothing'}.") from None
        return await pending


def _checked(key: str, value: Any, types: dict[str, Any]) -> Any:
    kind = types.get(key, Any)
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        described = msgspec.inspect.type_info(kind)
        options = getattr(described, "types", [described])
        choices = [value for option in options for value in getattr(option, "values", ())]
        remedy = f"Choose from {', '.join(map(repr, choices))}" if choices else error
        raise UsageError(f"{key}= cannot be {value!r:.80}. {remedy}.") from None
