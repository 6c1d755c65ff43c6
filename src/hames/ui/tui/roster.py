"""Every session on this machine, for the Agents View: from the desk, and live from its host."""

import contextlib
import itertools
import time

from hames import host
from hames.agent import Opening
from hames.config import HamesError
from hames.host import Client, Desk, SessionStatus
from hames.host.result import AT_WORK
from hames.journal import Delta, Event
from hames.journal.catalog import Row
from hames.journal.catalog.rows import NEEDS_PERSON
from hames.journal.events import Question
from hames.ui.story import Story
from hames.ui.tui.link import WORKING, focus

_ATTENTION_SECONDS = 7 * 86400  # seconds after which a failed session no longer comes first
_PREVIEW = 80  # events


def needs_person(row: Row) -> bool:
    is_recent = time.time() - row.updated < _ATTENTION_SECONDS
    return row.needs_person and (is_recent or row.status == "asking")


class Roster:
    def __init__(self, desk: Desk) -> None:
        self.desk, self.home, self.env = desk, desk.home, desk.env
        self.trees: list[list[Row]] = []  # each parent before its children
        self._stored: dict[str, list[Row]] = {}
        self._live: dict[str, list[Row]] = {}
        self._clients: dict[str, Client] = {}
        self._stale: set[str] = set()
        self._seen: str | None = None  # the stamp for which `_stored` holds
        self._settled: dict[str, int] = {}
        self._roots: set[str] = set()
        self._minute = 0
        self._look_at = 0.0

    async def update(self) -> bool:
        """Refresh the rows, and return whether any may have changed.

        If none has, no journal is read.
        """
        roots = set(host.live_roots(self.home))
        for root in self._clients.keys() - roots:
            await self._leave(root)
        for root in roots - self._clients.keys():
            with contextlib.suppress(HamesError):
                await self._join(root)
        changed = self._minute != (minute := int(time.time() // 60))  # ages move on
        if self._seen is None or roots != self._roots or time.monotonic() > self._look_at:
            opened = [root for root, tree in self._stored.items() if tree[0].state != "inactive"]
            seen = await self.desk.call("sessions.stamp", joined=[*self._clients], opened=opened)
            self._look_at = time.monotonic() + 1 + len(self._stored) / 200
            if seen != self._seen:
                rows = await self.desk.all(list[Row], "sessions")
                grouped = itertools.groupby(rows, lambda row: row.root)
                self._stored = {root: list(tree) for root, tree in grouped}
                self._seen = seen
                changed = True
                self._stale |= roots
        self._minute, self._roots = minute, roots
        for root, client in list(self._clients.items()):
            known = self._live.get(root)
            if root in self._stale or not known or any(row.status in WORKING for row in known):
                self._stale.discard(root)
                changed = True
                try:
                    self._live[root] = self._rows(root, await client.statuses())
                except HamesError:
                    await self._leave(root)
        if changed:
            trees = [tree for tree in (self._stored | self._live).values() if not tree[0].empty]
            self.trees = sorted(trees, key=_rank)
        return changed

    def questions_of(self, row: Row) -> list[Question]:
        """A root has those of its whole tree."""
        top = next((tree[0] for tree in self.trees if tree[0].id == row.root), row)
        return [each for each in top.questions if row.id in (row.root, each.asker)]

    async def story(self, row: Row) -> Story:
        if client := self._clients.get(row.root):
            return await _live_story(client, row.id)
        where = {"root": row.root, "session": row.id}
        return Story(await self.desk.all(list[Event], "history", limit=_PREVIEW, **where))

    async def call(self, row: Row, op: str, /, **args: str) -> None:
        """Run an operation on a session. Renaming and stopping start no background host."""
        if op not in ("rename", "stop"):
            async with await host.connect(self.home, self.env, Opening(resume=row.root)) as client:
                await client.call(op, row.id, **args)
        else:
            await self.desk.call("visit", root=row.root, session=row.id, op=op, args=args)
        self._seen = None

    async def close(self) -> None:
        for root in list(self._clients):
            await self._leave(root)

    async def _join(self, root: str) -> None:
        def hear(session: str, event: Event | Delta) -> None:
            self._stale.add(root)

        if client := await host.join(self.home, root):
            self._clients[root] = client
            client.listen(hear)
            focus(client)

    async def _leave(self, root: str) -> None:
        self._live.pop(root, None)
        if client := self._clients.pop(root, None):  # the view may close in mid-update
            await client.close()

    def _rows(self, root: str, statuses: list[SessionStatus]) -> list[Row]:
        stored = {row.id: row for row in self._stored.get(root, ())}
        working = any(each.status in AT_WORK for each in statuses)
        rows = []
        for each in statuses:
            old = stored.get(each.id)
            known = old if old and old.status == each.status and old.lines >= each.lines else None
            doing = each.activity if each.status in AT_WORK else known.detail if known else ""
            rows.append(
                Row(
                    id=each.id,
                    root=root,
                    parent=each.parent,
                    name=each.name,
                    title=each.title,
                    cwd=each.project if each.worktree and not each.parent else each.cwd,
                    model=each.model,
                    state="running" if working else "idle",
                    status=each.status,
                    detail=doing,
                    needs_person=not each.parent and each.status in NEEDS_PERSON,
                    total=each.total,
                    created=each.created,
                    updated=known.updated if known else each.updated,  # opening is not work
                    questions=each.questions,
                    plan=each.plan.status if each.plan else "",
                    tasks=each.tasks,
                    worktree=each.worktree,
                )
            )
        if not working and self._settled.get(root) != (lines := sum(s.lines for s in statuses)):
            # reread their final messages from the catalog
            self._settled[root] = lines
            self._seen = None
        return rows


async def _live_story(client: Client, session: str) -> Story:
    """Load recent history plus the streaming text, which a host sends on a focus."""
    heard: list[Event | Delta] = []
    undo = client.listen(lambda id, event: heard.append(event) if id == session else None)
    focus(client, session)
    try:
        events = await client.get(list[Event], "history", session, limit=_PREVIEW)
    finally:
        focus(client)
        undo()
    story = Story(events)
    if all(event.seq < 0 for event in heard):  # or the history may hold the same text
        for delta in heard:
            story.add(delta)
    return story


def _rank(tree: list[Row]) -> tuple[bool, bool, bool, float]:
    """Return a tree's sort key.

    Working trees sort by start time, so that they keep their places.
    """
    root = tree[0]
    working = root.state == "running"
    when = root.created if working else root.updated
    return root.status != "asking", not needs_person(root), not working, -when
