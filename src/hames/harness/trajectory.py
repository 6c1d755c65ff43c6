"""A session's journal as the refiner reads it: numbered lines that it can cite."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hames.harness.changes import Evidence
from hames.harness.entries import without_secrets
from hames.harness.tamper_log import TamperLog
from hames.journal import Event, Folder, read
from hames.journal import events as e
from hames.wire.text import clip, one_line


@dataclass
class Trajectory:
    session: str
    lines: dict[int, str] = field(default_factory=dict)  # by the journal's line number
    began: float = 0.0
    suspicion: str = ""  # why nothing learned from it can be trusted

    @classmethod
    def of(cls, session: str, events: Iterable[Event], limit: int) -> "Trajectory":
        """Keep the first request and the latest events, in about `limit` characters."""
        told = []
        delivered = set[str]()
        for event in events:
            if isinstance(event, e.Delivered):
                delivered.update(event.ids)
            elif text := describe(event):
                told.append((event, text))
        # A message that was taken back, or rewound, had no part in what the agent did.
        told = [(m, text) for m, text in told if not isinstance(m, e.Received) or m.id in delivered]
        share = max(limit // max(len(told), 1), min(limit // 8, 1500))
        made = cls(session)
        room = limit
        for event, text in told[:1] + told[:0:-1]:
            # Code is what a skill is made from, so it is cut last.
            text = clip(text, max(share, limit // 6) if isinstance(event, e.CellStarted) else share)
            if (room := room - len(text) - 10) < 0 and made.lines:
                break
            made.lines[event.seq] = without_secrets(text)
        made.lines = dict(sorted(made.lines.items()))
        made.began = min((event.time for event, _ in told), default=0.0)
        return made

    @classmethod
    def read(cls, folder: Folder, limit: int = 60_000) -> "Trajectory":
        """Read the trajectory of a finished tree's root.

        Tampering by any of its agents taints it.
        """
        made = cls.of(folder.root, read(folder.journal(folder.root)), limit)
        made.suspicion = TamperLog.of(folder).suspicion(0.0)
        return made

    @property
    def text(self) -> str:
        return "\n".join(f"[{seq}] {text}" for seq, text in self.lines.items())

    def cite(self, seq: int) -> Evidence:
        return Evidence(self.session, seq, one_line(self.lines[seq], 300))


def describe(event: Event) -> str:
    match event:
        case e.Received() if event.delivery != "passive":
            return f"{event.source}: {event.text}"
        case e.Replied() if event.message.text:
            return f"assistant: {event.message.text}"
        case e.CellStarted():
            return f"cell: {event.code}"
        case e.CellEnded():
            return f"output ({event.status}): {event.text}"
        case e.GateRan():
            return f"gate `{event.command}` {'passed' if event.passed else 'failed'}: {event.text}"
        case e.Tampered() | e.Flagged():
            return f"host: files that the gates depend on were changed: {', '.join(event.changes)}"
        case e.Ended() if event.status != "done":
            return f"ended ({event.status}): {event.text}"
    return ""
