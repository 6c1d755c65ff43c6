"""`hames --mode acp`: the Agent Client Protocol on stdin and stdout, with the official SDK.

agent.py answers the client's requests, and audience.py says who and what that client is. Each
session is a Conversation with an embedded host. updates.py turns its events into session updates,
changes.py shows its changed files, questions.py puts its questions as dialogs.py words them, and
options.py holds what the user can choose. links.py records which model call led to which, and
stdio.py frames the messages.
"""

from hames.ui.acp.agent import serve

__all__ = ["serve"]
