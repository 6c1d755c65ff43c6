"""The caller's `on_event` and `veto`, as the Python API calls them."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from hames.agent import Session
from hames.api.types import Cell, Event, OnEvent, Veto
from hames.config import UsageError


class Callbacks:
    """When one raises, `on_failure` stops the agents, and `drain` hands the error over."""

    def __init__(
        self, on_event: OnEvent | None, veto: Veto | None, on_failure: Callable[[], None]
    ) -> None:
        for name, hook in (("on_event", on_event), ("veto", veto)):
            if hook is not None and not callable(hook):
                raise UsageError(f"{name}= takes a function, and {hook!r:.80} is none.")
        self._on_event, self._veto, self._on_failure = on_event, veto, on_failure
        self._unheard: asyncio.Queue[Event] = asyncio.Queue()
        self._error: Exception | None = None

    def hear(self, event: Event) -> None:
        if self._on_event is not None:
            self._unheard.put_nowait(event)

    async def keep_calling(self) -> None:
        """Hand `on_event` what was heard, in order. The agents do not wait for this."""
        while self._on_event is not None:
            event = await self._unheard.get()
            try:
                if not self._error:
                    await _settled(self._on_event(event))
            except Exception as error:
                self._failed(error)
            finally:
                self._unheard.task_done()

    async def drain(self) -> Exception | None:
        """Wait until `on_event` has had everything. Returns what a hook has raised, once."""
        await self._unheard.join()
        error, self._error = self._error, None
        return error

    async def objection(self, session: Session, code: str) -> str | None:
        """Why this cell must not run, if `veto` says so."""
        try:
            reason = self._veto and await _settled(self._veto(Cell(code, session.id)))
        except Exception as error:
            self._failed(error)
            await asyncio.Future()  # until the interruption arrives: the cell must not run
        if not reason:
            return None
        return "Your user's program forbids it." if reason is True else str(reason)

    def _failed(self, error: Exception) -> None:
        self._error = self._error or error
        self._on_failure()


async def _settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
