"""`hames --mode acp`: the Agent Client Protocol on stdin and stdout, with the official SDK.

agent.py answers the client's requests. Each of its sessions is a Conversation with an embedded
host; updates.py turns that tree's events into session updates, and links.py into the edges between
model calls that trainers ask for. stdio.py frames the messages.
"""

from hames.ui.acp.agent import serve

__all__ = ["serve"]
