"""Run-time helpers that tolerate a needless or missing `await`. See `await_points`.

Compiled cells, and so snapshots, refer to the public functions by name. Do not rename them.
"""

import asyncio
import functools
import inspect
import os
import sys
import warnings
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable
from concurrent.futures import Future
from types import CoroutineType
from typing import Any, NoReturn, ParamSpec, Self
from weakref import WeakKeyDictionary, WeakSet

from hames.guest.link import link
from hames.wire.text import one_line

P = ParamSpec("P")
_Call = CoroutineType  # a call of an async function
_OURS = os.path.dirname(__file__)
_NO_SIDE_EFFECTS = ("Llm.", "Child.result")  # these cost tokens and have no side effects

_results: "WeakKeyDictionary[_Call[Any, Any, Any], Future[Any]]" = WeakKeyDictionary()
_deferred: "list[_Call[Any, Any, Any]]" = []  # the running cell's calls that it may yet await
_owed: WeakSet[Any] = WeakSet()  # awaitable results whose own `await` is still to come
collects_errors = False  # the running cell may want a failure as a value, as from gather


class Finished:
    """A result that can be awaited: a needless `await` must not look like a failure."""

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self


class Done(Finished):
    """A result that can also be used as the coroutine that produced it."""

    def send(self, _: object) -> NoReturn:
        raise StopIteration(self)

    def throw(self, error: BaseException, *_: object) -> NoReturn:
        raise error

    def close(self) -> None:
        pass


class _AtOnce:
    """A plain function that `inspect` sees as async through its `__code__`, like an AsyncMock."""

    __qualname__: str
    __defaults__ = __kwdefaults__ = None

    def __init__(self, function: Callable[..., Any]) -> None:
        async def call() -> None: ...

        functools.update_wrapper(self, function)
        self._function, self.__code__ = function, call.__code__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except Exception as error:
            if not (collects_errors and link.cell):
                raise
            return later(_raise(error))

    def __get__(self, *_: object) -> Self:  # for inspect.isroutine
        return self

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<function {self.__qualname__}>"


def at_once(function: Callable[P, Any]) -> Callable[P, Any]:
    """Decorate a function that runs when called, awaited or not, and returns a `Done`."""
    return _AtOnce(function)


def awaitable(value: Any) -> Any:
    """Make the operand of an `await` awaitable. Awaiting a finished value returns it."""
    if inspect.isawaitable(value):
        return _given(value) if _is_owed(value) else value
    if isinstance(value, Future):
        return asyncio.wrap_future(value)
    if isinstance(value, list | tuple) and any(map(_is_unstarted, value)):
        return asyncio.gather(*map(again, value))
    if inspect.isroutine(value):
        name = getattr(value, "__name__", "it")
        raise TypeError(f"{name} is a function, and was not called. Write await {name}(...).")
    return value if inspect.isasyncgen(value) else _given(value)


def again(value: Any) -> Any:
    """Like `awaitable`, for a variable, which may be awaited more than once."""
    return _once(value) if inspect.iscoroutine(value) else awaitable(value)


def for_asyncio(value: Any) -> Any:
    """Adapt an argument of gather, create_task and the like."""
    is_done = inspect.iscoroutine(value) and value in _results
    if asyncio.isfuture(value) or (inspect.iscoroutine(value) and not is_done):
        return value
    is_many = isinstance(value, list | tuple) and any(map(inspect.iscoroutine, value))
    if is_many or inspect.isgenerator(value) or inspect.isroutine(value):
        return value  # a missing * or (), which asyncio reports
    return _awaited(again(value))


def for_gather(value: Any) -> Any:
    return _once(value) if inspect.iscoroutine(value) else for_asyncio(value)


def all_for_gather(values: Iterable[Any]) -> list[Any]:
    return [for_gather(value) for value in values]


async def settle(value: Any, use: str) -> Any:
    """Await a call that lacks its `await`. `use` is "dropped", "used" or "stored"."""
    if use == "dropped" and _is_command(value):
        return _report(await value)
    if not _is_due(value, use):
        return later(value)
    result = await value
    if use == "stored" and inspect.isawaitable(result) and not isinstance(result, Done):
        _owed.add(result)
    return result


def settle_now(value: Any, use: str) -> Any:
    """Like `settle`, for places that cannot await, such as a plain function."""
    if _is_due(value, use) or (use == "dropped" and _is_command(value)):
        return asyncio.run(settle(value, use))
    return later(value)


def later(value: Any) -> Any:
    """Track a call that the cell may still await. If it does not, `finish_cell` runs it."""
    if link.cell and _is_unstarted(value):
        _deferred.append(value)
    return value


async def finish_cell(own_tasks: int) -> None:
    """Run the calls of the kernel's API that a cell made and never awaited."""
    if not any(map(_is_unstarted, _deferred)):
        return
    await asyncio.sleep(0)  # its new tasks take their first step
    has_tasks = len(asyncio.all_tasks()) > own_tasks  # one of them may be about to await these
    ran = []
    for call in list(_deferred):
        is_failure = call.cr_code is _raise.__code__
        acts = _is_ours(call) and not call.__qualname__.startswith(_NO_SIDE_EFFECTS)
        if _is_unstarted(call) and (is_failure or (acts and not has_tasks)):
            await _once(call)
            ran.append(call)
    if ran:
        link.notes.append(f"{_named(ran)} lacked `await`, and ran at the end of the cell.")


def unawaited_note() -> str | None:
    if not _deferred:
        return None
    note = _note_on([*filter(_is_unstarted, _deferred)])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the note says it
        _deferred.clear()
    return note


def _note_on(calls: "list[_Call[Any, Any, Any]]") -> str | None:
    for call in [each for each in calls if each.cr_code is _raise.__code__]:
        link.notes.append(f"Another call failed: {inspect.getcoroutinelocals(call)['error']}")
        call.close()
    if not (calls := [*filter(_is_unstarted, calls)]):
        return None
    return (
        f"Not run, as nothing has awaited it: {_named(calls)}. "
        "Use `await call`, or `await asyncio.gather(*calls)` for a list."
    )


def _is_unstarted(value: Any) -> bool:
    return inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED


def _is_ours(call: "_Call[Any, Any, Any]") -> bool:
    return call.cr_code.co_filename.startswith(_OURS)


def _is_due(value: Any, use: str) -> bool:
    return _is_unstarted(value) and (use != "stored" or _is_ours(value))


def _is_owed(value: Any) -> bool:
    if not (_owed and any(value is each for each in _owed)):
        return False
    _owed.remove(value)
    return True


def _is_command(value: Any) -> bool:
    jobs = sys.modules.get("hames.guest.api.jobs")  # it cannot be imported from here
    return bool(jobs and isinstance(value, jobs.Job) and value.id is None)


def _report(job: Any) -> Any:
    """Print the result of a failed command, since the cell discards it."""
    if job.exit_code:
        print(f"$ {one_line(job.command)}\n{job!r}", file=sys.stderr)
    return job


def _named(calls: "list[_Call[Any, Any, Any]]") -> str:
    counts = Counter(call.__qualname__.removesuffix(".__call__").lower() for call in calls)
    return ", ".join(f"{name}() {n} times" if n > 1 else f"{name}()" for name, n in counts.items())


async def _once(call: "_Call[Any, Any, Any]") -> Any:
    if call in _results:
        return await asyncio.shield(asyncio.wrap_future(_results[call]))
    result = _results[call] = Future()
    try:
        result.set_result(await call)
    except BaseException as error:
        del _results[call]  # its traceback would keep the call alive
        result.set_exception(error)
        raise
    return result.result()


async def _given(value: Any) -> Any:
    return value


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


async def _raise(error: Exception) -> NoReturn:
    raise error
