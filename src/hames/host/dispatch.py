"""Run clients' operations, for a tree's host and for a desk alike."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from hames.config import HamesError, UsageError
from hames.wire.peer import Closed, Peer

_REMEMBERED = 256  # operations whose outcome a retry can still fetch


class Dispatcher:
    """Runs operations. `describe_fault` words an error that is a fault in hames."""

    def __init__(self, describe_fault: Callable[[BaseException], str]) -> None:
        self._describe_fault = describe_fault
        self.changes: dict[str, asyncio.Task[Any]] = {}  # by the id that the client gave

    @property
    def busy(self) -> bool:
        return not all(task.done() for task in self.changes.values())

    async def run(
        self, client: Peer, id: str, work: Callable[[], Awaitable[Any]], *, reads: bool
    ) -> Any:
        """Run an operation. One that changes things outlives its connection; a retry joins it."""
        if reads:
            return await self._with_plain_errors(work)
        if not (task := self.changes.get(id)):
            task = self.changes[id] = asyncio.create_task(self._with_plain_errors(work))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            for old in list(self.changes)[:-_REMEMBERED]:
                if self.changes[old].done():
                    del self.changes[old]
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if not client.closed.is_set():  # the client itself has called it off
                task.cancel()
            raise

    async def _with_plain_errors(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Run `work`, raising only the two error classes that a client knows by name."""
        try:
            return await work()
        except UsageError as error:
            raise UsageError(str(error)) from None
        except (HamesError, Closed) as error:
            raise HamesError(str(error)) from None
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise HamesError(f"{where}{error.strerror or error}.") from None
        except Exception as error:
            raise HamesError(self._describe_fault(error)) from None
