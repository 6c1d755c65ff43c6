"""Reading a model's tool call, to show it. Whether it may run is for `agent.tools` to say."""

import json

from hames.wire.text import encodable


def code_in(arguments: str) -> str:
    """The cell in a call's arguments; or else the arguments, as the model wrote them."""
    try:
        return encodable(str(json.loads(arguments, strict=False)["code"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        return arguments
