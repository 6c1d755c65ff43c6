"""Tables of named operations, whose arguments are checked against their signatures."""

import enum
import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Generic, TypeVar, get_type_hints

import msgspec

from hames.config import UsageError
from hames.wire.text import did_you_mean

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
S = TypeVar("S")
_log = logging.getLogger(__name__)


class Trait(enum.Flag):
    """What servers and clients must know about an operation."""

    NONE = 0
    READS = enum.auto()  # it changes nothing, so it ends with its connection
    REPEATABLE = enum.auto()  # a client sends it again to a host that was restarted
    STARTS_HOST = enum.auto()  # a host that was shut down, or has failed, is started for it
    DURABLE = enum.auto()  # the journal is synced to disk before the answer
    HAS_ID = enum.auto()  # its argument `id` makes a retry harmless
    QUERY = READS | REPEATABLE


class Operation(msgspec.Struct, dict=True):
    function: Callable[..., Awaitable[Any]]
    traits: Trait

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)


class Table(dict[str, Operation], Generic[S]):
    """Operations on a subject, such as a session. `|=` takes over those of another table."""

    def add(self, name: str, traits: Trait = Trait.NONE) -> Callable[[F], F]:
        """A decorator for `async def operation(subject, typed, arguments)`."""

        def register(function: F) -> F:
            self[name] = Operation(function, traits)
            return function

        return register

    def has(self, name: str, trait: Trait) -> bool:
        return name in self and trait in self[name].traits

    async def call(self, subject: S, name: str, args: dict[str, Any]) -> Any:
        if not (operation := self.get(name)):
            hint = did_you_mean(name, list(self))
            raise UsageError(f"This hames has no operation {name!r}.{hint}")
        _log.debug("%s: operation %s", getattr(subject, "id", "desk"), name)
        checked = {key: _checked(key, value, operation.types) for key, value in args.items()}
        try:
            pending = operation.function(subject, **checked)
        except TypeError:
            wanted = list(inspect.signature(operation.function).parameters)[1:]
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
