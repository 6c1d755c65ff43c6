"""Prime Agent's files, as of its version 0.8.

HOME/sessions/ID.jsonl                  a header, then entries that each name their parent entry
     session-artifacts/ID/…/*.jsonl     children, whose headers name their parent's file
     session-artifacts/ID/harness/harness_state.json      that session's entries
     harness/harness_state.json         the user's
"""

import json
import os
from collections import defaultdict
from datetime import datetime
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from hames.config import UsageError
from hames.wire.encodings import decode
from hames.wire.text import encodable, size

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, le=2**53)]

SESSION_VERSION, STATE_VERSION = 3, 1
FILE_LIMIT = 1_000_000_000
STATE = "harness_state.json"
# The types of entry, roles and blocks that are either imported or known to be bookkeeping
_KNOWN = {"session", "message", "custom", "custom_message", "compaction", "branch_summary", "label"}
_KNOWN |= {"model_change", "thinking_level_change", "service_tier_change", "session_info"}
_KNOWN |= {"session_state", "agent_status", "git_state", "child_usage_attributed"}
_KNOWN |= {"user", "assistant", "toolResult", "bashExecution", "hookMessage"}
_KNOWN |= {"text", "thinking", "image", "toolCall"}


class Block(Struct, rename="camel"):
    type: str
    text: str = ""
    thinking: str = ""
    data: str = ""
    mime_type: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None


class Cost(Struct):
    total: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class Spend(Struct, rename="camel"):
    """`input` does not count cached tokens."""

    input: Count = 0
    output: Count = 0
    cache_read: Count = 0
    cache_write: Count = 0
    cost: Cost | None = None


class Message(Struct, rename="camel"):
    role: str
    content: str | list[Block] | None = None
    custom_type: str = ""
    provider: str = ""
    model: str = ""
    usage: Spend | None = None
    stop_reason: str = "stop"
    error_message: str | None = None
    tool_call_id: str = ""
    is_error: bool = False
    details: Any = None
    command: str = ""
    output: str = ""
    exclude_from_context: bool = False


class SessionLine(Struct, rename="camel"):
    """A line of a session file: the header or an entry. Unknown fields are ignored."""

    type: str
    id: str = ""
    parent_id: str | None = None
    timestamp: datetime | None = None
    version: int = 1
    cwd: str = ""
    parent_session: str | None = None
    rlm_depth: int = 0
    message: Message | None = None
    custom_type: str = ""
    content: str | list[Block] | None = None
    details: Any = None
    data: Any = None
    name: str | None = None
    summary: str = ""
    first_kept_entry_id: str = ""
    first_kept_entry_index: int | None = None
    tokens_before: Count = 0

    @property
    def time(self) -> float | None:
        stamp = self.timestamp
        return round(stamp.timestamp(), 3) if stamp and 1971 < stamp.year < 9000 else None


class Goal(Struct, rename="camel"):
    status: str = "idle"
    objective: str = ""
    token_budget: Count | None = None
    tokens_used: Count = 0


class HarnessEntry(Struct):
    title: str = ""
    content: str = ""
    reference: dict[str, Any] | None = None
    arguments: dict[str, Any] | None = None


class _State(Struct):
    entries: dict[str, dict[str, HarnessEntry]]


class Session(Struct):
    path: Path
    header: SessionLine
    entries: list[SessionLine]  # its current branch
    deleted: bool
    notes: list[str]

    @property
    def had_children(self) -> bool:
        return any(line.type == "child_usage_attributed" for line in self.entries)


class Source:
    """Prime Agent's folder, its `sessions` folder, one session's file or one harness state."""

    def __init__(self, path: Path) -> None:
        if not os.path.exists(path):
            raise UsageError(
                f"{path} does not exist. Name Prime Agent's folder, or one of its session files."
            )
        self.roots: list[Path] = []
        self.state: Path | None = None
        if not path.is_dir():
            self._home = Path(os.path.abspath(path)).parent.parent
            if path.suffix.lower() == ".json":
                self.state = path
            else:
                self.roots = [path]
            return
        path = path / "agent" if (path / "agent" / "sessions").is_dir() else path
        whole = (path / "sessions").is_dir() or (path / "harness").is_dir()
        self._home = path if whole else Path(os.path.abspath(path)).parent
        folder = path / "sessions" if whole else path
        self.roots = sorted([*folder.glob("*.jsonl"), *folder.glob("--*--/*.jsonl")])
        self.state = path / "harness" / STATE if (path / "harness" / STATE).exists() else None
        if not (self.roots or self.state):
            raise UsageError(f"{path} holds no sessions or harness state from Prime Agent.")

    def children(self, session: Session) -> list[Path]:
        return sorted(self._children.get(session.header.id, []))

    def state_of(self, session: Session) -> Path | None:
        id, folder = Path(session.header.id).name, session.path.parent
        places = [base / "session-artifacts" / id for base in (self._home, folder.parent)]
        if folder.name.startswith("sub-"):
            places.append(folder)
        return next(filter(Path.exists, (place / "harness" / STATE for place in places)), None)

    @cached_property
    def _children(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for folder, _, names in os.walk(self._home / "session-artifacts"):
            for path in (Path(folder, name) for name in names if name.endswith(".jsonl")):
                if parent := _parent_of(path):
                    found[parent].append(path)
        return found


def read_session(path: Path) -> Session:
    text = _text(path)
    notes = list[str]()
    numbered = [pair for pair in enumerate(text.split("\n"), 1) if pair[1].strip()]
    if len(numbered) > 1 and not text.endswith("\n") and not _is_json(numbered[-1][1]):
        notes.append(f"The last line of {path.name} is incomplete, and is left out.")
        numbered.pop()
    raw = [(f"{path}, line {number}", line) for number, line in numbered]
    header = _parse(*raw[0], dict[str, Any]) if raw else {}
    if header.get("type") != "session" or not header.get("id") or "hames" in header:
        raise UsageError(f"{path} is not a Prime Agent session: its header is missing.")
    _check_version(path, header.get("version"), SESSION_VERSION)
    lines = [_parse(where, line, SessionLine) for where, line in raw]
    for line, (where, _) in zip(lines, raw, strict=True):
        if line.type == "message" and line.message is None:
            raise UsageError(f"{where}: this entry has no message. Fix or delete the line.")
    if unknown := sorted({kind for line in lines for kind in _kinds(line)} - _KNOWN):
        notes.append(f"{path.name} has parts that hames does not know, and left out: {unknown}.")
    if lines[0].version < 2:  # a plain list, without ids
        for index, line in enumerate(lines[1:], 1):
            line.id = str(index)
            line.parent_id = str(index - 1) if index > 1 else None
            line.first_kept_entry_id = str(line.first_kept_entry_index)
    record = path.with_name("rlm-subagent.json")
    status = _parse(str(record), _text(record), dict[str, Any]) if record.exists() else {}
    return Session(path, lines[0], _branch(lines[1:]), status.get("status") == "deleted", notes)


def read_goal(path: Path, line: SessionLine) -> Goal:
    try:
        return msgspec.convert(line.data, Goal)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} has a damaged goal ({error}). Fix it.") from None


def read_state(path: Path) -> list[tuple[str, HarnessEntry]]:
    text = _text(path)
    _check_version(path, _parse(str(path), text, dict[str, Any]).get("schema"), STATE_VERSION)
    entries = _parse(str(path), text, _State).entries
    for group in entries.values():
        for id, entry in group.items():
            entry.title = entry.title or id
    return [(kind, entry) for kind, group in entries.items() for entry in group.values()]


def _kinds(line: SessionLine) -> list[str]:
    content = line.message.content if line.message else line.content
    blocks = [block.type for block in content] if isinstance(content, list) else []
    return [line.type, *([line.message.role] if line.message else []), *blocks]


def _branch(entries: list[SessionLine]) -> list[SessionLine]:
    """Follow parents back from the last entry. If a parent is missing, use the line above."""
    places = {entry.id: index for index, entry in enumerate(entries)}
    branch = []
    index = len(entries) - 1
    while index >= 0:
        branch.append(entry := entries[index])
        index = min(places.get(entry.parent_id, index), index - 1) if entry.parent_id else -1
    return branch[::-1]


def _parent_of(path: Path) -> str | None:
    """Return the id of a child's parent: from its header or, if that is damaged, its folder."""
    try:
        with path.open("rb") if path.is_file() else open(os.devnull, "rb") as file:
            header = json.loads(decode(file.read(1 << 16)).lstrip().partition("\n")[0])
        if header["type"] == "session":
            return PureWindowsPath(header["parentSession"]).stem  # either kind of slash
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        pass
    return path.parent.parent.name if path.with_name("rlm-subagent.json").exists() else None


def _text(path: Path) -> str:
    try:
        if not path.is_file():
            raise UsageError(f"{path} is not a plain file.")
        if path.stat().st_size > FILE_LIMIT:
            raise UsageError(f"{path} is over the limit of {size(FILE_LIMIT)} for one file.")
        return decode(path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _parse(where: str, text: str, kind: type[T]) -> T:
    try:
        if "\\ud" in text or "\\uD" in text:  # JavaScript cuts strings within a surrogate pair
            text = encodable(json.dumps(json.loads(text), ensure_ascii=False))
        return msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{where} is not in Prime Agent's format ({error}). Fix or delete it, and try again."
        ) from None


def _check_version(path: Path, version: object, newest: int) -> None:
    if isinstance(version, int) and version > newest:
        raise UsageError(
            f"{path} has Prime Agent's format version {version}, and hames reads up to {newest}. "
            "Upgrade hames."
        )
