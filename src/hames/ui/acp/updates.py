"""Convert a tree's events to ACP session updates.

The root's text and reasoning are message chunks. Its cells, gates, sub-agents and questions
are tool calls, and its task list is a plan.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from hames.host import SessionStatus
from hames.journal import Delta, Event, new_id
from hames.journal import events as e
from hames.journal.tasks import as_checklist
from hames.models import Call
from hames.models.adapter import arguments_of
from hames.ui.acp import dialogs
from hames.ui.acp.blocks import code_block, diff_blocks, markdown_block
from hames.ui.progress import notice_for
from hames.wire.text import clip, code_in, one_line

_LIVE_OUTPUT = 4000  # characters, from the end
_CHILD_DIFFS = 50
_TASK_STATUSES: dict[e.TaskStatus, Any] = {
    "pending": "pending",
    "doing": "in_progress",
    "done": "completed",
}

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
    checklist: str = ""
    diffs: list[Any] = field(default_factory=list)


class Updates:
    """An event listener that sends updates. A client without notices gets them as tool calls."""

    def __init__(
        self, send: Callable[[Update], None], root: str, cwd: str, *, notices: bool
    ) -> None:
        self._send, self._root, self.cwd, self._notices = send, root, cwd, notices
        self._message = new_id()
        self._streamed = {"text": "", "reasoning": ""}
        self._cells: dict[str, _Cell] = {}  # by the call's id
        self._used: set[str] = set()
        self._running: _Cell | None = None
        self._children: dict[str, _Child] = {}  # those that have a tool call
        self._earlier: dict[str, _Child] = {}  # those from before the session was loaded
        self._questions: dict[str, list[Any]] = {}  # the content of each that is shown and open

    def __call__(self, session: str, event: Event | Delta) -> None:
        if session == self._root:
            self._of_root(event)
        else:
            self._of_child(session, event)

    def adopt(self, sessions: Sequence[SessionStatus]) -> None:
        """Learn what the events so far have not told of a tree. The root comes first."""
        root, *children = sessions
        self.cwd = root.cwd if root.worktree else self.cwd
        self._earlier = {each.id: _Child(each.name or each.id, each.cwd) for each in children}

    def replay(self, event: Event) -> None:
        """Send one of the root's past events, to a client that is loading the session."""
        if isinstance(event, e.Received) and event.source == "user":
            text = schema.TextContentBlock(text=event.text)
            self._send(schema.UserMessageChunk(content=text, message_id=event.id))
        elif isinstance(event, e.Question):
            self._questions.pop(event.id, None)
            self.show_question(event)
        elif not isinstance(event, e.Notice):
            self._of_root(event)

    def child_name(self, id: str) -> str:
        """Empty for the root."""
        child = self._children.get(id) or self._earlier.get(id)
        return "" if id == self._root else child.name if child else id

    def show_question(self, question: e.Question) -> None:
        if question.id not in self._questions:
            fields = dialogs.tool_call(question, self.child_name(question.asker))
            self._questions[question.id] = fields["content"]
            self._send(schema.ToolCallStart(**fields))

    def say(self, markdown: str) -> None:
        """Send a message of hames's own, which stays in the thread as a notice may not."""
        text = schema.TextContentBlock(text=f"{markdown}\n\n")
        self._send(schema.AgentMessageChunk(content=text, message_id=new_id()))

    def notice(self, text: str, severity: str = "info") -> None:
        title = one_line(text, 200)
        more = text if text != title else None
        if self._notices:
            self._send(schema.SessionUpdateNotice(severity=severity, title=title, description=more))
        else:
            status = "completed" if severity == "info" else "failed"
            self.start(new_id(), title, "other", status, [markdown_block(text)] if more else [])

    def _of_root(self, event: Event | Delta) -> None:
        match event:
            case Delta(kind="text" | "reasoning"):
                self._streamed[event.kind] += event.text
                self._chunk(event.kind, event.text)
            case Delta(kind="void"):
                self._next_message()
            case Delta(kind="output") if cell := self._running:
                cell.output = (cell.output + event.text)[-_LIVE_OUTPUT:]
                self.change(
                    cell.id, content=[code_block(cell.code, "python"), code_block(cell.output)]
                )
            case e.Replied():
                for kind in ("reasoning", "text"):
                    whole = getattr(event.message, kind)
                    shown = self._streamed[kind]
                    self._chunk(kind, whole[len(shown) :] if whole.startswith(shown) else "")
                self._next_message()
                for call in event.message.calls:
                    self._announce(call, event.seq)
            case e.CellStarted() if cell := self._cells.get(event.call):
                self._running = cell
                self.change(cell.id, status="in_progress")
            case e.CellEnded() if cell := self._cells.pop(event.call, None):
                self._running = None
                self._finish(cell, event)
            case e.GateRan():
                status = "completed" if event.passed else "failed"
                title = f"Gate: {one_line(event.command)}"
                self.start(new_id(), title, "execute", status, [code_block(event.text)])
            case e.Ended():
                self._next_message()  # an interrupted reply is not continued
            case e.Renamed():
                self._send(schema.SessionInfoUpdate(title=event.name))
            case e.QuestionClosed() if content := self._questions.pop(event.id, None):
                status = "completed" if event.outcome in ("answered", "allowed") else "failed"
                content = [*content, markdown_block(dialogs.ending(event))]
                self.change(dialogs.call_id(event.id), status=status, content=content)
            case e.Tasks():
                self._send(_plan(event.tasks))
            case e.Reviewed():
                self.say(notice_for(event) or "")
            case _ if text := notice_for(event):
                self.notice(text, _severity(event))

    def _of_child(self, id: str, event: Event | Delta) -> None:
        if isinstance(event, Delta):
            return
        if (child := self._children.get(id)) is None:
            if isinstance(event, e.Started):
                child = _Child(event.name, event.cwd)
            elif isinstance(event, e.Delivered | e.Resumed | e.CellStarted):
                child = self._earlier.get(id) or _Child(id, self.cwd)
            else:
                return  # an old child that is still idle
            self._children[id] = child
            self.start(id, f"Sub-agent {child.name}", "think", "pending", [])
        match event:
            case e.Received() if event.wakes_stopped:
                child.task = clip(event.text, 2000)
            case e.Delivered() | e.Resumed():
                self._show(id, "in_progress")
            case e.CellStarted():
                self._show(id, "in_progress", code_block(clip(event.code, 2000), "python"))
            case e.CellEnded():
                child.diffs = [*child.diffs, *_diffs(event, child.cwd)][-_CHILD_DIFFS:]
            case e.Tasks():
                child.checklist = as_checklist(event.tasks)
                self._show(id, "in_progress")
            case e.Ended():
                status = "completed" if event.status == "done" else "failed"
                self._show(id, status, markdown_block(clip(event.text, _LIVE_OUTPUT)))
            case _ if (text := notice_for(event)) and _severity(event) != "info":
                self.notice(f"[{child.name}] {text}", _severity(event))

    def _show(self, id: str, status: str, *latest: Any) -> None:
        child = self._children[id]
        task = [markdown_block(child.task)] if child.task else []
        checklist = [code_block(child.checklist)] if child.checklist else []
        self.change(id, status=status, content=[*task, *checklist, *child.diffs, *latest])

    def _chunk(self, kind: str, text: str) -> None:
        if text:
            chunk = schema.AgentMessageChunk if kind == "text" else schema.AgentThoughtChunk
            self._send(
                chunk(
                    content=schema.TextContentBlock(text=text), message_id=f"{self._message}-{kind}"
                )
            )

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
        content = [code_block(code, "python")]
        title = one_line(code) or call.name
        given = json.loads(arguments_of(call))
        self.start(id, title, "execute", "pending", content, name=call.name, raw_input=given)

    def _finish(self, cell: _Cell, event: e.CellEnded) -> None:
        diffs = list(_diffs(event, self.cwd))
        images = [
            schema.ContentToolCallContent(
                content=schema.ImageContentBlock(data=image.data, mime_type=image.media_type)
            )
            for image in event.images
        ]
        paths = dict.fromkeys(diff.path for diff in diffs)
        outputs = [code_block(event.text), *_failures(event, cell.output)]
        self.change(
            cell.id,
            status="completed" if event.status == "ok" and not event.failed else "failed",
            content=[code_block(cell.code, "python"), *outputs, *diffs, *images],
            locations=[schema.ToolCallLocation(path=path) for path in paths] or None,
            raw_output={"status": event.status, "output": event.text},
        )

    def start(
        self, id: str, title: str, kind: Any, status: Any, content: list[Any], **more: Any
    ) -> None:
        self._send(
            schema.ToolCallStart(
                tool_call_id=id, title=title, kind=kind, status=status, content=content, **more
            )
        )

    def change(self, id: str, **fields: Any) -> None:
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
    for diff in event.diffs:
        path = os.path.expanduser(diff.partition("\n")[0].removeprefix("--- "))
        yield from diff_blocks(os.path.normpath(os.path.join(cwd, path)), diff)


def _failures(event: e.CellEnded, streamed: str) -> list[Any]:
    """Name the commands that failed. Their output stays in view if the cell did not print it."""
    if not event.failed:
        return []
    lines = [f"exit {each.exit_code}: {one_line(each.command, 200)}" for each in event.failed]
    if any(line.strip() not in event.text for line in streamed.splitlines()):
        lines.insert(0, streamed.rstrip())
    return [code_block("\n".join(lines))]


def _plan(tasks: Sequence[e.Task]) -> Update:
    entries = [
        schema.PlanEntry(content=task.text, priority="medium", status=_TASK_STATUSES[task.status])
        for task in tasks
    ]
    return schema.AgentPlanUpdate(entries=entries)


def _severity(event: Event | Delta) -> str:
    if isinstance(event, e.Notice):
        return event.kind if event.kind in ("info", "error") else "warning"
    return "warning" if isinstance(event, e.Tampered | e.Flagged) else "info"
