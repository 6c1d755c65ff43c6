"""The chat's connection to one session. It keeps the transcript and the tree's status current.

A new session has no host, and nothing on disk, until it is first asked to do something.
"""

import asyncio
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hames import host
from hames.agent import Opening
from hames.base.waiting import wait_until_set
from hames.config import HamesError, Settings, load_settings, override, saved_keys
from hames.host import Client, Desk, SessionStatus
from hames.host.result import AT_WORK
from hames.journal import Delta, Event, State
from hames.journal import events as e
from hames.models import Models, default_model
from hames.models.endpoint import UnknownProvider
from hames.sandbox import find_repository
from hames.ui.story import Block, Story

T = TypeVar("T")

_PAGE = 400  # events
WORKING = tuple(status for status in AT_WORK if status != "asking")


def focus(client: Client, *sessions: str) -> None:
    """Subscribe to the deltas of these sessions only. A swarm's would take a fifth of a core."""
    if isinstance(client.transport, host.Remote):
        client.transport.focus(*sessions)


def _branch_in(folder: Path) -> str:
    repository = find_repository(Path(os.path.realpath(folder)))
    return repository.branch if repository else ""


class Link:
    def __init__(self, desk: Desk, opening: Opening, session: str | None = None) -> None:
        self.desk, self.opening, self.session = desk, opening, session
        self.home, self.env = desk.home, desk.env
        self.changed: Callable[[], None] = lambda: None
        self.client: Client | None = None
        self.story = Story()
        self.statuses: list[SessionStatus] = []  # the session, then its descendants
        self.questions: list[e.Question] = []  # the open ones of the whole tree
        self.branch = ""
        self.fully_loaded = True  # the story goes back to the session's start
        self.settings = Settings()
        self.model = ""  # what a new session would start with
        self.servers: dict[str, str] = {}  # by provider, each base_url that it has had
        self._first = self._next = 0  # the story covers these lines of the journal
        self._early: list[Event | Delta] | None = []  # what came while the history was read
        self._opening_lock = asyncio.Lock()
        self._stale = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None
        if self.is_new:
            self.read_settings(opening.settings)

    @property
    def is_new(self) -> bool:
        return not (self.client or self.opening.resume or self.opening.fork)

    @property
    def status_now(self) -> SessionStatus | None:
        return self.statuses[0] if self.statuses else None

    @property
    def model_now(self) -> str:
        return (self.status_now.model if self.status_now else "") or self.model

    @property
    def busy(self) -> bool:
        return bool(self.status_now and self.status_now.status in AT_WORK)

    @property
    def working_children(self) -> list[SessionStatus]:
        return [each for each in self.statuses[1:] if each.status in AT_WORK]

    @property
    def tree_busy(self) -> bool:
        return any(each.status in AT_WORK for each in self.statuses)

    @property
    def cwd(self) -> Path:
        return Path(self.status_now.cwd if self.status_now else self.opening.cwd or ".")

    @property
    def project(self) -> Path:
        """The user's own folder, which has the settings and the harness."""
        me = self.status_now
        return Path(me.project) if me and me.worktree else self.cwd

    @property
    def waits_for_user(self) -> bool:
        """Whether this very agent asks. A root's status is `asking` for its descendants too."""
        return any(each.asker == self.session for each in self.questions)

    @property
    def is_planning(self) -> bool:
        if not (me := self.status_now):
            return "plan" in self.opening.modes
        return bool(me.plan and me.plan.status not in ("accepted", "off"))

    def name_of(self, session: str) -> str:
        """Name an agent of the tree, at the start of a sentence."""
        if session == self.session:
            return "The agent"
        name = next((each.name for each in self.statuses if each.id == session), "")
        return f"Agent {name}" if name else "Another agent"

    async def read_branch(self) -> None:
        me = self.status_now
        if me and me.cwd != me.project:  # a worktree, which is the host's
            branch = me.worktree.branch if me.worktree and me.cwd == me.worktree.cwd else ""
        else:
            branch = await asyncio.to_thread(_branch_in, self.cwd) if me or self.is_new else ""
        if branch != self.branch:
            self.branch = branch
            self.changed()

    @property
    def queue(self) -> list[e.Received]:
        return [message for message in self.story.inbox.values() if message.source == "user"]

    @property
    def root(self) -> str:
        assert self.client
        return self.client.root

    @property
    def has_host(self) -> bool:
        """Whether a host is connected: not before the first message, nor after a shutdown."""
        remote = self.client and self.client.transport
        return isinstance(remote, host.Remote) and not remote.gone

    def read_settings(self, flags: Mapping[str, Any]) -> None:
        self.settings = load_settings(self.home, self.project, flags)[0]
        self.model = default_model(self.settings, self.env, saved_keys(self.home)) or ""

    def check_model(self, changes: Mapping[str, Any]) -> None:
        """Raise the error that a host would raise if it were started with these changes."""
        flags = override(self.opening.settings, changes)
        settings = load_settings(self.home, self.project, flags)[0]
        try:
            Models(self.home, self.env, lambda text: None).resolve(settings)
        except UnknownProvider:
            if not settings.extensions:  # one may add it, but only the host runs them
                raise

    async def root_opening(self) -> Opening:
        """Return the folder and settings that the user gave this tree.

        A child's folder may differ.
        """
        if self.is_new:
            settings, modes = dict(self.opening.settings), self.opening.modes
            return Opening(cwd=os.path.abspath(self.cwd), settings=settings, modes=modes)
        root = (await self.open()).root
        ((_, state),) = await self.desk.all(
            list[tuple[str, State]], "states", root=root, session=root
        )
        modes = ("worktree",) if state.worktree else ()
        return Opening(cwd=state.cwd, settings=state.settings, modes=modes)

    async def settings_now(self) -> Settings:
        given = await self.root_opening()
        return load_settings(self.home, Path(given.cwd or "."), given.settings)[0]

    async def configure(self, **changes: Any) -> None:
        if self.client:
            await self.call("configure", settings=changes)
            return
        flags = override(self.opening.settings, changes)
        self.read_settings(flags)
        self.opening = msgspec.structs.replace(self.opening, settings=flags)

    def show(self, block: Block) -> Block:
        """Add a block that exists only in the chat, not in the journal."""
        self.story.blocks.append(block)
        self.changed()
        return block

    def show_error(self, error: HamesError) -> None:
        """Show an error, unless it was shown recently."""
        if str(error) not in (block.text for block in self.story.blocks[-20:]):
            self.show(Block("note", str(error), status="bad"))

    # The host

    async def open(self) -> Client:
        """Connect to the host. Callers return in order, so messages keep their order."""
        async with self._opening_lock:
            if not self.client:
                self._early = []
                client = await host.connect(self.home, self.env, self.opening, self._on_event)
                self.session = self.session or client.root
                focus(client, self.session)
                try:
                    await self._load(client)
                except BaseException:
                    await client.close()
                    raise
                self.client = client
                self._watcher = asyncio.create_task(self._watch())
                self.changed()
            return self.client

    async def call(self, op: str, /, **args: Any) -> Any:
        """Run an operation for the user, restarting the host if it was shut down."""
        client = await self.open()
        if isinstance(client.transport, host.Remote):
            await client.transport.start_host()
        answer = await client.call(op, self.session, **args)
        self._stale.set()
        return answer

    async def get(self, kind: type[T], op: str, /, **args: Any) -> T:
        return msgspec.convert(await self.call(op, **args), kind)

    async def earlier(self) -> int:
        """Add a page to the start of the story. Returns its number of blocks."""
        story, first = self.story, self._first
        events = await self.get(list[Event], "history", before=first, limit=_PAGE)
        if story is not self.story or first != self._first:
            return 0
        self._first = events[0].seq if events else 0
        self.fully_loaded = len(events) < _PAGE
        return story.prepend(events)

    async def refresh(self) -> None:
        assert self.client
        await self._read_statuses(self.client)

    async def _read_statuses(self, client: Client) -> None:
        statuses = await client.statuses(self.session)
        root = statuses[0] if self.session == client.root else await client.status()
        self.statuses = statuses
        if root.questions != self.questions:
            self.questions = root.questions

    async def reload(self) -> None:
        async with self._opening_lock:
            assert self.client
            await self._load(self.client)

    async def close(self) -> None:
        self.changed = lambda: None
        if self._watcher:
            self._watcher.cancel()
        if self.client:
            await self.client.close()

    async def _load(self, client: Client) -> None:
        self._early = early = list[Event | Delta]()
        try:
            events = await client.get(list[Event], "history", self.session, limit=_PAGE)
            inbox = await client.get(list[e.Received], "inbox", self.session)
            await self._read_statuses(client)
        finally:
            self._early = None
        story = Story(events)
        self._next = events[-1].seq + 1 if events else 0
        # The inbox holds on every branch. One that was since delivered is needed for that event.
        taken = {id for event in early if isinstance(event, e.Delivered) for id in event.ids}
        story.inbox = {id: story.inbox[id] for id in story.inbox if id in taken}
        story.inbox |= {message.id: message for message in inbox}
        if self.is_new:
            story.blocks[:0] = self.story.blocks
        self.story = story
        self.fully_loaded = len(events) < _PAGE
        self._first = events[0].seq if events else 0
        # Deltas from before the history's last line are in it already.
        stored = [n for n, event in enumerate(early, 1) if 0 <= event.seq < self._next]
        for event in early[max(stored, default=0) :]:
            self._take(event)
        self.changed()

    def _on_event(self, session: str, event: Event | Delta) -> None:
        if not isinstance(event, Delta):
            self._stale.set()
        if session != self.session:
            return
        if self._early is None:
            self._take(event)
            self.changed()
        else:
            self._early.append(event)

    def _take(self, event: Event | Delta) -> None:
        """Add an event. After a gap or a change of branch, skip it: `_watch` then reloads."""
        if event.seq < 0:
            self.story.add(event)
        elif event.seq == self._next and not isinstance(event, e.Branched):
            self.story.add(event)
            self._next += 1

    async def _watch(self) -> None:
        """Refresh the tree's status after each event, and every second while it works."""
        behind = None
        while True:
            works = any(each.status in WORKING for each in self.statuses)
            await wait_until_set(self._stale, 1 if works else None)
            self._stale.clear()
            try:
                await self.refresh()
                if self.statuses[0].lines > self._next:
                    self._stale.set()
                    if behind == self._next:  # still behind, so events were missed
                        await self.reload()
                    behind = self._next
            except HamesError as error:
                self.show_error(error)
                self.statuses = [
                    msgspec.structs.replace(each, status="unfinished")
                    if each.status in AT_WORK
                    else each
                    for each in self.statuses
                ]
            self.changed()
            await asyncio.sleep(0.05 + len(self.statuses) / 1000)
