"""The Python API: a host in the caller's own event loop, which ends with its `async with`."""

from __future__ import annotations

import asyncio
import dataclasses
import os
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, Self, TypeVar, overload

from hames import journal
from hames.agent import Listener, Opening
from hames.api import values
from hames.api.answering import Answering
from hames.api.arguments import check_types, checked_settings, schema_of
from hames.api.callbacks import Callbacks
from hames.api.runs import Run
from hames.api.types import (
    Cell,
    EditedPlan,
    Event,
    Functions,
    NotDone,
    OnEvent,
    OnQuestion,
    PathLike,
    Result,
    Veto,
)
from hames.config import HamesError, Home, UsageError
from hames.features.changes import work
from hames.host.client import Client, Embedded, embed
from hames.host.ending import interrupt_all, run_to_completion
from hames.host.result import ChangedFiles
from hames.journal import catalog
from hames.wire.schema import Schema
from hames.wire.text import encodable

__all__ = [
    "Cell",
    "EditedPlan",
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
Files = Iterable[PathLike] | None
_CLOSED_EARLY = "The Session closed before this prompt ended. Await it inside the `async with`."


class Session:
    """A conversation with one agent and its sub-agents. Use it in `async with`.

    Keywords other than these are settings, as for `--set`: model=, gates=, max_cost=, …
    `functions` become callable in every kernel. `on_event` gets all events, in order. `veto`
    sees each cell first, and refuses it by returning a reason. `on_question` answers the agents'
    questions and requests for access. Each may be async. With `plan`, all agents are read-only
    until a plan is accepted: by `on_question`, or with `accept_plan`. With `worktree`, it works in
    a git worktree of its own, which `merge` brings back.
    """

    def __init__(
        self,
        *,
        cwd: PathLike | None = None,
        resume: str | None = None,
        fork: str | None = None,
        name: str | None = None,
        goal: str | None = None,
        plan: bool = False,
        worktree: bool = False,
        home: PathLike | None = None,
        env: Mapping[str, str | None] | None = None,
        functions: Functions | None = None,
        on_event: OnEvent | None = None,
        veto: Veto | None = None,
        on_question: OnQuestion | None = None,
        **settings: Any,
    ) -> None:
        if resume and fork:
            raise UsageError("Pass resume= or fork=, not both.")
        check_types(str | os.PathLike, "a path", cwd=cwd, home=home)
        check_types(str, "a string", resume=resume, fork=fork, name=name, goal=goal)
        variables = {**os.environ, **(env or {})}
        self._env = {key: str(value) for key, value in variables.items() if value is not None}
        if home:
            self._env["HAMES_HOME"] = os.fspath(home)
        self._home = Home.find(self._env)
        self._cwd = os.path.abspath(os.path.expanduser(cwd)) if cwd else None
        self._resume, self._fork, self._name = resume, fork, name
        self._goal = goal  # until the first prompt has set it
        check_types(bool, "True or False", plan=plan, worktree=worktree)
        self._modes = tuple(mode for mode, on in (("plan", plan), ("worktree", worktree)) if on)
        self._settings = checked_settings(settings)
        self._functions = values.offered(functions or ())
        check_types(Callable, "a function", on_event=on_event, veto=veto, on_question=on_question)
        self._callbacks = Callbacks(on_event, veto, self._stop_agents)
        self._on_question = on_question

        self._client: Client | None = None
        self._open = False
        self._one_prompt = asyncio.Lock()
        self._one_command = asyncio.Lock()  # so that prompt, steer and interrupt keep their order
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def id(self) -> str:
        """For resume= and fork=, and for the command line."""
        return (self._client or self._live).root

    async def __aenter__(self) -> Self:
        if self._client:
            raise UsageError(f"A Session opens once. Go on in Session(resume={self.id!r}).")
        opening = await asyncio.to_thread(self._opening)
        self._client = await embed(
            self._home, self._env, opening, _listener(self._callbacks.enqueue)
        )
        assert isinstance(self._client.transport, Embedded)
        tree = self._client.transport.tree
        tree.hooks.functions |= self._functions
        for problem in tree.hooks.problems:  # a veto may be missing
            warnings.warn(problem, RuntimeWarning, stacklevel=1)
        tree.hooks.before_cell(self._callbacks.objection)
        if self._on_question:
            self._client.listen(Answering(self._client, self._on_question, self._callbacks.failed))
        self._folder = tree.folder.path
        self._open = True
        self._calling = asyncio.create_task(self._callbacks.deliver_events())
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        if kind is None:
            await self.close()
        else:  # the error on its way out goes before a hook's
            await run_to_completion(self._close())

    async def close(self) -> None:
        """Interrupt what is unfinished, save the variables and end every process."""
        if self._open and asyncio.current_task() is self._calling:  # each would await the other
            raise UsageError("on_event cannot close its Session. Call session.interrupt() there.")
        if error := await run_to_completion(self._close()):
            raise error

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
        schema = schema_of(returns)
        return self._run(lambda: self._send(client, text, context, files, schema), schema, returns)

    def accept_plan(self, text: str = "", *, returns: Any = None) -> Run[Any]:
        """Carry out the plan that a prompt ended with, or `text` in its place."""
        check_types(str, "a string", text=text)
        client, schema = self._live, schema_of(returns)
        return self._run(
            lambda: client.call("plan.accept", text=encodable(text), returns=schema),
            schema,
            returns,
        )

    def _run(
        self, begin: Callable[[], Awaitable[object]], schema: Schema | None, returns: Any
    ) -> Run[Any]:
        client = self._live

        async def take_turn(emit: OnEvent) -> Result[Any]:
            stop = client.listen(_listener(emit))
            stop_adding = client.listen(changed := ChangedFiles())
            try:
                async with self._one_command:
                    await begin()
                ended = changed.added_to(await client.wait())
                return await values.result_of(ended, self._folder, schema, returns)
            except asyncio.CancelledError:
                await run_to_completion(interrupt_all(client))
                raise
            finally:
                stop()
                stop_adding()

        async def work(emit: OnEvent) -> Result[Any]:
            try:
                async with self._one_prompt:
                    result = await take_turn(emit)
            except asyncio.CancelledError:
                if self._open:
                    raise
                raise UsageError(_CLOSED_EARLY) from None  # the caller was not cancelled
            emit(last := Event("result", client.root, result))
            self._callbacks.enqueue(last)
            if error := await self._callbacks.drain():
                raise error
            return result

        return Run(lambda emit: self._start(work(emit)))

    async def steer(self, text: str) -> None:
        """Add to the prompt that is at work. The agent reads it before its next step."""
        check_types(str, "a string", text=text)
        await self._after_prompt(lambda client: client.call("send", text=encodable(text)))

    async def command(self, name: str, text: str = "") -> str:
        """Run what a user types as /NAME TEXT, with any work that it starts. Returns its text."""
        check_types(str, "a string", name=name, text=text)
        response = await self._live.command(name.removeprefix("/"), encodable(text))
        if response.prompt:
            return (await self.prompt(response.prompt)).text
        return response.text

    async def diff(self, turn: int | None = None) -> dict[str, str]:
        """The diff of each file that the session changed, by path. Turn 0 is the last one.

        Raises HamesError if the changes are not all known.
        """
        root = self._live.root

        def read() -> dict[str, str]:
            with work.opened(self._home, root, turn) as found:
                if found.gaps:
                    raise HamesError(" ".join(found.gaps))
                return {change.name: found.compare(change).readable() for change in found.changes}

        return await asyncio.to_thread(read)

    async def review(
        self, focus: str = "", *, turn: int | None = None, model: str | None = None
    ) -> str:
        """Have a read-only agent review the changes, and return its findings."""
        check_types(str, "a string", focus=focus, model=model)
        client = self._live
        started = await client.call("review", focus=encodable(focus), turn=turn, model=model)
        reviewer = started["id"]
        try:
            ended = await client.wait(reviewer)
        except asyncio.CancelledError:
            await run_to_completion(client.call("stop", reviewer))
            raise
        if ended.status != "done":
            raise HamesError(f"The review ended early ({ended.status}): {ended.text}")
        return ended.text

    async def merge(self, *, keep: Iterable[str] = (), take: Iterable[str] = ()) -> list[str]:
        """Put its worktree's changes into the project, and return their paths.

        A conflict changes nothing, and raises. At `keep` the project's file stays, and at `take`
        the session's replaces it.
        """
        paths = {
            name: [given] if isinstance(given, str) else list(given)
            for name, given in (("keep", keep), ("take", take))
        }
        merged = await self._live.call("merge", **paths)
        if merged["conflicts"]:
            raise HamesError(merged["text"])
        return list(merged["changed"])

    async def interrupt(self) -> None:
        """End the work of every agent. The prompt at work ends as "interrupted"."""
        await self._after_prompt(interrupt_all)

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
            cwd=self._cwd,
            settings=self._settings,
            resume=found.root if found and self._resume else None,
            fork=(found.root, found.id) if found and self._fork else None,
            name=self._name,
            modes=self._modes,
            unattended=True,
            can_ask=bool(self._on_question),
            owns_process=False,
        )

    async def _send(
        self, client: Client, text: str, context: Any, files: Files, schema: Schema | None
    ) -> None:
        spool = self._home.cache / f"input-{journal.new_id()}"
        try:
            making = asyncio.to_thread(values.attachments, context, files or (), spool)
            attached = await run_to_completion(making)
            if self._goal is not None:
                await client.call("goal", text=encodable(self._goal))
                self._goal = None
            await client.call("send", text=encodable(text), attachments=attached, returns=schema)
        finally:
            spool.unlink(missing_ok=True)

    async def _after_prompt(self, command: Callable[[Client], Awaitable[object]]) -> None:
        await asyncio.sleep(0)  # the task of a prompt made just now has yet to take the lock
        async with self._one_command:
            await command(self._live)

    def _stop_agents(self) -> None:
        if self._client and self._open:
            self._start(interrupt_all(self._client))

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the session, at the latest."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _close(self) -> Exception | None:
        """Close everything. Returns what a hook has raised since the last prompt."""
        if not (self._client and self._open):
            return None
        self._open = False
        try:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await interrupt_all(self._client)
        finally:
            await self._client.close()
            catalog.mark_seen(self._home, self._client.root)
            error = await self._callbacks.drain()
            self._calling.cancel()
            await asyncio.wait([self._calling])
        return error


@overload
async def run(
    prompt: str, *, context: Any = None, files: Files = (), returns: type[T], **options: Any
) -> Result[T]: ...
@overload
async def run(
    prompt: str, *, context: Any = None, files: Files = (), returns: Any = None, **options: Any
) -> Result[Any]: ...
async def run(
    prompt: str, *, context: Any = None, files: Files = (), returns: Any = None, **options: Any
) -> Result[Any]:
    """One prompt in a session of its own. The keywords are those of `Session` and its `prompt`."""
    async with Session(**options) as session:
        client = session._live
        result = await session.prompt(prompt, context=context, files=files, returns=returns)
    closed = await client.wait()  # closing checks the protected paths once more
    return dataclasses.replace(
        result, tampered=closed.tampered, flagged=closed.flagged, added=closed.added
    )


def _listener(emit: OnEvent) -> Listener:
    def listen(session: str, event: journal.Event | journal.Delta) -> None:
        emit(Event(event.type, session, event))

    return listen
