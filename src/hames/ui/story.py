"""Turn a session's events into display blocks, for both the chat and the exports."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from hames.agent.gist import gist_of
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.journal.changes import summary
from hames.journal.questions import PLAN, SCOPES, described
from hames.models import Image
from hames.ui.progress import notice_for
from hames.ui.terminal import span
from hames.wire.text import one_line

Kind = Literal["user", "message", "reply", "thought", "cell", "note", "aside", "summary", "list"]

ENDINGS = {
    "error": "Failed",
    "limit": "Stopped at a limit",
    "gate_failed": "A gate still fails",
    "blocked": "Blocked",
}
_DRAFTS: dict[str, Kind] = {"text": "reply", "reasoning": "thought", "code": "cell"}
_NOTICE_TONES = {
    "error": "bad",
    "host": "bad",
    "warning": "warning",
    "retry": "warning",
    "git": "warning",
}
_LIVE_OUTPUT = 20_000  # characters of a running cell's output; its result then replaces them


@dataclass(eq=False, slots=True)
class Block:
    """One item of a transcript. For a cell, `text` is its code and `detail` its output.

    Under its title, an aside has Markdown, a summary plain text, and a list lines that are cut.
    """

    kind: Kind
    text: str
    title: str = ""
    detail: str = ""
    # A cell's status, "writing" or "running". A note's tone: "good", "warning" or "bad".
    status: str = ""
    time: float = 0.0
    seconds: float = 0.0
    diffs: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    failed: tuple[e.FailedCommand, ...] = ()
    hint: str = ""  # for the chat alone. A note that has one shows the start of its detail

    @property
    def repeats_diff(self) -> bool:
        """Whether a cell's output says no more than one of its diffs."""
        return self.detail.strip() in map(str.strip, self.diffs)


class Story:
    """Builds blocks from events in order.

    It may start mid-session; `prepend` adds earlier events.
    """

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.blocks: list[Block] = []
        self.inbox: dict[str, e.Received] = {}
        self.cell: Block | None = None  # the one that runs
        self.command: Block | None = None  # the user's own, while it runs
        self.progress = ""
        self._drafts: dict[str, Block] = {}  # the streaming reply's blocks, by kind of delta
        self._orphans: list[Event] = []  # those whose matching event is not loaded yet
        self.began = 0.0  # when the current run started
        self.ended = 0.0  # when the last one did
        self._questions: dict[str, e.Question] = {}
        self.under_way = False  # a run has begun and not ended
        for event in events:
            self.add(event)

    def prepend(self, events: list[Event]) -> int:
        """Add earlier events. Returns the number of blocks that they made."""
        earlier = Story([*events, *self._orphans])
        self.blocks[:0] = earlier.blocks
        self._orphans = earlier._orphans
        return len(earlier.blocks)

    @property
    def draft(self) -> Block | None:
        """The block that the model is writing now."""
        return next(reversed(self._drafts.values()), None)

    @property
    def answer(self) -> str:
        return next((block.text for block in reversed(self.blocks) if block.kind == "reply"), "")

    def add(self, event: Event | Delta) -> None:
        if not isinstance(event, Delta):
            self.progress = ""
        if isinstance(event, e.Delivered | e.Replied | e.CellStarted | e.Resumed):
            self.under_way = True
            self.began = self.began or event.time
        elif isinstance(event, e.Branched | e.Forked):
            self.under_way = False
            self.began = 0.0
            if self.cell and isinstance(event, e.Forked):  # it goes on in the original
                self.cell.status = "cut off"
        match event:
            case Delta():
                self._stream(event)
            case e.Received():
                self.inbox[event.id] = event
            case e.Withdrawn():
                self.inbox.pop(event.id, None)
            case e.Delivered():
                if missing := tuple(id for id in event.ids if id not in self.inbox):
                    self._orphans.append(e.Delivered(missing, 0))
                self.blocks += [
                    _message_block(self.inbox.pop(id)) for id in event.ids if id in self.inbox
                ]
            case e.Replied():
                self._finish_draft("reasoning", "thought", event.message.reasoning, event)
                self._finish_draft("text", "reply", event.message.text, event)
                self._drop_drafts()
            case e.CellStarted():
                self.cell = Block("cell", event.code, status="running", time=event.time)
                self.blocks.append(self.cell)
            case e.CellEnded():
                self._end_cell(event)
            case e.Ended():
                self._keep_cut_off()
                self._drop_drafts()
                self._end_run(event)
            case e.Opened():
                self._drop_drafts()
                self.began = 0.0
                if self.cell:
                    self.cell.status = "cut off"
            case e.Question():
                self._questions[event.id] = event
            case e.QuestionClosed():
                if not (question := self._questions.pop(event.id, None)):
                    self._orphans.append(event)
                elif question.topic != PLAN:  # a decision on a plan comes as a message
                    self.blocks.append(_answered(question, event))
            case e.Reviewed():
                early = "" if event.status == "done" else f" ended early ({event.status})"
                self.blocks.append(Block("aside", event.text, f"Review{early}", time=event.time))
            case _ if note := _note(event):
                self.blocks.append(note)

    def _stream(self, delta: Delta) -> None:
        if delta.kind == "void":
            self._drop_drafts()
            if self.cell:
                self.cell.detail = ""
        elif delta.kind == "progress":
            self.progress = delta.text
        elif delta.kind in ("output", "shell"):
            if block := self.cell if delta.kind == "output" else self.command:
                block.detail = (block.detail + delta.text)[-_LIVE_OUTPUT:]
        elif draft := self._drafts.get(delta.kind):
            draft.text += delta.text
        else:
            if thought := self._drafts.get("reasoning"):
                thought.status = ""
            self._drafts[delta.kind] = Block(_DRAFTS[delta.kind], delta.text, status="writing")
            self.blocks.append(self._drafts[delta.kind])

    def _finish_draft(self, delta: str, kind: Kind, text: str, event: e.Replied) -> None:
        """Finish a draft block in place, so that the reader's scroll position holds."""
        if not text.strip():
            return
        if not (block := self._drafts.pop(delta, None)):
            later = self._drafts.get("text")
            place = self.blocks.index(later) if later else len(self.blocks)
            self.blocks.insert(place, block := Block(kind, ""))
        block.text = text
        block.status = ""
        block.time = event.time

    def _keep_cut_off(self) -> None:
        """Keep an interrupted reply on screen, since people interrupt to answer what they read."""
        if (reply := self._drafts.get("text")) and reply.text.strip():
            del self._drafts["text"]
            reply.status = "cut off"
            self.blocks.append(Block("note", "This reply was cut off, so the model won't see it."))

    def _drop_drafts(self) -> None:
        while self._drafts:
            draft = self._drafts.popitem()[1]
            places = range(len(self.blocks) - 1, -1, -1)
            del self.blocks[next(place for place in places if self.blocks[place] is draft)]

    def _end_cell(self, event: e.CellEnded) -> None:
        cell = self.cell
        self.cell = None
        if cell:
            cell.status, cell.detail, cell.seconds = event.status, event.text, event.seconds
            cell.diffs, cell.images, cell.failed = event.diffs, event.images, event.failed
        elif event.status == "skipped":
            self.blocks.append(Block("note", event.text.strip("[]"), status="warning"))
        else:
            self._orphans.append(event)

    def _end_run(self, event: e.Ended) -> None:
        began = self.began
        self.began, self.ended = 0.0, event.time
        self.under_way = False
        if event.status == "interrupted":
            self.blocks.append(Block("note", event.text or "Interrupted.", status="warning"))
        elif event.status != "done":
            self.blocks.append(
                Block("note", f"{ENDINGS[event.status]}: {event.text}", status="bad")
            )
        else:
            if event.answer and event.text.strip() not in ("", self.answer.strip()):
                self.blocks.append(Block("reply", event.text, time=event.time))
            if began and event.time - began >= 30:
                self.blocks.append(Block("note", f"Done in {span(event.time - began)}."))


def _message_block(message: e.Received) -> Block:
    if message.source == "user" or (message.wakes_stopped and message.source == "agent"):
        title = "" if message.source == "user" else message.label
        names = [part.name for part in message.inputs] + ["an image"] * len(message.images)
        attached = f"attached: {', '.join(names)}" if names else ""
        return Block("user", message.text, title, attached, "", message.time, images=message.images)
    return Block("message", message.text, message.label or message.source, time=message.time)


def _answered(question: e.Question, closed: e.QuestionClosed) -> Block:
    if question.access:
        asked = one_line(described(question.access), 500)
        scopes = {str(scope): words for scope, words in SCOPES.items()}
        allowed = f"Allowed {scopes.get(closed.text)}"
        how = allowed if closed.outcome == "allowed" else closed.outcome.capitalize()
        reason = f" ({closed.text})" if closed.outcome == "denied" and closed.text else ""
        text = f"{how}: {asked}{reason}"
    else:
        reply = closed.text if closed.outcome == "answered" else f"({closed.outcome})"
        text = f"{one_line(question.text, 500)} → {reply}"
    return Block("note", text, status="asked", time=closed.time)


def _note(event: Event) -> Block | None:
    text = notice_for(event)
    detail = ""
    tone = hint = ""
    match event:
        case e.Notice():
            tone = _NOTICE_TONES.get(event.kind, "")
        case e.GateRan():
            detail = event.text
            tone = "good" if event.passed else "bad"
        case e.Compacted():
            detail = event.summary
        case e.Tampered() | e.Flagged():
            tone = "warning"
        case e.Goal():
            tone = {"complete": "good", "blocked": "bad"}.get(event.status, "")
        case e.Changed():
            text, _, detail = summary(event).partition("\n")
            tone = "warning" if event.unknown else ""
            hint = f"/diff turn {event.turn}" if event.files else ""
        case e.Tasks() if event.tasks and all(each.status == "done" for each in event.tasks):
            text = "All tasks are done."
            detail = "\n".join(each.text for each in event.tasks)
            tone = "good"
        case e.Branched():
            text = "The conversation was moved to this point."
        case e.Forked():
            text = f"Forked from session {event.origin}."
        case e.Scheduled() if not event.paused:
            kind = "Heartbeat" if event.heartbeat else "Schedule"
            text = f"{kind} ({event.when}): {one_line(event.text)}"
    return (
        Block("note", text, detail=detail, status=tone, time=event.time, hint=hint)
        if text
        else None
    )


def gist(cell: Block) -> str:
    """Summarise a cell in one line: its edits, its command, or its first real line."""
    if cell.diffs:
        paths = (diff.partition("\n")[0].removeprefix("--- ") for diff in cell.diffs)
        return one_line(f"edit {', '.join(dict.fromkeys(paths))}", 300)
    return gist_of(cell.text)


def failure_reason(cell: Block) -> str:
    """Say why a cell failed: its exception, its last command's exit code, or its status."""
    end = cell.detail[-4000:].rstrip()
    if cell.status == "error":
        return ["error", *re.findall(r"(?m)^[\w.]*(?:Error|Exception|Exit)\b.*", end)][-1]
    if cell.status != "ok":
        return cell.status
    if cell.failed:
        return f"exit {cell.failed[-1].exit_code}"
    # Journals of version 1 have it only in the output.
    return f"exit {code[1]}" if (code := re.search(r"\[exit code (-?[1-9]\d*)\]$", end)) else ""


def diff_lines(diff: str) -> list[tuple[str, str]]:
    """Pair each line of a unified diff with its role: file, hunk, added, removed or context."""
    roles = {"+": "added", "-": "removed", "@": "hunk"}
    found = []
    in_hunk = False
    for line in diff.rstrip("\n").split("\n"):
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
        found.append((roles.get(line[:1], "context") if in_hunk else "file", line))
    return found


def diffstat(diffs: Iterable[str]) -> tuple[int, int]:
    roles = [role for diff in diffs for role, _ in diff_lines(diff)]
    return roles.count("added"), roles.count("removed")
