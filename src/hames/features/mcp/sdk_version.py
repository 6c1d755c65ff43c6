"""Which official SDK is installed. Another package may hold it back: verifiers needs 2.0.0."""

import importlib.metadata
import re

from hames.config import UsageError

_INSTALLED = importlib.metadata.version("mcp")
IS_OLD = [int(number) for number in re.findall(r"\d+", _INSTALLED)[:2]] < [2, 4]


def require_oauth() -> None:
    if IS_OLD:
        raise UsageError(
            f"Sign-in needs version 2.4 or later of the mcp package, and {_INSTALLED} is "
            "installed. Upgrade it, or give the server a token with `hames mcp add --header`."
        )
