"""Record which model call led to which, in the form that verifiers and prime-rl read.

A call is known by the id in its X-ACP-Model-Request-ID header. Only answered calls are linked.
"""

from collections import defaultdict

from hames.journal import Delta, Event
from hames.journal import events as e

KEY = "ai.prime.acp/semantic-edges-v1"

_Cause = tuple[str, str]  # a call, and the kind of edge that leaves it


class Links:
    """An event listener that collects the edges between model calls."""

    def __init__(self) -> None:
        self._edges: list[dict[str, str]] = []
        self._last: dict[str, str] = {}  # by session, its latest turn
        # by session, the causes of its next turn
        self._causes: dict[str, dict[_Cause, None]] = defaultdict(dict)
        self._summary: dict[str, str] = {}
        self._unread: dict[tuple[str, str], _Cause] = {}

    def take(self) -> dict[str, list[dict[str, str]]]:
        """Return and clear the edges collected so far."""
        edges = self._edges
        self._edges = []
        return {"edges": edges}

    def __call__(self, session: str, event: Event | Delta) -> None:
        match event:
            case e.Replied() if event.request:
                for source, kind in self._causes.pop(session, {}):
                    self._link(source, event.request, kind)
                self._last[session] = event.request
                self._causes[session][event.request, "continuation"] = None
            case e.Charged(purpose="compact") if event.request:
                self._link(self._last.get(session), event.request, "compaction_attempt")
                self._summary[session] = event.request
            case e.Compacted() if summary := self._summary.pop(session, None):
                self._causes[session].pop((self._last.get(session, ""), "continuation"), None)
                self._causes[session][summary, "compaction"] = None
            case e.Charged() if event.request:
                self._link(self._last.get(session), event.request, f"hames:{event.purpose}_call")
                if event.purpose == "llm":
                    self._causes[session][event.request, "hames:llm_return"] = None
            case e.Received(source="agent" | "answer") if event.sender in self._last:
                first = event.wakes_stopped and session not in self._last
                kind = "subagent_call" if first else "agent_message"
                kind = "subagent_return" if event.source == "answer" else kind
                self._unread[session, event.id] = self._last[event.sender], kind
            case e.Delivered():
                for id in event.ids:
                    if cause := self._unread.pop((session, id), None):
                        self._causes[session][cause] = None
            case e.Withdrawn():  # an answer is withdrawn when a cell has taken it
                cause = self._unread.pop((session, event.id), None)
                if cause and cause[1] == "subagent_return":
                    self._causes[session][cause] = None

    def _link(self, source: str | None, target: str, kind: str) -> None:
        if source:
            edge = {"source_request_id": source, "target_request_id": target, "type": kind}
            self._edges.append(edge)
