"""A tree's events for one client. The journals are the queue, so a slow client costs no memory.

A client that keeps up gets each event as it happens. One that does not, or that resumes from
cursors, is sent the journals' own bytes until it has caught up, and misses only deltas.
"""

import asyncio
from collections.abc import Mapping

import msgspec

from hames.agent import Tree
from hames.journal import Delta, Event, load
from hames.journal.reading import offset_of
from hames.wire.peer import Peer

_CHUNK = 1 << 18
_encode = msgspec.json.Encoder().encode


def cursors_of(tree: Tree) -> dict[str, int]:
    """For each session, the line that comes next."""
    return {id: session.state.lines for id, session in tree.sessions.items()}


class Feed:
    def __init__(self, tree: Tree, peer: Peer, cursors: Mapping[str, int]) -> None:
        self._tree, self._peer = tree, peer
        ends = cursors_of(tree)
        self._cursors = {id: min(max(cursors.get(id, 0), 0), end) for id, end in ends.items()}
        self._behind = {id: None for id, end in ends.items() if self._cursors[id] < end}
        self._task: asyncio.Task[None] | None = None
        self._focus: list[str] | None = None  # the sessions whose live text is wanted; None: all
        tree.listeners.append(self._on_event)
        self._start_catching_up()

    def focus(self, sessions: list[str]) -> None:
        """Send only their live text from now on, starting with what they have written so far."""
        self._focus = sessions
        for session in filter(None, map(self._tree.sessions.get, sessions)):
            if session.live:
                self._on_event(session.id, Delta("void", ""))
            for kind, pieces in session.live.items():
                self._on_event(session.id, Delta(kind, self._tree.redactor.text("".join(pieces))))

    async def flush(self) -> None:
        """Wait until all events so far have been sent."""
        if self._task:
            await asyncio.wait([self._task])

    def close(self) -> None:
        self._tree.listeners.remove(self._on_event)
        if self._task:
            self._task.cancel()

    def _on_event(self, session: str, event: Event | Delta) -> None:
        text = isinstance(event, Delta) and event.kind != "progress"
        if text and self._focus is not None and session not in self._focus:
            return
        ready = self._peer.writable.is_set()
        data = _encode(event) + b"\n"
        if event.seq < 0:
            if ready and not (self._task and isinstance(event, Delta)):
                self._peer.notify("passing", session=session, data=data)
        elif (
            ready
            and not self._task
            and len(data) <= _CHUNK
            and event.seq == self._cursors.get(session, 0)
        ):
            self._cursors[session] = event.seq + 1
            self._peer.notify("lines", session=session, seq=event.seq, data=data)
        else:
            self._behind[session] = None
            self._start_catching_up()

    def _start_catching_up(self) -> None:
        if self._behind and not self._task:
            self._task = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        try:
            while self._behind:
                del self._behind[id := next(iter(self._behind))]
                await self._replay(id)
        except Exception:  # a journal is gone, which the session itself reports
            self._peer.close()
        finally:
            self._task = None

    async def _replay(self, id: str) -> None:
        path = self._tree.folder.journal(id)
        seq = self._cursors.get(id, 0)
        now = session.journal if (session := self._tree.sessions.get(id)) else load(path)
        size, count = now.size, now.state.lines
        if not seq:
            offset = 0
        elif count - seq < 1000:
            offset = offset_of(path, size, count - seq)
        else:
            offset = await asyncio.to_thread(offset_of, path, size, count - seq)
        with path.open("rb") as file:
            file.seek(offset)
            while data := file.read(min(_CHUNK, size - file.tell())):
                await self._peer.writable.wait()
                self._peer.notify("lines", session=id, seq=seq, data=data)
                seq += data.count(b"\n")
                if len(data) == _CHUNK:
                    await asyncio.sleep(0)
        self._cursors[id] = count
