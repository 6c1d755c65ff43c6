"""Talking to models: `Models` finds a model's server and calls it.

calls.py has the retries, the fallback and the price; attempt.py makes one try. Each of the three
protocols is an Adapter (adapter.py), which writes requests, with a Reader (reader.py) for replies.
Importing this loads no HTTP library, no image library and no price catalog.
"""

from hames.models.calls import Facts, Models
from hames.models.endpoint import Endpoint
from hames.models.images import prepare_image
from hames.models.types import (
    Assistant,
    Call,
    Failure,
    Image,
    Message,
    Model,
    ModelError,
    OnDelta,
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

__all__ = [
    "Assistant",
    "Call",
    "Endpoint",
    "Facts",
    "Failure",
    "Image",
    "Message",
    "Model",
    "ModelError",
    "Models",
    "OnDelta",
    "Purpose",
    "Reply",
    "Request",
    "Stop",
    "Tool",
    "ToolResult",
    "Usage",
    "User",
    "Watcher",
    "prepare_image",
]
