"""A tree's host as its users see it: the operations, the client, and the result of a run.

`embed` runs a host in this process. `connect` and `join` (in `connecting`) go through `remote` to
a `server`, which they find by `discovery`. `background` is a host's own process, and `keeper`
starts it again. A `desk` answers for what is stored, where no tree is open. The names load on first
use, as `hames list` and the keeper need none of the agent.
"""

import importlib

TYPE_CHECKING = False  # spares the keeper's standby importing `typing`
if TYPE_CHECKING:
    from hames.host.client import Client, Embedded, embed
    from hames.host.connecting import connect, join, visit
    from hames.host.desk import Desk
    from hames.host.discovery import live_roots
    from hames.host.remote import Remote
    from hames.host.result import EXIT_CODES, Result, SessionStatus

__all__ = [
    "EXIT_CODES",
    "Client",
    "Desk",
    "Embedded",
    "Remote",
    "Result",
    "SessionStatus",
    "connect",
    "embed",
    "join",
    "live_roots",
    "visit",
]
_MODULES = {
    "discovery": ("live_roots",),
    "client": ("Client", "Embedded", "embed"),
    "desk": ("Desk",),
    "connecting": ("connect", "join", "visit"),
    "remote": ("Remote",),
    "result": ("EXIT_CODES", "Result", "SessionStatus"),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        name = "SessionStatus" if name == "Standing" else name  # its name in the first release
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"hames.host.{module}"), name)
        raise AttributeError(f"module 'hames.host' has no attribute {name!r}")
