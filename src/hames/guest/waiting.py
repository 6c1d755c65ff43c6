"""Telling whether the running cell waits for the host, which stops its clock.

An open request is not enough: it may be a background task's, while the cell computes or hangs.
So this follows what the cell is blocked on, through tasks, futures and threads, to a request.
It runs in the reader thread, and only looks. A wait that it cannot follow counts as work.
"""

import asyncio
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import takewhile
from types import FrameType
from typing import Any

from hames.guest.import_sites import callers
from hames.guest.link import link

_LIBRARIES = ("asyncio", "concurrent", "threading", "queue")
_QUEUES = ("asyncio.queues", "queue")
_WAITABLE = (asyncio.Future, Future, threading.Thread)
_ANY_WORKER = object()  # a queue does not say who will fill it


def waits_for_host(cell: asyncio.Task[Any]) -> bool:
    stacks = sys._current_frames()
    waits = _everything_awaited(cell, stacks)
    running = asyncio.current_task(cell.get_loop())
    if running and id(running) in waits:  # it may still be blocked, as in asyncio.run(llm(...))
        waits = _everything_awaited(threading.main_thread(), stacks)
    requests = link.open_requests()
    if id(_ANY_WORKER) in waits or any(id(answer) in waits for answer, _ in requests):
        return True
    threads = {each.ident for each in waits.values() if isinstance(each, threading.Thread)}
    threads.discard(threading.main_thread().ident)
    return any(
        thread in threads or any(id(future) in waits for future in _pool_work(stacks.get(thread)))
        for _, thread in requests
    )


def _everything_awaited(start: object, stacks: dict[int, FrameType]) -> dict[int, object]:
    found = {}
    todo = [start]
    while todo:
        if id(waiter := todo.pop()) not in found:
            found[id(waiter)] = waiter
            todo += _awaited_by(waiter, stacks)
    return found


def _awaited_by(waiter: object, stacks: dict[int, FrameType]) -> Iterator[object]:
    """Yield what `waiter` is blocked on. This reads private attributes, which may be missing."""
    if isinstance(waiter, threading.Thread):
        yield from _held_by(takewhile(_is_library, callers(stacks.get(waiter.ident or 0))))
    elif isinstance(waiter, asyncio.Task):
        yield getattr(waiter, "_fut_waiter", None)
        yield from _held_by(filter(_is_library, _suspended_frames(waiter)))
    elif isinstance(waiter, asyncio.Future):
        yield from getattr(waiter, "_children", ())  # gather
        for callback, _ in getattr(waiter, "_callbacks", None) or ():  # shield and wrap_future
            cells = getattr(callback, "__closure__", None) or ()
            yield from _waitables(cell.cell_contents for cell in cells)


def _held_by(frames: Iterable[FrameType]) -> Iterator[object]:
    """Yield what standard-library frames wait for, such as the tasks given to asyncio.wait."""
    for frame in frames:
        if frame.f_globals["__name__"] in _QUEUES:
            yield _ANY_WORKER
        yield from _waitables(list(frame.f_locals.values()))


def _waitables(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        held = getattr(value, "_tasks", ()) if isinstance(value, asyncio.TaskGroup) else value
        items = list(held) if isinstance(held, set | list | tuple) else [held]
        yield from (item for item in items if isinstance(item, _WAITABLE))


def _pool_work(top: FrameType | None) -> Iterator[object]:
    """Yield the future that a pool's thread is working on."""
    for frame in callers(top):
        in_pool = frame.f_globals.get("__name__") == "concurrent.futures.thread"
        if in_pool and (future := getattr(frame.f_locals.get("self"), "future", None)):
            yield future


def _is_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES


def _suspended_frames(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    coroutine: object = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None)
