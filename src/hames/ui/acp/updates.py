"""Convert a tree's events to ACP session updates.

The root's text and reasoning are message chunks. Its cells, gates and sub-agents are tool calls.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from hames.journal import Delta, Event, new_id
from hames.journal import events as e
from hames.models import Call
from hames.models.adapter import arguments_of
from hames.ui.progress import notice_for
from hames.wire.text import clip, code_in, fenced, one_line

_LIVE_OUTPUT = 4000  # characters, from the end
_CHILD_DIFFS = 50

Update = Any  # one of the SDK's session updates


@dataclass
class _Cell:
    id: str
    code: str
    output: str = ""


@dataclass
class _Child:
    name: str
    cwd: str
    task: str = ""
    diffs: list[Any] = field(default_factory=list)


class Updates:
    """An event listener that sends updates. A client without notices gets them as tool calls."""

    def __init__(
        self, send: Callable[[Update], None], root: str, cwd: str, *, notices: bool
    ) -> None:
        self._send, self._root, self._cwd, self._notices = send, root, cwd, notices
        self._message = new_id()
        self._streamed = {"text": "", "reasoning": ""}
        self._cells: dict[str, _Cell] = {}  # by the call's id
        self._used: set[str] = set()
        self._running: _Cell | None = None
        self._children: dict[str, _Child] = {}

    def __call__(self, session: str, event: Event | Delta) -> None:
        if session == self._root:
            self._of_root(event)
        else:
            self._of_child(session, event)

    def replay(self, event: Event) -> None:
        """Send one of the root's past events, to a client that is loading the session."""
        if isinstance(event, e.Received) and event.source == "user":
            self._send(schema.UserMessageChunk(content=_text(event.text), message_id=event.id))
        elif not isinstance(event, e.Notice):
            self._of_root(event)

    def notice(self, text: str, severity: str = "info") -> None:
        title = one_line(text, 200)
        more = text if text != title else None
        if self._notices:
            self._send(schema.SessionUpdateNotice(severity=severity, title=title, description=more))
        else:
            status = "completed" if severity == "info" else "failed"
            self._start(new_id(), title, "other", status, [_block(text)] if more else [])

    def _of_root(self, event: Event | Delta) -> None:
        match event:
            case Delta(kind="text" | "reasoning"):
                self._streamed[event.kind] += event.text
                self._say(event.kind, event.text)
            case Delta(kind="void"):
                self._next_message()
            case Delta(kind="output") if cell := self._running:
                cell.output = (cell.output + event.text)[-_LIVE_OUTPUT:]
                self._change(cell.id, content=[_fenced(cell.code, "python"), _fenced(cell.output)])
            case e.Replied():
                for kind in ("reasoning", "text"):
                    whole = getattr(event.message, kind)
                    shown = self._streamed[kind]
                    self._say(kind, whole[len(shown) :] if whole.startswith(shown) else "")
                self._next_message()
                for call in event.message.calls:
                    self._announce(call, event.seq)
            case e.CellStarted() if cell := self._cells.get(event.call):
                self._running = cell
                self._change(cell.id, status="in_progress")
            case e.CellEnded() if cell := self._cells.pop(event.call, None):
                self._running = None
                self._finish(cell, event)
            case e.GateRan():
                status = "completed" if event.passed else "failed"
                title = f"Gate: {one_line(event.command)}"
                self._start(new_id(), title, "execute", status, [_fenced(event.text)])
            case e.Ended():
                self._next_message()  # an interrupted reply is not continued
            case e.Renamed():
                self._send(schema.SessionInfoUpdate(title=event.name))
            case _ if text := notice_for(event):
                self.notice(text, _severity(event))

    def _of_child(self, id: str, event: Event | Delta) -> None:
        if isinstance(event, Delta):
            return
        if (child := self._children.get(id)) is None:
            if isinstance(event, e.Started):
                child = _Child(event.name, event.cwd)
            elif isinstance(event, e.Delivered | e.Resumed | e.CellStarted):
                child = _Child(id, self._cwd)  # from before the session was loaded
            else:
                return  # an old child that is still idle
            self._children[id] = child
            self._start(id, f"Sub-agent {child.name}", "think", "pending", [])
        match event:
            case e.Received() if event.wakes_stopped:
                child.task = clip(event.text, 2000)
            case e.Delivered() | e.Resumed():
                self._show(id, "in_progress")
            case e.CellStarted():
                self._show(id, "in_progress", _fenced(clip(event.code, 2000), "python"))
            case e.CellEnded():
                child.diffs = [*child.diffs, *_diffs(event, child.cwd)][-_CHILD_DIFFS:]
            case e.Ended():
                status = "completed" if event.status == "done" else "failed"
                self._show(id, status, _block(clip(event.text, _LIVE_OUTPUT)))
            case _ if (text := notice_for(event)) and _severity(event) != "info":
                self.notice(f"[{child.name}] {text}", _severity(event))

    def _show(self, id: str, status: str, *latest: Any) -> None:
        child = self._children[id]
        task = [_block(child.task)] if child.task else []
        self._change(id, status=status, content=[*task, *child.diffs, *latest])

    def _say(self, kind: str, text: str) -> None:
        if text:
            chunk = schema.AgentMessageChunk if kind == "text" else schema.AgentThoughtChunk
            self._send(chunk(content=_text(text), message_id=f"{self._message}-{kind}"))

    def _next_message(self) -> None:
        self._message = new_id()
        self._streamed = {"text": "", "reasoning": ""}

    def _announce(self, call: Call, seq: int) -> None:
        code = code_in(call.arguments)
        if code == call.arguments:  # no cell, as with tools=shell
            code = f"{call.name}({code})"
        # Some servers number their calls afresh after a compaction.
        id = f"{call.id}-{seq}" if call.id in self._used else call.id
        self._used.add(id)
        self._cells[call.id] = _Cell(id, code)
        content = [_fenced(code, "python")]
        title = one_line(code) or call.name
        given = json.loads(arguments_of(call))
        self._start(id, title, "execute", "pending", content, name=call.name, raw_input=given)

    def _finish(self, cell: _Cell, event: e.CellEnded) -> None:
        diffs = list(_diffs(event, self._cwd))
        images = [
            schema.ContentToolCallContent(
                content=schema.ImageContentBlock(data=image.data, mime_type=image.media_type)
            )
            for image in event.images
        ]
        paths = dict.fromkeys(diff.path for diff in diffs)
        self._change(
            cell.id,
            status="completed" if event.status == "ok" else "failed",
            content=[_fenced(cell.code, "python"), _fenced(event.text), *diffs, *images],
            locations=[schema.ToolCallLocation(path=path) for path in paths] or None,
            raw_output={"status": event.status, "output": event.text},
        )

    def _start(
        self, id: str, title: str, kind: Any, status: Any, content: list[Any], **more: Any
    ) -> None:
        self._send(
            schema.ToolCallStart(
                tool_call_id=id, title=title, kind=kind, status=status, content=content, **more
            )
        )

    def _change(self, id: str, **fields: Any) -> None:
        self._send(schema.ToolCallProgress(tool_call_id=id, **fields))


def merge(earlier: Update, later: Update) -> bool:
    """Merge `later` into an unsent update if possible. Return whether it was merged."""
    if type(earlier) is not type(later):
        return False
    if isinstance(later, schema.AgentMessageChunk | schema.AgentThoughtChunk):
        if same := earlier.message_id == later.message_id:
            earlier.content.text += later.content.text
        return bool(same)
    if isinstance(later, schema.ToolCallProgress) and later.status is None:
        if same := earlier.tool_call_id == later.tool_call_id:
            earlier.content = later.content
        return bool(same)
    return False


def _diffs(event: e.CellEnded, cwd: str) -> Iterator[schema.FileEditToolCallContent]:
    """Yield a diff for each hunk. Journals keep only the lines around a change."""
    for diff in event.diffs:
        head, *hunks = re.split(r"^@@ .* @@.*\n", diff, flags=re.M)
        path = os.path.expanduser(head.partition("\n")[0].removeprefix("--- "))
        for hunk in hunks:
            lines = hunk.removesuffix("\n").split("\n")
            old, new = (
                "".join(f"{line[1:]}\n" for line in lines if line.startswith((" ", mark)))
                for mark in "-+"
            )
            yield schema.FileEditToolCallContent(
                path=os.path.normpath(os.path.join(cwd, path)), old_text=old, new_text=new
            )


def _severity(event: Event | Delta) -> str:
    if isinstance(event, e.Notice):
        return event.kind if event.kind in ("info", "error") else "warning"
    return "warning" if isinstance(event, e.Tampered | e.Flagged) else "info"


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def _block(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=_text(text))


def _fenced(text: str, language: str = "") -> schema.ContentToolCallContent:
    return _block(fenced(text, language))
