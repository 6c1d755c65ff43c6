"""The kernel's one channel to its host.

A thread reads it, so replies arrive while a cell blocks, and any thread or event loop may ask.
"""

import asyncio
import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from hames.wire.frames import Call, Cancel, Frame, Return, Unpacker, pack
from hames.wire.messages import Setup


class HostError(RuntimeError):
    """The host could not do what was asked."""


class LimitReached(HostError):
    """A limit on turns, tokens, cost or time is spent."""


class ChildFailed(HostError):
    """A sub-agent ended without an answer."""


class NoAnswer(HostError):
    """Nobody can answer a question, or the user would not."""


_ERRORS: dict[str, type[Exception]] = {
    "UsageError": ValueError,
    "LimitReached": LimitReached,
    "ChildFailed": ChildFailed,
    "NoAnswer": NoAnswer,
    "NotAllowed": PermissionError,
}


class Link:
    setup: Setup
    api: dict[str, object]  # the exports of `hames.guest.api`, by name
    lean = False  # whether the model is a small one
    is_retired = False  # another kernel runs the cells, and this one lives on for its jobs

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._asked: dict[int, tuple[Future[Any], int]] = {}  # each with the thread that asked
        self._lock = threading.Lock()
        self._pid = 0
        self.cell = 0  # the running cell's number, or 0
        self.notes: list[str] = []  # shown to the model after the running cell's output

    @property
    def in_a_fork(self) -> bool:
        return self._pid not in (0, os.getpid())

    def note_once(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def open_requests(self) -> list[tuple[Future[Any], int]]:
        """Return the pending answers, each with the id of the thread that asked."""
        return list(self._asked.values())

    def open(self, reading: int, writing: int) -> None:
        self._reading, self._writing, self._pid = reading, writing, os.getpid()

    def read(self, on_call: Callable[[Call], None]) -> None:
        """Serve the channel until the host is gone."""
        unpacker = Unpacker()
        while data := os.read(self._reading, 1 << 16):
            for frame in unpacker.feed(data):
                if isinstance(frame, Call):
                    on_call(frame)
                elif isinstance(frame, Return):
                    self._settle(frame)

    def _settle(self, frame: Return) -> None:
        try:
            answer, _ = self._asked.pop(frame.id)
            if frame.error:
                answer.set_exception(_ERRORS.get(frame.error[0], HostError)(frame.error[1]))
            else:
                answer.set_result(frame.value)
        except (KeyError, InvalidStateError):
            pass  # cancelled meanwhile

    def send(self, frame: Frame) -> None:
        if self.in_a_fork:
            raise HostError("Only the kernel can do this, not a process forked from it.")
        data = memoryview(pack(frame))
        with self._lock:
            while data:
                data = data[os.write(self._writing, data) :]

    def notify(self, op: str, /, **args: Any) -> None:
        self.send(Call(0, op, args))

    async def ask(self, op: str, /, **args: Any) -> Any:
        number, answer = self._start(op, args)
        try:
            return await asyncio.wrap_future(answer)
        finally:
            self._abandon(number)

    def ask_now(self, op: str, /, **args: Any) -> Any:
        """Like `ask`, for the synchronous parts of the API."""
        number, answer = self._start(op, args)
        try:
            if error := answer.exception():  # raised here, its traceback has no library frames
                raise error
            return answer.result()
        finally:
            self._abandon(number)

    def _start(self, op: str, args: dict[str, Any]) -> tuple[int, Future[Any]]:
        number = next(self._ids)
        answer: Future[Any] = Future()
        self._asked[number] = answer, threading.get_ident()
        try:
            self.send(Call(number, op, args))
        except Exception:
            del self._asked[number]
            raise
        return number, answer

    def _abandon(self, number: int) -> None:
        if self._asked.pop(number, None):
            self.send(Cancel(number))


link = Link()  # a kernel is a process of its own, and serves one session
