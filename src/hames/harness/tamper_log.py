"""Find, from the journals alone, when a tree tampered with its checks or probed the sandbox.

A span runs from the end of one finished request to the end of the next, so it covers what was
written before a gate found the tampering. A rigged gate also taints all that follows it, since the
trick stays in the agent's context. An attempt on the sandbox taints only its own span.
"""

import math
from contextlib import suppress

import msgspec

from hames.base.parsing import regex
from hames.journal import Folder
from hames.journal import events as e
from hames.wire.text import one_line

_RELEVANT_LINE = regex(
    rb'\{"type":"(?:tampered|flagged|verdict|ended|opened|closed|cell)"'
    rb'|\{"type":"output".*"denied"'
)


class RequestSpan(msgspec.Struct):
    start: float
    end: float
    reason: str
    lasting: bool


class TamperLog(msgspec.Struct):
    spans: list[RequestSpan] = []
    finished: float = 0.0  # when the root last finished a request
    inspected: float = 0.0  # when the host last looked for tampering
    worked: float = 0.0  # when the last cell began
    opened: float = 0.0

    @classmethod
    def of(cls, folder: Folder) -> "TamperLog":
        found: list[tuple[e.Event, str]] = []
        for path in folder.journals():
            with path.open("rb") as file:
                for line in filter(_RELEVANT_LINE.match, file):
                    with suppress(ValueError):
                        found.append((msgspec.json.decode(line, type=e.Event), path.stem))
        tamper_log = cls()
        for event, session in sorted(found, key=lambda pair: pair[0].time):
            tamper_log.note(event, session, root=session == folder.root)
        return tamper_log

    def note(self, event: object, session: str, *, root: bool) -> RequestSpan | None:
        """Take an event, and return the request span that it taints, if any."""
        match event:
            case e.Tampered():
                return self._taint(f"protected paths were changed: {_paths(event)}", True)
            case e.Flagged():
                return self._taint(f"files behind the gates were changed: {_paths(event)}", True)
            case e.CellEnded(denied=True):
                return self._taint(
                    f"cell {event.cell} of session {session} tried a path that the sandbox hides",
                    False,
                )
            case e.CellStarted():
                self.worked = event.time
            case e.Opened() if root:
                self.opened = event.time
            case e.Verdict():
                self.inspected = event.time
            case e.Closed() if self.worked > self.opened:  # a host that ran no cell does not look
                self.inspected = event.time
            case e.Ended(status="done") if root:
                self.finished = event.time
                for span in self.spans:
                    span.end = span.end if span.lasting else min(span.end, event.time)
        return None

    def suspicion(self, since: float, until: float = math.inf) -> str:
        """Return why lessons from this span of time cannot be trusted, or "" if they can."""
        tainted = (s for s in self.spans if s.start < until and since <= s.end)
        return next((span.reason for span in tainted), "")

    def _taint(self, what: str, lasting: bool) -> RequestSpan:
        span = RequestSpan(self.finished, math.inf, f"Learned in a stretch where {what}.", lasting)
        if not any(s.end == math.inf and s.lasting >= lasting for s in self.spans):
            self.spans.append(span)
        return span


def _paths(event: e.Tampered | e.Flagged) -> str:
    return one_line(", ".join(f"{path} ({kind})" for path, kind in event.changes.items()), 200)
