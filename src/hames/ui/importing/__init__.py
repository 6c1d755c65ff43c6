"""`hames import`: convert Prime Agent's sessions and harness state.

prime.py reads and checks its files, events.py turns a session into a journal, and importer.py
writes a whole tree or nothing. Kernel snapshots are pickles, and are never opened.
"""

from hames.ui.importing.importer import Imported, import_state, import_tree
from hames.ui.importing.prime import Source

__all__ = ["Imported", "Source", "import_state", "import_tree"]
