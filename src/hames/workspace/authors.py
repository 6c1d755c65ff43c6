"""Trace one path through a session's changes, to find what it would be without them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from hames.workspace.records import Change
from hames.workspace.store import Entry

# both: someone else changed it after the agent. unsure: nobody knows who changed it.
Doubt = Literal["", "both", "unsure"]


class Original(NamedTuple):
    """What a path held before the session changed it, and any doubt about restoring that."""

    entry: Entry | None
    doubt: Doubt = ""


def original(then: Entry | None, changes: Iterable[Change], now: Entry | None) -> Original:
    """Trace a path from `then`, through the session's `changes`, to `now`.

    A state that the changes do not explain is someone else's. If the session had changed nothing
    at that point, that state becomes the original.
    """
    known = {then: Original(then)}
    state = then

    def reach(found: Entry | None) -> Original:
        if found != state and known.get(found) != Original(found):
            last = known[state].entry
            known[found] = Original(found) if last == state else Original(last, "both")
        return known[found]

    for change in changes:
        before = reach(change.before)
        if change.author == "rewind":  # it returns to a state whose past is known
            known.setdefault(change.after, before)
        elif change.author == "unsure":
            known[change.after] = Original(before.entry, before.doubt or "unsure")
        else:
            known[change.after] = before
        state = change.after
    return reach(now)
