"""Every session on this machine, for the Agents View: from the catalog, and live from its host."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from hames import host
from hames.agent import Opening
from hames.config import HamesError, Home
from hames.host import Client, Standing
from hames.host.result import AT_WORK
from hames.journal import (
    Delta,
    Event,
    Folder,
    catalog,
    load,
    read_branch_back,
)
from hames.journal.catalog import Row
from hames.journal.catalog.rows import NEEDS_PERSON
from hames.ui.story import Story
from hames.ui.tui.link import focus

_FORGOTTEN = 7 * 86400  # seconds after which a failed session no longer comes first
_PREVIEW = 80  # events


def needs_person(row: Row) -> bool:
    return row.needs_person and time.time() - row.updated < _FORGOTTEN


class Roster:
    def __init__(self, home: Home, env: Mapping[str, str]) -> None:
        self.home, self.env = home, env
        self.trees: list[list[Row]] = []  # each parent before its children
        self._stored: dict[str, list[Row]] = {}
        self._live: dict[str, list[Row]] = {}
        self._clients: dict[str, Client] = {}
        self._stale: set[str] = set()
        self._seen: object = None  # the stamps for which `_stored` holds
        self._settled: dict[str, int] = {}
        self._roots: set[str] = set()
        self._minute, self._look_at = 0, 0.0

    async def update(self) -> bool:
        """Returns whether anything may have changed. When nothing has, it reads no journal."""
        roots = set(host.live_roots(self.home))
        for root in self._clients.keys() - roots:
            await self._leave(root)
        for root in roots - self._clients.keys():
            with contextlib.suppress(HamesError):
                await self._join(root)
        changed = self._minute != (minute := int(time.time() // 60))  # ages move on
        if self._seen is None or roots != self._roots or time.monotonic() > self._look_at:
            seen = await asyncio.to_thread(self._stamps)
            self._look_at = time.monotonic() + 1 + len(self._stored) / 200
            if seen != self._seen:
                rows = await asyncio.to_thread(catalog.sessions, self.home)
                grouped = itertools.groupby(rows, lambda row: row.root)
                self._stored = {root: list(tree) for root, tree in grouped}
                self._seen, changed = seen, True
                self._stale |= roots
        self._minute, self._roots = minute, roots
        for root, client in list(self._clients.items()):
            known = self._live.get(root)
            if root in self._stale or not known or known[0].state == "running":
                self._stale.discard(root)
                changed = True
                try:
                    self._live[root] = self._rows(root, await client.get(list[Standing], "status"))
                except HamesError:
                    await self._leave(root)
        if changed:
            trees = [tree for tree in (self._stored | self._live).values() if not tree[0].empty]
            self.trees = sorted(trees, key=_rank)
        return changed

    async def story(self, row: Row) -> Story:
        if client := self._clients.get(row.root):
            return Story(await client.get(list[Event], "history", row.id, limit=_PREVIEW))
        path = Folder.of(self.home, row.root).journal(row.id)
        return Story(await asyncio.to_thread(_last_events, path))

    @contextlib.asynccontextmanager
    async def reach(self, row: Row, *, to_work: bool) -> AsyncIterator[Client]:
        """A client of the row's tree. Only work gets a background host started for it."""
        if to_work:
            async with await host.connect(self.home, self.env, Opening(resume=row.root)) as client:
                yield client
        else:
            async with host.visit(self.home, self.env, row.root) as client:
                yield client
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

    def _stamps(self) -> dict[str, object]:
        """Differs when the catalog may. Only their journals tell of trees that were not joined."""
        stamps: dict[str, object] = {}
        with contextlib.suppress(OSError):
            for root in set(os.listdir(self.home.sessions)) - self._clients.keys():
                folder, rows = f"{self.home.sessions}/{root}", self._stored.get(root)
                with contextlib.suppress(OSError):
                    stamps[root] = os.stat(f"{folder}/{root}.jsonl").st_size
                    if rows and rows[0].state != "inactive":
                        sizes = sum(entry.stat().st_size for entry in os.scandir(folder))
                        stamps[root] = (sizes, catalog.is_open(self.home, root))
        return stamps

    def _rows(self, root: str, standings: list[Standing]) -> list[Row]:
        stored = {row.id: row for row in self._stored.get(root, ())}
        working = any(each.status in AT_WORK for each in standings)
        rows = []
        for each in standings:
            old = stored.get(each.id)
            known = old and (old.status, old.updated >= each.updated) == (each.status, True)
            doing = each.activity if each.status in AT_WORK else old.detail if old and known else ""
            rows.append(
                Row(
                    id=each.id,
                    root=root,
                    parent=each.parent,
                    name=each.name,
                    title=each.title,
                    cwd=each.cwd,
                    model=each.model,
                    state="running" if working else "idle",
                    status=each.status,
                    detail=doing,
                    needs_person=not each.parent and each.status in NEEDS_PERSON,
                    total=each.total,
                    created=each.created,
                    updated=each.updated,
                )
            )
        if not working and self._settled.get(root) != (lines := sum(s.lines for s in standings)):
            self._settled[root], self._seen = lines, None  # the catalog has their last words
        return rows


def _rank(tree: list[Row]) -> tuple[bool, bool, float]:
    """Working trees go by their start, or they would trade places with every event."""
    root = tree[0]
    working = root.state == "running"
    return not needs_person(root), not working, -(root.created if working else root.updated)


def _last_events(path: Path) -> list[Event]:
    folded = load(path)
    events = read_branch_back(path, folded.size, folded.state)
    return list(itertools.islice(events, _PREVIEW))[::-1]
