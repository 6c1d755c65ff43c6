"""`hames import`: Prime Agent's sessions and harness state become hames's own.

prime.py reads and checks its files, events.py turns a session into a journal, and bringing.py
writes a whole tree, or nothing. Kernel snapshots are pickles, and are never opened.
"""

from hames.ui.importing.bringing import Imported, bring_state, bring_tree
from hames.ui.importing.prime import Source

__all__ = ["Imported", "Source", "bring_state", "bring_tree"]
