"""Convert a Prime Agent session to journal events."""

import base64
import json
from typing import Any

import msgspec

from hames.agent.transcript import transcript
from hames.journal import Event, new_id
from hames.journal import events as e
from hames.models import Assistant, Call, Image, Message, ToolResult, Usage, User
from hames.ui.importing import prime
from hames.wire.text import code_in, one_line

NOTE = (
    "This session was imported from Prime Agent, whose kernel and variables are gone. Files are as "
    "it left them. `help()` lists what this kernel has, and `history.search(regex)` finds all that "
    "came before."
)
_PREFACE = "[hames] This session began in Prime Agent."
_KEPT_LIMIT = 60_000  # bytes of the messages that a compaction had kept
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Prime Agent shows these to its user, and never to its model.
_UNSEEN = {"session_slash_command", "session_slash_command_result"}
_UNSEEN |= {"compaction_outcome", "refinement_outcome"}

Content = str | list[prime.Block] | None


class Conversion:
    """Builds `events`, which follow the journal's first line. Every run in them is ended."""

    def __init__(self, session: prime.Session, parent: str | None) -> None:
        self.events: list[Event] = []
        self.name = ""
        self.goal = prime.Goal()
        self._path = session.path
        self.time = self.began = session.header.time or 1.0
        self._parent = parent
        self._active = False
        self._cells = 0
        self._answer: str | None = None  # while the last run is done and no other has begun
        self._open: dict[str, Call] = {}
        self._messages: list[Message] = []
        self._starts: dict[str, int] = {}  # by entry, the number of messages before it
        for line in session.entries:
            self.time = line.time or self.time
            self._starts[line.id] = len(self._messages)
            self._convert(line)
        self._end("interrupted", "Prime Agent had not finished this.")

    def add(self, event: Event) -> None:
        self.events.append(msgspec.structs.replace(event, time=self.time))

    def _convert(self, line: prime.SessionLine) -> None:
        match line.type:
            case "message" if line.message:
                self._message(line.message)
            case "custom_message":
                self._custom(line.custom_type, line.content, line.details)
            case "branch_summary":
                self._receive("host", f"On a branch that was left:\n{line.summary}", label="hames")
            case "compaction":
                self._close_calls()
                start = self._starts.get(line.first_kept_entry_id, len(self._messages))
                text = f"[hames] Your context was compacted.\n\n# Summary\n{line.summary}"
                if kept := transcript(self._messages[start:], _KEPT_LIMIT):
                    text += f"\n\n# Your last steps\n{kept}"
                self.add(e.Compacted(text, line.summary, _PREFACE, line.tokens_before))
            case "session_info":
                self.name = one_line(line.name or "", 200)
            case "custom" if line.custom_type == "thread_goal_state":
                self.goal = prime.read_goal(self._path, line)

    def _message(self, message: prime.Message) -> None:
        match message.role:
            case "user":
                self._receive("user", message.content, wakes_stopped=True)
            case "assistant":
                self._reply(message)
            case "toolResult" if call := self._open.pop(message.tool_call_id, None):
                details = message.details if isinstance(message.details, dict) else {}
                failed = message.is_error or details.get("status", "ok") != "ok"
                text, images = _read(message.content)
                self._result(call, "error" if failed else "ok", text or "(no output)", images)
            case "bashExecution" if not message.exclude_from_context:
                text = f"The user ran `{message.command}`:\n{message.output}"
                self._receive("host", text, label="hames")
            case "custom" | "hookMessage":
                self._custom(message.custom_type, message.content, message.details)

    def _custom(self, kind: str, content: Content, details: Any) -> None:
        if kind in _UNSEEN:
            self.add(e.Notice(_read(content)[0]))
        elif kind != "agent_message":
            self._receive("host", content, label="Prime Agent")
        elif self._parent and _field(details, "fromRelationship") == "parent":
            task = _field(details, "message") or content
            self._receive("agent", task, sender=self._parent, wakes_stopped=True)
        else:
            self._receive("agent", content)

    def _receive(self, source: e.Source, content: Content, **fields: Any) -> None:
        self._close_calls()
        (text, images) = _read(content)
        id = new_id()
        self.add(e.Received(id, source, text, images=images, **fields))
        self.add(e.Delivered((id,), max(len(text), 1)))
        self._messages.append(User(text))
        self._active = True
        answer = self._answer
        if source == "host" and answer is not None:
            self._end("done", answer)  # a note between two runs needs no reply
        else:
            self._answer = None

    def _reply(self, message: prime.Message) -> None:
        self._close_calls()
        spend = message.usage or prime.Spend()
        model = f"{message.provider}/{message.model}"
        read = spend.input + spend.cache_read + spend.cache_write
        cost = spend.cost.total if spend.cost else None if read else 0.0
        usage = Usage(read, spend.output, spend.cache_read, spend.cache_write, cost)
        self._active = True
        self._answer = None
        if message.stop_reason in ("error", "aborted"):  # its model did not see these again either
            self.add(e.Charged("turn", model, usage))
            status: e.Status = "error" if message.stop_reason == "error" else "interrupted"
            self._end(status, message.error_message or "Interrupted.")
            return
        blocks = message.content if isinstance(message.content, list) else []
        for block in (block for block in blocks if block.type == "toolCall"):
            id = block.id if block.id and block.id not in self._open else new_id()
            self._open[id] = Call(id, block.name, json.dumps(block.arguments, ensure_ascii=False))
        reasoning = "\n\n".join(block.thinking for block in blocks if block.thinking)
        said = Assistant(_read(message.content)[0], reasoning, tuple(self._open.values()))
        self.add(
            e.Replied(said, usage, model, "length" if message.stop_reason == "length" else "end")
        )
        self._messages.append(said)
        if not said.calls:
            self._end("done", said.text)

    def _result(
        self, call: Call, status: e.CellStatus, text: str, images: tuple[Image, ...] = ()
    ) -> None:
        self._cells += 1
        self.add(e.CellStarted(self._cells, call.id, code_in(call.arguments)))
        self.add(e.CellEnded(call.id, status, text, self._cells, images=images))
        self._messages.append(ToolResult(call.id, text))

    def _close_calls(self) -> None:
        for call in self._open.values():
            self._result(call, "unknown", "[This cell was cut off, and its outcome is unknown.]")
        self._open = {}

    def _end(self, status: e.Status, text: str) -> None:
        self._close_calls()
        if self._active:
            self.add(e.Ended(status, text))
            self._answer = text if status == "done" else None
        self._active = False


def _field(data: Any, key: str) -> str:
    value = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, str) else ""


def _read(content: Content) -> tuple[str, tuple[Image, ...]]:
    if not isinstance(content, list):
        return content or "", ()
    texts = [block.text for block in content if block.type == "text"]
    images = []
    for block in (block for block in content if block.type == "image"):
        try:
            usable = block.mime_type in _IMAGES and base64.b64decode(block.data, validate=True)
        except ValueError:
            usable = False
        if usable:
            images.append(Image(block.mime_type, block.data))
        else:
            texts.append("[An image that could not be imported.]")
    return "\n".join(texts), tuple(images)
