"""One end of a frame connection on asyncio. It makes calls and serves the other end's."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import Any, cast

from hames.wire.frames import Call, Cancel, Frame, FrameError, Return, Unpacker, pack

Handler = Callable[[str, dict[str, Any]], Awaitable[Any]]
_MOST_CALLS = 50_000


class Closed(ConnectionError):
    """The other end is gone."""


class RemoteError(Exception):
    """What a call raised on the other end. `kind` is its class name there."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Peer(asyncio.Protocol):
    """A connection. Each incoming call runs as a task, started in order and cancelled on close."""

    def __init__(self, handler: Handler) -> None:
        self.closed = asyncio.Event()
        self.writable = asyncio.Event()
        self.writable.set()
        self._handler = handler
        self._unpacker = Unpacker()
        self._ids = itertools.count(1)
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}

    async def call(self, op: str, /, **args: Any) -> Any:
        return await self.begin(op, **args)

    def begin(self, op: str, /, **args: Any) -> asyncio.Future[Any]:
        """Send a call now. Cancelling its answer cancels it on the other end."""
        number = next(self._ids)
        self._send(Call(number, op, args))
        answer = self._asked[number] = asyncio.get_running_loop().create_future()
        answer.add_done_callback(lambda _: self._settled(number))
        if self.closed.is_set():
            answer.set_exception(Closed())
        return answer

    def _settled(self, number: int) -> None:
        if self._asked.pop(number).cancelled():
            self._send(Cancel(number))

    def notify(self, op: str, /, **args: Any) -> None:
        self._send(Call(0, op, args))

    def close(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self.writable.set()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_exception(Closed())
        for task in self._serving.values():
            task.cancel()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        try:
            frames = self._unpacker.feed(data)
        except FrameError:
            self.close()
            return
        for frame in frames:
            if isinstance(frame, Call):
                self._accept(frame)
            elif isinstance(frame, Cancel):
                if task := self._serving.get(frame.id):
                    task.cancel()
            elif (answer := self._asked.get(frame.id)) and not answer.done():
                if frame.error:
                    answer.set_exception(RemoteError(*frame.error))
                else:
                    answer.set_result(frame.value)

    def _accept(self, call: Call) -> None:
        if len(self._serving) >= _MOST_CALLS or call.id in self._serving:
            refusal = f"At most {_MOST_CALLS:,} calls can be open at once. Await some first."
            self._send(Return(call.id, error=("HamesError", refusal)))
            return
        key = call.id or -next(self._ids)
        task = self._serving[key] = asyncio.create_task(self._serve(call))
        task.add_done_callback(lambda _: self._serving.pop(key, None))

    async def _serve(self, call: Call) -> None:
        try:
            value = await self._handler(call.op, call.args)
            if call.id:
                self._send(Return(call.id, value))
        except Exception as error:
            failure = (type(error).__name__, str(error))
            with contextlib.suppress(FrameError):
                self._send(Return(call.id, error=failure))

    def _send(self, frame: Frame) -> None:
        if not self._transport.is_closing():
            self._transport.write(pack(frame))
