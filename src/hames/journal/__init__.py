"""Sessions as stored: their events, the state folded from them, and the model's view of them.

`events` names every line; `catalog` finds sessions.
"""

from hames.journal import events
from hames.journal.events import Delta, Event
from hames.journal.folders import Busy, Folder, new_id
from hames.journal.journal import Journal, Syncer
from hames.journal.reading import (
    Folded,
    JournalError,
    lines,
    load,
    read,
    read_back,
    read_branch_back,
)
from hames.journal.state import State, children_of, fold, on_branch, totals_of
from hames.journal.view import BYTES_PER_TOKEN, View, host_note, render, text_tokens, tokens

__all__ = [
    "BYTES_PER_TOKEN",
    "Busy",
    "Delta",
    "Event",
    "Folded",
    "Folder",
    "Journal",
    "JournalError",
    "State",
    "Syncer",
    "View",
    "children_of",
    "events",
    "fold",
    "host_note",
    "lines",
    "load",
    "new_id",
    "on_branch",
    "read",
    "read_back",
    "read_branch_back",
    "render",
    "text_tokens",
    "tokens",
    "totals_of",
]
