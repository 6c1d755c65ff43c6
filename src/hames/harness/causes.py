"""Detect the events that justify an automatic refinement."""

import re
from collections import Counter

import msgspec

from hames.base.parsing import regex
from hames.journal import Event
from hames.journal import events as e
from hames.wire.text import one_line

REPEATS = 3
_CORRECTION = (
    r"(?i)^\W*(no[,.!:;]|nope\b|wrong\b|actually\b|stop[,.!]|not (that|like|what)\b|don['’]?t\b(?! "
    r"(worry|forget))|do not\b|never\b(?! mind)|always\b|remember\b|nein[,.!]|non[,.!]|нет[,.!]"
    r"|아니|不对|不是|错了|違う|違います|いいえ)"
    r"|\b((that|this|it)(['’]s| is| was) (wrong|incorrect|not (right|correct|what))"
    r"|i (already |just )?(told you|said|asked you)|you (should(n['’]t| not)? have|forgot|were "
    r"(told|supposed))|from now on|next time|in (the )?future,)|틀렸|앞으로는"
)
_EXIT_CODE = regex(r"exit.code.[1-9]")
_ERROR = regex(r"^[\w.]*(?:Error|Exception)\b.*|^.*: command not found$", re.M)


class Causes(msgspec.Struct):
    """Collects causes from a session's events.

    A cause is reported once its outcome is on record.
    """

    found: list[str] = []
    failures: Counter[str] = msgspec.field(default_factory=Counter)
    recovered: int = 0  # cells that have worked since a failure last repeated
    gate_failed: bool = False

    def note(self, event: Event, *, answered: bool) -> str:
        """Take an event, and return the reason if it is time to refine.

        `answered` means that the model has had a turn.
        """
        is_due = False
        match event:
            case e.Received(source="user") if answered and re.search(_CORRECTION, event.text[:500]):
                self.found.append(f"The user corrected the agent: {one_line(event.text, 150)}")
            case e.CellEnded() if failure := _failure(event):
                self.failures[key := re.sub(r"\d+", "#", failure)] += 1
                self.recovered = 0
                if self.failures[key] == REPEATS:
                    self.found.append(f"A failure came {REPEATS} times: {failure}")
            case e.CellEnded(status="ok"):
                self.recovered += 1
                is_due = self.recovered >= 5
            case e.Verdict() if event.gates:
                if event.passed and self.gate_failed:
                    self.found.append("The gates went from failing to passing.")
                self.gate_failed = not event.passed
            case e.Ended():
                is_due = event.status in ("done", "gate_failed", "blocked")
        if not is_due:
            return ""
        reason = " ".join(self.found[-5:])
        self.found = []
        return reason


def _failure(event: e.CellEnded) -> str:
    if event.status in ("timeout", "died"):
        return f"the cell's status is {event.status}"
    # A cell that merely prints a log has not failed, but one whose command did has.
    failed = event.status == "error" or _EXIT_CODE.search(event.text[-3000:])
    found = _ERROR.findall(event.text[-3000:]) if failed else []
    return one_line(found[-1], 150) if found else ""
