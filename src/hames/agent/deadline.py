"""Enforce --max-time, even in the middle of a model call or a cell."""

import asyncio
import time

from hames.agent import loop
from hames.agent.budget import out_of_time
from hames.agent.session import Hames, Session, Tree
from hames.journal import Event
from hames.journal import events as e

_MARKS = 50  # how often, at most, the time that has passed is journaled
_SHORTEST_STEP = 2.0  # seconds


def setup(hames: Hames) -> None:
    hames.on_recover(lambda tree: tree.part(_Deadline).restart())

    @hames.on_event.of(e.Delivered, e.Resumed, e.Configured, e.Question, e.QuestionClosed)
    def follow(session: Session, event: Event) -> None:
        if not session.parent:
            session.tree.part(_Deadline).restart()


class _Deadline:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._timer: asyncio.Task[None] | None = None

    def restart(self) -> None:
        tree = self._tree
        if self._timer:
            self._timer.cancel()
        counts = tree.root.state.active and not (tree.root.state.questions or tree.closing)
        if (limit := tree.settings.max_time) and counts:
            waiting = self._end_after(limit - tree.root.state.seconds, limit)
            self._timer = tree.tasks.start(waiting, keeps_busy=False)

    async def _end_after(self, seconds: float, limit: float) -> None:
        root, end = self._tree.root, time.monotonic() + seconds
        step = max(limit / _MARKS, _SHORTEST_STEP)
        while end - time.monotonic() > step:
            await asyncio.sleep(step)
            if root.state.active and time.time() - root.state.updated > step / 2:
                root.record(e.Working())
        await asyncio.sleep(end - time.monotonic())
        if not self._tree.closing:
            loop.pause(self._tree.root, e.Ended("limit", out_of_time(limit)))
