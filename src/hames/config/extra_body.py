"""Read and check `extra_body`, the fields that a user adds to every request."""

import json
from typing import Any

from hames.config.errors import UsageError

_CONVERSATION = ("messages", "input", "prompt", "prefill", "conversation", "previous_response_id")
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# The fields that hames must control, each with what to do instead.
_RESERVED = {
    **dict.fromkeys(_CONVERSATION, "hames writes the conversation"),
    **dict.fromkeys(("system", "instructions"), "use the setting `instructions`"),
    **dict.fromkeys(("tools", "tool_choice", "functions"), "hames offers the tools"),
    **dict.fromkeys(("stream", "background", "n"), "hames reads one streamed reply"),
    **dict.fromkeys(_CAPS, "use the setting `max_output_tokens`"),
    "model": "use the setting `model`",
}


def json_or_text(text: str) -> Any:
    """Parse a command-line value as JSON if possible: `20` is a number, and `high` is text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def check_extra_body(fields: dict[str, Any]) -> None:
    for name in fields:
        if name in _RESERVED:
            raise UsageError(f"extra_body cannot set {name!r}: {_RESERVED[name]}.")
    try:
        json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"extra_body must be plain JSON: {error}.") from None
