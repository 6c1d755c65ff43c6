"""The caller's `on_event` and `veto`, as the Python API calls them."""

import asyncio
from collections.abc import Callable

from hames.agent import Session
from hames.api.types import Cell, Event, OnEvent, Veto
from hames.base.waiting import settled


class Callbacks:
    """Calls both. When one raises, `on_failure` stops the agents and `drain` returns the error."""

    def __init__(
        self, on_event: OnEvent | None, veto: Veto | None, on_failure: Callable[[], None]
    ) -> None:
        self._on_event, self._veto, self._on_failure = on_event, veto, on_failure
        self._pending: asyncio.Queue[Event] = asyncio.Queue()
        self._error: Exception | None = None

    def enqueue(self, event: Event) -> None:
        if self._on_event is not None:
            self._pending.put_nowait(event)

    async def deliver_events(self) -> None:
        """Pass the queued events to `on_event`, in order. The agents do not wait for this."""
        while self._on_event is not None:
            event = await self._pending.get()
            try:
                if not self._error:
                    await settled(self._on_event(event))
            except Exception as error:
                self.failed(error)
            finally:
                self._pending.task_done()

    async def drain(self) -> Exception | None:
        """Wait until `on_event` has had everything. Returns what a hook has raised, once."""
        await self._pending.join()
        error, self._error = self._error, None
        return error

    async def objection(self, session: Session, code: str) -> str | None:
        """Why this cell must not run, if `veto` says so."""
        try:
            reason = self._veto and await settled(self._veto(Cell(code, session.id)))
        except Exception as error:
            self.failed(error)
            await asyncio.Future()  # until the interruption arrives: the cell must not run
        if not reason:
            return None
        return "Your user's program forbids it." if reason is True else str(reason)

    def failed(self, error: Exception) -> None:
        self._error = self._error or error
        self._on_failure()
