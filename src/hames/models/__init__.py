"""Talking to models: `Models` finds a model's server and calls it.

calls.py has the retries, the fallback and the price; backends.py picks the way to the server; and
attempt.py makes one try. Each of the three protocols is an Adapter (adapter.py), which writes
requests, with a Reader (reader.py) for replies.
chatgpt/ adds a sign-in to the Responses protocol.
Other providers go through pydantic-ai: clouds.py connects, and bridge.py makes one try.
Importing this loads no HTTP library, no image library and no price catalog.
"""

from typing import TYPE_CHECKING

from hames.base.imports import on_first_use
from hames.models.endpoint import NO_MODEL, Endpoint, MissingKey, check_key, default_model, find_key
from hames.models.presets import GENERIC, Preset, providers
from hames.models.types import (
    Assistant,
    Call,
    Failure,
    Garbled,
    Image,
    Message,
    Model,
    ModelError,
    NoTools,
    OnDelta,
    Outage,
    Purpose,
    Reply,
    Request,
    Stop,
    Tool,
    ToolResult,
    Usage,
    User,
    Watcher,
)

if TYPE_CHECKING:
    from hames.models.calls import Facts, Models
    from hames.models.catalog import known_models
    from hames.models.images import prepare_image
else:  # those who only read journals need the types, and none of the adapters
    __getattr__ = on_first_use(
        __name__,
        {"calls": ["Facts", "Models"], "catalog": ["known_models"], "images": ["prepare_image"]},
    )

__all__ = [
    "GENERIC",
    "NO_MODEL",
    "Assistant",
    "Call",
    "Endpoint",
    "Facts",
    "Failure",
    "Garbled",
    "Image",
    "Message",
    "MissingKey",
    "Model",
    "ModelError",
    "Models",
    "NoTools",
    "OnDelta",
    "Outage",
    "Preset",
    "Purpose",
    "Reply",
    "Request",
    "Stop",
    "Tool",
    "ToolResult",
    "Usage",
    "User",
    "Watcher",
    "check_key",
    "default_model",
    "find_key",
    "known_models",
    "prepare_image",
    "providers",
]
