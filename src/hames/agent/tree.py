"""A root session and its descendants, with all that they share. One process has a tree open."""

import asyncio
import contextlib
import os
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from hames.agent import gates, kernels, learning_requests, loop  # noqa: F401 (it adds requests)
from hames.agent.budget import out_of_time
from hames.agent.learning import Learning
from hames.agent.protection import Protection
from hames.agent.requests import requests
from hames.agent.session import Session
from hames.config import HamesError, Home, Redactor, Settings, saved_keys, split_environment
from hames.journal import Delta, Event, Folder, Journal, JournalError, Syncer
from hames.journal import events as e
from hames.kernel import Launcher
from hames.models import Endpoint, Models
from hames.sandbox import Policy, policy_for, sandbox_environment
from hames.workspace import Checkpoints, GitWatch

T = TypeVar("T")
Listener = Callable[[str, Event | Delta], None]


class Tree:
    """Made by `hames.agent.opening`. Every task in it has the tree as owner, and ends with it."""

    root: Session

    def __init__(
        self,
        home: Home,
        env: Mapping[str, str],
        folder: Folder,
        cwd: Path,
        settings: Settings,
        *,
        warm: bool,
    ) -> None:
        self.home, self.env, self.folder, self.cwd = home, dict(env), folder, cwd
        self.warm = warm  # whether a kernel is yet to be started before a cell needs one
        self.flags: dict[str, Any] = {}  # as the root's journal has them, but with their secrets
        self.sessions: dict[str, Session] = {}
        self.loaded: set[Session] = set()  # those with a kernel
        self.listeners: list[Listener] = []
        # The embedding program's: functions for the kernel, its clean-up, and a veto on cells.
        self.functions: dict[str, Callable[..., Any]] = {}
        self.closers: list[Callable[[], Awaitable[None]]] = []  # awaited last of all
        self.veto: Callable[[str, str], Awaitable[str | None]] | None = None

        self.redactor = Redactor()
        self.syncer = Syncer()
        self.models = Models(home, self.env, self._progress)
        self.launcher = Launcher(env, warm=True)
        self.slots = asyncio.Semaphore(settings.max_agents)
        self.gate_lock = asyncio.Lock()
        self.git_watch = GitWatch(cwd)
        self.learning = Learning(self)
        self.checkpointing: asyncio.Task[Any] | None = None
        self.lock: int | None = None
        self.protection = Protection(self)
        self.last_gates: gates.LastRun | None = None
        self.taken_up = False  # what the last host left unfinished
        self.closing = False
        self.broken: JournalError | None = None
        self.quiet = asyncio.Event()
        self.quiet.set()

        self._tasks: set[asyncio.Task[Any]] = set()
        self._busy = 0
        self._deadline: asyncio.TimerHandle | None = None
        self.apply(settings)

    def apply(self, settings: Settings) -> None:
        """Take new settings. Kernels that are live keep the sandbox that they started with."""
        self.settings = settings
        self.visible_env, secrets = split_environment(self.env, settings)
        self.redactor.add([*secrets, *saved_keys(self.home).values()])
        self._endpoints: dict[str | None, Endpoint] = {}
        vars(self).pop("checkpoints", None)

    def adopt(self, journal: Journal, parent: Session | None) -> Session:
        session = Session(self, journal, parent)
        session.count(session.state.usage, session.state.turns)
        if not session.state.removed:
            self.sessions[session.id] = session
            if parent:
                parent.children[session.id] = session
        return session

    def endpoint(self, model: str | None) -> Endpoint:
        if model not in self._endpoints:
            self._endpoints[model] = self.models.resolve(self.settings, model)
        return self._endpoints[model]

    @property
    def autonomous(self) -> bool:
        return self.settings.unattended or bool(self.root.state.goal)

    # The workspace

    def sandbox(
        self, cwd: Path, scratch: Path, *, read_only: bool = False, gate: bool = False
    ) -> tuple[Policy, dict[str, str]]:
        """The policy and environment for one kernel or gate."""
        policy = policy_for(
            self.settings,
            self.home,
            self.env,
            workspace=cwd,
            own=[scratch],
            readable=[] if gate else [self.folder.path],
            read_only=read_only,
            gate=gate,
        )
        return policy, sandbox_environment(policy, self.visible_env, scratch)

    @cached_property
    def hidden(self) -> tuple[Path, ...]:
        return policy_for(self.settings, self.home, self.env, workspace=self.cwd, own=[]).hidden

    def may_show(self, path: Path, project: Path) -> bool:
        """Whether the host may read a project's file on the model's behalf."""
        real = path.resolve()
        inside = [each for each in self.hidden if not project.is_relative_to(each)]
        return real.is_relative_to(project) and not any(map(real.is_relative_to, inside))

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.home, self.cwd, self.settings, self.hidden, self.env)

    async def checkpoint_taken(self) -> None:
        if self.checkpointing and not self.checkpointing.done():
            await asyncio.wait([self.checkpointing])

    # Tasks and events

    def wake(self, session: Session) -> None:
        loop.wake(session)

    async def serve(self, session: Session, op: str, args: dict[str, Any]) -> Any:
        """Answer a kernel's request."""
        try:
            return await requests.call(session, op, args)
        except JournalError as error:
            self.break_down(error)
            raise

    def publish(self, session: str, event: Event | Delta) -> None:
        for listener in list(self.listeners):
            listener(session, event)
        self.learning.observe(session, event)
        if isinstance(event, e.Delivered | e.Resumed | e.Configured) and session == self.root.id:
            self.watch_time()

    def own(
        self, work: Coroutine[Any, Any, T], *, keeps_busy: bool = True, report: bool = True
    ) -> asyncio.Task[T]:
        """Start a task. Without `report`, whoever awaits it deals with its failure."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        self._busy += keeps_busy
        if keeps_busy:
            self.quiet.clear()
        task.add_done_callback(lambda _: self._done(task, keeps_busy, report))
        return task

    def _done(self, task: asyncio.Task[Any], kept_busy: bool, report: bool) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, JournalError):
            self.break_down(error)
        elif error and report:
            text = str(error) if isinstance(error, HamesError) else self.report_fault(error)
            with contextlib.suppress(JournalError):
                self.root.notice(text, "warning")
        if kept_busy:  # after the task's other callbacks, which may start more work
            asyncio.get_running_loop().call_soon(self._less_busy)

    def _less_busy(self) -> None:
        self._busy -= 1
        if not self._busy:
            self.quiet.set()

    def watch_time(self) -> None:
        """--max-time holds in the middle of a call or a cell too."""
        if self._deadline:
            self._deadline.cancel()
        if (limit := self.settings.max_time) and self.root.state.active:
            self._deadline = asyncio.get_running_loop().call_later(
                limit - self.root.state.seconds, loop.pause, self.root, "limit", out_of_time(limit)
            )

    def break_down(self, error: JournalError) -> None:
        """Nothing may be done that cannot be journaled. The next message tries again."""
        if not self.broken:
            self.broken = error
            self.publish(self.root.id, e.Notice(str(error), "error"))
        for session in self.sessions.values():
            loop.halt(session, loop.DETACH)

    def report_fault(self, error: BaseException) -> str:
        log = self.folder.path / "fault.log"
        with contextlib.suppress(OSError), log.open("a") as file:
            file.write(self.redactor.text("".join(traceback.format_exception(error))))
        return f"A fault in hames: {type(error).__name__}: {error}. Please report it, with {log}."

    def _progress(self, text: str) -> None:
        self.root.show("progress", text)

    async def close(self) -> None:
        """Unfinished runs stay unfinished in their journals, for the next host to take up."""
        self.closing = True
        if self._deadline:
            self._deadline.cancel()
        try:
            for session in self.sessions.values():
                loop.halt(session, loop.DETACH)
            await self.quiet.wait()
            await asyncio.gather(*map(kernels.unload, list(self.loaded)), return_exceptions=True)
        finally:
            for task in list(self._tasks):
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self.launcher.close()
            await self.models.aclose()
            await self._sign_off()
            for closer in self.closers:
                await closer()

    async def _sign_off(self) -> None:
        if self.lock is None:
            return
        try:
            with contextlib.suppress(HamesError, OSError):
                await gates.last_look(self.root)
                self.root.record(e.Closed())
            await self.syncer.flush()
        finally:
            os.close(self.lock)
            self.lock = None
