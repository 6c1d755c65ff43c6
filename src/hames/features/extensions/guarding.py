"""Attaching an extension's hooks so that its failures are named, and end no session."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from hames.agent import Hames, Session, Tree
from hames.agent.hooks import Point, Response, Work
from hames.agent.policy import LimitReached, Objection
from hames.base.waiting import is_interruption, settled
from hames.config import HamesError
from hames.config.log import describe
from hames.features.contracts import Failures
from hames.journal import JournalError

_Hook = Callable[..., Any]
_MOST_REPORTS = 5  # different failures of one hook
_GRACE = 1.0  # seconds for a hook to see a cell that was interrupted
_LAST_WORK = 5.0  # seconds for a hook that nothing awaits, once its session is halted
_LONG = 10.0  # seconds after which the user is told of a hook, unless it is part of the run's work
_MAY_TAKE_LONG = ("before_cell", "after_cell", "on_answer", "before_finish", "summarizer")
_END_THE_RUN = ("before_step", "before_call")  # by raising LimitReached
_RETURN_TEXTS = {"on_settings", "on_open", "on_compaction", "after_cell"}
_RETURN_TEXTS |= {"before_preface", "preface"}


def merge(name: str, own: Hames, hames: Hames) -> list[str]:
    """Add what the extension `name` attached to `own`. Returns warnings."""
    warnings = [f"The extension {name} {problem}" for problem in own.problems]
    for label, point in vars(own).items():
        for hook in point if isinstance(point, Point) else ():
            guard = _Guard(name, label)
            wrap = guard.awaited if point.awaited else guard.plain
            wrap = {"around_work": guard.around, "after_cell": guard.stoppable}.get(label, wrap)
            getattr(hames, label).append(wrap(hook))
            if label in _RETURN_TEXTS and not point.awaited and inspect.iscoroutinefunction(hook):
                warnings.append(f"The extension {name} has an async {label}, whose text is lost.")
            elif label in _END_THE_RUN and inspect.iscoroutinefunction(hook):
                warnings.append(f"The extension {name} has an async {label}, which can end no run.")
    for key, command in own.commands.items():
        own.commands[key] = replace(command, run=_Guard(name, f"/{key}").command(command.run))
    for key, summarizer in own.summarizers.items():
        own.summarizers[key] = _Guard(name, "summarizer").awaited(summarizer)
    for label, table in vars(own).items():
        for key, value in table.items() if isinstance(table, dict) else ():
            if getattr(hames, label).setdefault(key, value) is not value:
                warnings.append(f"The extension {name} cannot add {key!r}: that name is taken.")
    return warnings


@dataclass
class _Guard:
    """An extension may give a plain or an async function for any point."""

    extension: str
    point: str
    reported: set[str] = field(default_factory=set)

    def plain(self, hook: _Hook) -> _Hook:
        def call(subject: Session | Tree, *args: Any) -> Any:
            with self._contained(subject, may_end_the_run=self.point in _END_THE_RUN):
                if not inspect.isawaitable(result := hook(subject, *args)):
                    return self._checked(result)
                self._leave_running(subject, result)
            return None

        return call

    def _leave_running(self, subject: Session | Tree, work: Awaitable[Any]) -> None:
        tree = _tree_of(subject)
        running = tree.tasks.start(self.awaited(lambda _: work)(subject))
        _end_after_halt(tree.root, running, _LAST_WORK)

    @contextlib.contextmanager
    def _told_if_long(self, tree: Tree) -> Iterator[None]:
        def tell() -> None:
            text = f"The extension {self.extension} has been in {self.point} for {_LONG:g} s."
            if self.point not in _MAY_TAKE_LONG:
                with contextlib.suppress(JournalError):
                    tree.root.notice(f"{text} hames waits for it to end.", "warning", once=True)

        timer = asyncio.get_running_loop().call_later(_LONG, tell)
        try:
            yield
        finally:
            timer.cancel()

    def awaited(self, hook: _Hook) -> Callable[..., Coroutine[Any, Any, Any]]:
        async def call(subject: Session | Tree, *args: Any) -> Any:
            with self._contained(subject) as failures, self._told_if_long(_tree_of(subject)):
                result = await settled(hook(subject, *args))
                if self.point == "before_kernel":  # it may have added a Path or a number
                    args[0].env.update({key: str(value) for key, value in args[0].env.items()})
                return self._checked(result)
            return failures[0] if self.point == "before_cell" else None  # a failed veto refuses

        return call

    def stoppable(self, hook: _Hook) -> _Hook:
        """An interruption ends the hook, and keeps the cell's result."""

        async def call(session: Session, *args: Any) -> Any:
            running = session.spawn(self.awaited(hook)(session, *args), report=False)
            await asyncio.wait([running], timeout=_GRACE if session.runner.halting else None)
            running.cancel()
            return running.result() if running.done() and not running.cancelled() else None

        return call

    def around(self, hook: _Hook) -> _Hook:
        """The hook has a task of its own, so a timeout or a task group in it ends only that."""
        if inspect.isasyncgenfunction(hook):
            hook = contextlib.asynccontextmanager(hook)

        @contextlib.asynccontextmanager
        async def call(session: Session, work: Work) -> AsyncIterator[None]:
            entered = asyncio.Future[contextvars.Context]()
            is_over = asyncio.Event()

            async def hold() -> None:
                with self._contained(session):
                    async with hook(session, work):
                        entered.set_result(contextvars.copy_context())
                        await is_over.wait()

            holding = session.tree.tasks.start(hold())
            either: list[asyncio.Future[Any]] = [entered, holding]
            try:
                await asyncio.wait(either, return_when="FIRST_COMPLETED")
                with _variables_of(entered.result() if entered.done() else contextvars.Context()):
                    yield
            finally:
                is_over.set()
                _end_after_halt(session, holding, _GRACE if entered.done() else 0)
                await asyncio.wait([holding])

        return call

    def command(self, run: _Hook) -> Callable[..., Awaitable[Any]]:
        async def call(session: Session, text: str) -> Any:
            try:
                answer = await settled(run(session, text))
                is_response = isinstance(answer, Response)
                return msgspec.convert(asdict(answer), Response) if is_response else answer
            except HamesError:
                raise
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if is_interruption(error):
                    raise
                raise HamesError(self._message(error)) from None

        return call

    def _checked(self, result: Any) -> Any:
        """What the core can use, whatever was returned."""
        if self.point in _RETURN_TEXTS:
            several = isinstance(result, list | tuple | Iterator)
            return [str(text) for text in (result if several else [result]) if text]
        if self.point == "summarizer" and not result:
            raise ValueError("it returned no summary")
        if not result or isinstance(result, Objection):
            return result or None
        return f"The extension {self.extension} forbids it." if result is True else str(result)

    @contextlib.contextmanager
    def _contained(
        self, subject: Session | Tree, *, may_end_the_run: bool = False
    ) -> Iterator[list[str]]:
        failures: list[str] = []
        try:
            yield failures
        except JournalError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_interruption(error) or (isinstance(error, LimitReached) and may_end_the_run):
                raise
            hint = f" (only {' and '.join(_END_THE_RUN)} can end a run)"
            failures.append(self._message(error) + hint * isinstance(error, LimitReached))
            # A hook on events that fails may fail anew on this very notice.
            root = _tree_of(subject).root
            if failures[0] not in self.reported and len(self.reported) < _MOST_REPORTS:
                self.reported.add(failures[0])
                root.tree.part(Failures).append(failures[0])
                root.notice(failures[0], "warning")

    def _message(self, error: BaseException) -> str:
        return f"The extension {self.extension} failed in {self.point}: {describe(error)}"


def _end_after_halt(session: Session, running: asyncio.Task[Any], seconds: float) -> None:
    """Cancel `running` if it is still at work that long after the session was halted."""
    waiting = session.spawn(asyncio.wait([running]))
    loop = asyncio.get_running_loop()
    waiting.add_done_callback(lambda _: running.done() or loop.call_later(seconds, running.cancel))
    was_halted = session.state.status in ("interrupted", "limit") or session.tree.closing
    if session.runner.halting or was_halted:
        waiting.cancel()


@contextlib.contextmanager
def _variables_of(context: contextvars.Context) -> Iterator[None]:
    """Let the work see what a hook has set, such as the current span of a trace."""
    tokens = [variable.set(value) for variable, value in context.items()]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def _tree_of(subject: Session | Tree) -> Tree:
    return subject.tree if isinstance(subject, Session) else subject
