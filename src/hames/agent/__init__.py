"""What an agent does: the loop and its next step, cells, compaction, family, budgets and gates.

Follow a prompt through `opening` → `Session.receive` → `loop.run` → `step.next_step` → `turn`
and `cells`. What a kernel may ask for is listed in `requests`.
"""

from hames.agent.inputs import Attachment
from hames.agent.opening import Opening, open_tree, take_up
from hames.agent.session import Session
from hames.agent.tree import Listener, Tree

__all__ = ["Attachment", "Listener", "Opening", "Session", "Tree", "open_tree", "take_up"]
