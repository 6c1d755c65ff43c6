"""Read from a root's journal what the user asked for, and how the gates judged the work."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hames.journal import Event, Folder, read
from hames.journal import events as e
from hames.wire.messages import Input

_ON_A_PLAN = "plan-"  # starts the id of the message with which the user accepts a plan


@dataclass
class Request:
    """One piece of work. It lasts until the gates pass, over any number of "go on"s."""

    session: str
    number: int  # in its session, from 1
    cwd: Path  # the user's folder
    workspace: Path  # that, or the session's worktree
    flags: dict[str, Any]
    line: int  # at which the model got it
    after: int  # the line of the delivery before
    began: float
    earlier: list[str]  # the requests before it in the conversation
    origins: list[str]  # the sessions that this one is a fork of
    inputs: list[Input]
    texts: list[str] = field(default_factory=list)  # the user's words until the gates first ran
    goal: str = ""
    has_images: bool = False
    verdict: e.Verdict | None = None  # the last
    added: tuple[str, ...] = ()  # the agent's own files under the protected paths
    ended: float = math.inf
    is_over: bool = False  # the user's next message starts another request
    checkpoint: str = ""  # taken when it began
    last_checkpoint: str = ""
    next_checkpoint: str = ""  # the session's first after it

    @property
    def id(self) -> str:
        return f"{self.session}-{self.number}"

    @property
    def gates(self) -> tuple[str, ...]:
        return self.verdict.gates if self.verdict else tuple(self.flags.get("gates", ()))

    @property
    def passed(self) -> bool:
        return bool(self.verdict and self.verdict.passed)

    @property
    def text(self) -> str:
        return "\n\n".join([*self.texts, *([f"The goal: {self.goal}"] if self.goal else [])])

    @property
    def words(self) -> list[str]:
        return re.findall(r"\w+", self.text.casefold())


def requests_of(folder: Folder) -> list[Request]:
    """List a session's requests. Those that a fork has copied belong to its origin."""
    reader = _Reader(folder.root)
    for event in read(folder.journal(folder.root)):
        reader.add(event)
    requests = reader.requests
    for request, following in zip(requests, [*requests[1:], None], strict=False):
        _find_checkpoints(request, following.after if following else math.inf, reader.checkpoints)
    return requests


def origins_of(folder: Folder) -> list[str]:
    """Name the sessions that this one is a fork of."""
    path = folder.journal(folder.root)
    return (
        [each.origin for each in read(path) if isinstance(each, e.Forked)] if path.exists() else []
    )


def _find_checkpoints(request: Request, end: float, taken: list[e.Checkpointed]) -> None:
    for each in sorted(taken, key=lambda each: each.leaf):
        if each.leaf < request.line:
            if each.leaf > request.after and not each.undoes:
                request.checkpoint = request.last_checkpoint = each.id
        elif each.leaf <= end and not each.undoes:
            request.last_checkpoint = each.id
        else:
            request.next_checkpoint = each.id
            return


class _Reader:
    def __init__(self, session: str) -> None:
        self.requests: list[Request] = []
        self.checkpoints: list[e.Checkpointed] = []
        self._session = session
        self._cwd = self._worktree = self._goal = ""
        self._flags: dict[str, Any] = {}
        self._inbox: dict[str, e.Received] = {}
        self._asked: dict[int, str] = {}  # the conversation's requests, by line
        self._inputs: list[Input] = []
        self._origins: list[str] = []
        self._added: tuple[str, ...] = ()
        self._delivered = -1
        self._is_planning = False

    def add(self, event: Event) -> None:
        match event:
            case e.Started():
                self._cwd = event.cwd
            case e.Configured():
                self._cwd, self._flags = event.cwd or self._cwd, event.settings
            case e.Worktree():
                self._worktree = event.cwd
            case e.Forked():
                self._origins.append(event.origin)
                self.requests, self.checkpoints = [], []
            case e.Goal():
                self._goal = event.text if event.status == "active" else ""
            case e.Plan():
                self._is_planning = event.status not in ("accepted", "off")
            case e.Checkpointed():
                self.checkpoints.append(event)
            case e.Branched():
                self._asked = {at: text for at, text in self._asked.items() if at <= event.leaf}
            case e.Notice(kind="added"):
                self._added = event.paths
            case e.Received(source="user") if not event.id.startswith(_ON_A_PLAN):
                self._inbox[event.id] = event
            case e.Delivered():
                for message in filter(None, (self._inbox.pop(id, None) for id in event.ids)):
                    self._deliver(message, event)
                self._delivered = event.seq
        if self.requests and self.requests[-1].workspace == self._workspace:
            self._follow(self.requests[-1], event)

    @property
    def _workspace(self) -> Path:
        return Path(self._worktree or self._cwd)

    def _follow(self, request: Request, event: Event) -> None:
        match event:
            case e.Verdict() if not request.is_over:
                request.verdict, request.added = event, self._added
                request.is_over = event.passed and not self._goal
            case e.Ended() if not request.is_over or request.ended == math.inf:
                request.ended = event.time
                request.is_over |= event.status == "done" and not self._is_planning
            case e.Branched():
                request.is_over = True

    def _deliver(self, message: e.Received, delivery: e.Delivered) -> None:
        request = self.requests[-1] if self.requests else None
        self._inputs += message.inputs
        if not (request and self._goes_on(request)):
            if request:
                request.ended = min(request.ended, delivery.time)
            request = Request(
                self._session,
                len(self.requests) + 1,
                Path(self._cwd),
                self._workspace,
                self._flags,
                delivery.seq,
                self._delivered,
                delivery.time,
                earlier=[*self._asked.values()],
                origins=[*self._origins],
                inputs=[],
                goal=self._goal,
            )
            self.requests.append(request)
        request.ended = math.inf
        if not request.verdict:  # what the user says after a failure may give the fix away
            request.texts.append(message.text)
            request.inputs = [*self._inputs]
            request.has_images |= bool(message.images)
            self._asked[request.line] = request.text

    def _goes_on(self, request: Request) -> bool:
        same = all(request.flags.get(key) == self._flags.get(key) for key in ("gates", "protect"))
        return same and request.workspace == self._workspace and not request.is_over
