"""hames from Python: a host in the caller's own event loop, which ends with its `async with`."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import os
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar, overload

from hames import journal
from hames.agent import Opening
from hames.config import HamesError, Home, UsageError, check
from hames.host import api_values
from hames.host.api_types import Cell, Event, Functions, NotDone, OnEvent, PathLike, Result, Veto
from hames.host.client import Client, Embedded, embed
from hames.host.ending import interrupt_all, to_the_end
from hames.journal import catalog
from hames.wire.schema import Schema, to_schema
from hames.wire.text import encodable

__all__ = [
    "Cell",
    "Event",
    "HamesError",
    "NotDone",
    "Result",
    "Run",
    "Session",
    "UsageError",
    "run",
]

T = TypeVar("T")
Files = Iterable[PathLike]


class Run(Generic[T]):
    """A prompt at work. Await it for its Result, or iterate over its events; the last is "result".

    Cancelling whoever waits for it interrupts the agents. Leaving the loop early does not.
    """

    def __init__(self, work: Callable[[OnEvent], Coroutine[Any, Any, Result[T]]]) -> None:
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._keeps_events, self._iterated = True, False
        self._task = asyncio.create_task(work(self._hear))
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))

    def __await__(self) -> Generator[Any, None, Result[T]]:
        self._keeps_events = self._iterated  # nobody will read them, unless somebody does already
        return self._task.__await__()

    def __aiter__(self) -> Self:
        self._keeps_events = self._iterated = True
        return self

    async def __anext__(self) -> Event:
        try:
            event = await self._events.get()
        except asyncio.CancelledError:
            self._task.cancel()
            await to_the_end(asyncio.wait([self._task]))
            raise
        if event is None:
            self._events.put_nowait(None)
            self._task.result()
            raise StopAsyncIteration
        return event

    def _hear(self, event: Event) -> None:
        if self._keeps_events:
            self._events.put_nowait(event)


class Session:
    """A conversation with one agent and its sub-agents. Use it in `async with`.

    Keywords other than these are settings, as for `--set`: model=, gates=, max_cost=, …
    `functions` become callable in every kernel. `on_event` hears all events, in order. `veto`
    sees each cell first, and refuses it by returning a reason. Each may be async.
    """

    def __init__(
        self,
        *,
        cwd: PathLike | None = None,
        resume: str | None = None,
        fork: str | None = None,
        name: str | None = None,
        home: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        functions: Functions = (),
        on_event: OnEvent | None = None,
        veto: Veto | None = None,
        **settings: Any,
    ) -> None:
        if resume and fork:
            raise UsageError("Pass resume= or fork=, not both.")
        self._env = {**os.environ, **(env or {})}
        self._env |= {"HAMES_HOME": os.fspath(home)} if home else {}
        self._home = Home.find(self._env)
        self._cwd, self._name = cwd and os.path.abspath(os.path.expanduser(cwd)), name
        self._resume, self._fork = resume, fork
        self._settings = check(settings, "hames.Session")
        self._functions = api_values.offered(functions)
        self._on_event, self._veto = on_event, veto

        self._client: Client | None = None
        self._open = False
        self._one_prompt = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unheard: asyncio.Queue[Event] = asyncio.Queue()
        self._hook_error: Exception | None = None

    @property
    def id(self) -> str:
        """For resume= and fork=, and for the command line."""
        return (self._client or self._live).root

    async def __aenter__(self) -> Self:
        if self._client:
            raise UsageError(f"A Session opens once. Go on in Session(resume={self.id!r}).")
        opening = await asyncio.to_thread(self._opening)
        self._client = await embed(self._home, self._env, opening, self._on_event and self._hear)
        assert isinstance(self._client.transport, Embedded)
        tree = self._client.transport.tree
        tree.functions |= self._functions
        tree.veto = self._ask_veto if self._veto else None
        self._folder, self._open = tree.folder.path, True
        self._hearing = asyncio.create_task(self._call_on_event())
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.close() if kind is None else await to_the_end(self._close())

    async def close(self) -> None:
        """Interrupt what is unfinished, save the variables and end every process."""
        await to_the_end(self._close())
        self._raise_hook_error()

    @overload
    def prompt(
        self, text: str, *, context: Any = None, files: Files = (), returns: type[T]
    ) -> Run[T]: ...
    @overload
    def prompt(
        self, text: str, *, context: Any = None, files: Files = (), returns: Any = None
    ) -> Run[Any]: ...
    def prompt(
        self, text: str, *, context: Any = None, files: Files = (), returns: Any = None
    ) -> Run[Any]:
        """Start on `text`, after any earlier prompt. It ends when the whole tree is quiet.

        `context` is any picklable value, or a Path to read. `returns` is a type or a JSON schema.
        """
        client = self._live
        if not isinstance(text, str):
            raise UsageError(f"The prompt is a {type(text).__name__}. Pass data as context=.")
        try:
            schema = to_schema(returns)
        except ValueError as error:
            raise UsageError(str(error)) from None

        async def work(hear: OnEvent) -> Result[Any]:
            async with self._one_prompt:
                stop = client.listen(lambda session, event: _pass(hear, session, event))
                try:
                    await self._send(client, text, context, files, schema)
                    await client.wait()
                    result = await self._result(client, schema, returns)
                except asyncio.CancelledError:
                    await to_the_end(interrupt_all(client))
                    raise
                finally:
                    stop()
            hear(last := Event("result", client.root, result))
            if self._on_event:
                self._unheard.put_nowait(last)
                await self._unheard.join()
            self._raise_hook_error()
            return result

        started = Run(work)
        self._own(started._task)
        return started

    async def steer(self, text: str) -> None:
        """Add to the prompt that is at work. The agent reads it before its next step."""
        await self._live.call("send", text=encodable(text))

    async def interrupt(self) -> None:
        """End the work of every agent. The prompt at work ends as "interrupted"."""
        await interrupt_all(self._live)

    @property
    def _live(self) -> Client:
        if not (self._client and self._open):
            raise UsageError("This Session is not open. Use it in `async with hames.Session(…)`.")
        return self._client

    def _opening(self) -> Opening:
        past = self._resume or self._fork
        found = catalog.find(self._home, past) if past else None
        if found and self._resume and found.id != found.root:
            raise UsageError(f"{past} is a sub-agent. Resume its root, {found.root}, or fork it.")
        return Opening(
            cwd=self._cwd or None,
            settings=self._settings,
            resume=found.root if found and self._resume else None,
            fork=(found.root, found.id) if found and self._fork else None,
            name=self._name,
            owns_process=False,
        )

    async def _send(
        self, client: Client, text: str, context: Any, files: Files, schema: Schema | None
    ) -> None:
        spool = self._home.cache / f"input-{journal.new_id()}"
        try:
            making = asyncio.to_thread(api_values.attachments, context, files, spool)
            attached = await to_the_end(making)
            await client.call("send", text=encodable(text), attachments=attached, returns=schema)
        finally:
            spool.unlink(missing_ok=True)

    async def _result(self, client: Client, schema: Schema | None, returns: Any) -> Result[Any]:
        ended = await client.wait()
        shared = (each.name for each in dataclasses.fields(Result) if each.name != "_value")
        result = Result[Any](**{name: getattr(ended, name) for name in shared}, _value=ended.text)
        if not (result.ok and (schema or (ended.answer and returns is None))):
            return result
        try:
            reading = (ended.answer, self._folder, schema, returns)
            value = await asyncio.to_thread(api_values.value_of, *reading)
        except HamesError as error:
            return dataclasses.replace(result, status="error", text=str(error), failure="model")
        return dataclasses.replace(result, _value=value)

    async def _close(self) -> None:
        if not (self._client and self._open):
            return
        self._open = False
        try:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await interrupt_all(self._client)
        finally:
            await self._client.close()
            await self._unheard.join()
            self._hearing.cancel()
            await asyncio.wait([self._hearing])

    # The caller's hooks. One that raises stops the agents, and its error comes out of the prompt.

    def _hear(self, session: str, event: journal.Event | journal.Delta) -> None:
        _pass(self._unheard.put_nowait, session, event)

    async def _call_on_event(self) -> None:
        while True:
            event = await self._unheard.get()
            try:
                if self._on_event and not self._hook_error:
                    await _settled(self._on_event(event))
            except Exception as error:
                self._hook_failed(error)
            finally:
                self._unheard.task_done()

    async def _ask_veto(self, session: str, code: str) -> str | None:
        assert self._veto
        try:
            reason = await _settled(self._veto(Cell(code, session)))
        except Exception as error:
            self._hook_failed(error)
            await asyncio.Future()  # until the interruption arrives: the cell must not run
        return "Your user's program forbids it." if reason is True else reason and str(reason)

    def _hook_failed(self, error: Exception) -> None:
        self._hook_error = self._hook_error or error
        if self._client and self._open:
            self._own(asyncio.create_task(interrupt_all(self._client)))

    def _raise_hook_error(self) -> None:
        error, self._hook_error = self._hook_error, None
        if error:
            raise error

    def _own(self, task: asyncio.Task[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


@overload
async def run(
    prompt: str,
    *,
    context: Any = None,
    files: Files = (),
    returns: type[T],
    **options: Any,
) -> Result[T]: ...
@overload
async def run(
    prompt: str,
    *,
    context: Any = None,
    files: Files = (),
    returns: Any = None,
    **options: Any,
) -> Result[Any]: ...
async def run(
    prompt: str, *, context: Any = None, files: Files = (), returns: Any = None, **options: Any
) -> Result[Any]:
    """One prompt in a session of its own. The keywords are those of `Session` and its `prompt`."""
    async with Session(**options) as session:
        client = session._live
        result = await session.prompt(prompt, context=context, files=files, returns=returns)
    closed = await client.wait()  # closing checks the protected paths once more
    return dataclasses.replace(result, tampered=closed.tampered, flagged=closed.flagged)


def _pass(hear: OnEvent, session: str, event: journal.Event | journal.Delta) -> None:
    hear(Event(str(event.__struct_config__.tag), session, event))


async def _settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
