"""`hames export --format chat|atif`: journals as training data.

episodes.py finds and filters finished trees, and replays their journals. chat.py writes one line
for each model call, and atif.py one Harbor trajectory for each tree; files.py puts them on disk.
"""

from hames.ui.training.command import export

__all__ = ["export"]
