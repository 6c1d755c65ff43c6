"""Limit the size of a cell's request before any work that grows with it.

Requests are served on the loop that all agents and clients share. Every argument is bounded here
unless it is listed as free, so a new request is safe until someone decides otherwise.
"""

from typing import Any

from hames.config import UsageError

_NAME_LIMIT = 4096  # characters
_TEXT_LIMIT = 16_000_000
_SHAPE_LIMIT, _SHAPE_DEPTH = 4_000_000, 100  # about its characters as JSON, and its levels
_PART = 16  # characters that one value in a shape counts for, besides its text

_TEXTS = {"text", "task", "prompt", "system", "instruction", "instructions", "reason", "query"}
_TEXTS |= {"diff", "command", "tail", "about", "preview", "expected", "uri"}
_SHAPES = {"schema", "returns", "fields", "tasks"}
_FREE = {"data", "args", "kwargs", "arguments"}  # the host only passes these on


def check(args: dict[str, Any]) -> None:
    """Raise UsageError for an argument that is too large."""
    for key, value in args.items():
        if key in _TEXTS and isinstance(value, str):
            if len(value) > _TEXT_LIMIT:
                raise UsageError(
                    f"hames takes at most {_TEXT_LIMIT:,} characters for {key}=, and this has "
                    f"{len(value):,}. Split it, or give it to a child as context= or in a file."
                )
        elif key in _SHAPES:
            if not _fits(value, _SHAPE_LIMIT):
                raise UsageError(
                    f"hames takes at most {_SHAPE_LIMIT:,} characters and {_SHAPE_DEPTH} levels "
                    f"for {'an entry' if key == 'fields' else 'returns='}. Make it smaller."
                )
        elif key not in _FREE and not _fits(value, _NAME_LIMIT):
            raise UsageError(f"hames takes at most {_NAME_LIMIT:,} characters for {key:.80}=.")


def _fits(value: object, room: int) -> bool:
    """Whether `value` is within `room`. It stops counting as soon as it is not."""
    level = [value]
    for _ in range(_SHAPE_DEPTH):
        below: list[object] = []
        for each in level:
            if isinstance(each, str | bytes):
                room -= len(each)
            elif isinstance(each, list | dict):
                room -= _PART * len(each)
                if room >= 0:
                    below += [*each, *each.values()] if isinstance(each, dict) else each
            if room < 0:
                return False
        if not (level := below):
            return True
    return False
