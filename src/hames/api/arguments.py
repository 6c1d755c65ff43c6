"""Check what the caller passes, so that a mistake is a UsageError."""

import datetime
from typing import Any

from hames.config import UsageError, check
from hames.wire.schema import Schema, to_schema


def schema_of(returns: Any) -> Schema | None:
    try:
        return to_schema(returns)
    except ValueError as error:
        raise UsageError(str(error)) from None


def check_types(kind: Any, called: str, **given: object) -> None:
    for name, value in given.items():
        if value is not None and not isinstance(value, kind):
            raise UsageError(f"{name} must be {called}, not {type(value).__name__}.")


def checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    if "api_key" in settings:
        raise UsageError(
            "api_key is not a setting. Pass the provider's variable, as in "
            "env={'OPENAI_API_KEY': …}; with base_url=, that is HAMES_API_KEY."
        )
    plain = {
        name: value.total_seconds() if isinstance(value, datetime.timedelta) else value
        for name, value in settings.items()
    }
    return check(plain, "hames.Session")
