"""The session's journal, as the model reads it."""

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

from hames.guest.link import link
from hames.wire.text import code_in, one_line


class Event(dict[str, Any]):
    """One event: a dict whose keys are also attributes. All have .type and .text."""

    index: int
    excerpt = ""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"this event has {', '.join(self)}, but no {name}") from None

    def __repr__(self) -> str:
        kind = self["type"] + (f" from {self['source']}" if "source" in self else "")
        kind += f" of cell {self['cell']}" if kind == "output" and "cell" in self else ""
        return f"history[{self.index}] {kind}: {self.excerpt or one_line(self['text'], 200)}"


class Events(list[Event]):
    def __repr__(self) -> str:
        return "\n".join(map(repr, self)) or "[]"


class History(Sequence[Event]):
    """Every event of this session, also those that compaction took out of your context.

        history.search(r"api.key|port \\d+")   # the matches, each showing its text
        history[12].text                       # one event whole; history[-5:] shows the latest
        history.output(7)                      # all that cell 7 printed, if it was cut

    Types: "message" (to you; .source is "user", "agent", "host"…), "reply" (your text and code),
    "output" (a cell's; .cell is its number), "compaction", and the host's bookkeeping.
    """

    def __init__(self) -> None:
        self._starts = array("q", [0])  # where each line starts, and where the last one ends

    def search(self, pattern: str | re.Pattern[str], *, limit: int = 50) -> list[Event]:
        """The latest `limit` events whose text matches a regex. Letter case is ignored."""
        regex = re.compile(pattern, re.I) if isinstance(pattern, str) else pattern
        found = Events()
        for event in self:
            if event.type in ("output", "message", "reply", "compaction", "preface"):
                text = event.text
                if event.get("spooled"):
                    text = self.output(event.cell)
                if match := regex.search(text):
                    before = text[max(match.start() - 150, 0) : match.start()].rpartition("\n")[2]
                    after = text[match.end() : match.end() + 250].partition("\n")[0]
                    event.excerpt = one_line(before + match[0] + after, 600)
                    found.append(event)
        # The cell that asks is in the journal already, and would always find itself.
        if found and found[-1].type == "reply" and "history.search" in found[-1].text:
            found.pop()
        if len(found) > limit:
            link.notes.append(f"{len(found)} events match; these are the latest limit={limit}.")
        return Events(found[-limit:])

    def output(self, cell: int) -> str:
        """All that a cell printed."""
        spool = Path(link.setup.files, f"output-{cell}.txt")
        if spool.exists():
            return spool.read_bytes().decode(errors="replace")
        for event in reversed(self):
            if event.type == "output" and event.get("cell") == cell:
                return str(event.text)
        raise ValueError(f"No cell {cell} has ended in this session.")

    def __len__(self) -> int:
        with open(link.setup.journal, "rb") as file:
            file.seek(self._starts[-1])
            for line in file:
                if line.endswith(b"\n"):
                    self._starts.append(self._starts[-1] + len(line))
        return len(self._starts) - 1

    def __iter__(self) -> Iterator[Event]:
        with open(link.setup.journal, "rb") as file:
            for index, line in zip(range(len(self)), file, strict=False):
                yield _event(index, line)

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> Events: ...
    def __getitem__(self, index: int | slice) -> Event | Events:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return Events(self[i] for i in chosen)
        with open(link.setup.journal, "rb") as file:
            file.seek(self._starts[chosen])
            return _event(chosen, file.readline())

    def __repr__(self) -> str:
        return f"<history of {len(self)} events; see help(history)>"


def _event(index: int, line: bytes) -> Event:
    try:
        event = Event(json.loads(line))
        if event["type"] == "reply":
            codes = [code_in(call["arguments"]) for call in event["message"].get("calls", [])]
            event["text"] = "\n".join([event["message"].get("text", ""), *codes]).strip()
    except (ValueError, TypeError, KeyError):
        event = Event(type="damaged")
    event.setdefault("text", "")
    event.index = index
    return event


history = History()
