"""The core of an agent: sessions, the loop, model turns and cells. It knows no feature.

Follow a prompt through `opening` → `Session.receive` → `loop.run` → `policy.next_step` → `turn`
and `cells`. Features and extensions attach through `hooks`.
"""

from hames.agent.inputs import Attachment
from hames.agent.opening import Opening, close_tree, open_tree, recover
from hames.agent.session import Hames, Listener, Session, Tree

__all__ = [
    "Attachment",
    "Hames",
    "Listener",
    "Opening",
    "Session",
    "Tree",
    "close_tree",
    "open_tree",
    "recover",
]
