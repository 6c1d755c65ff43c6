"""Decide when to review a tree's protected paths, and who could have changed them."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hames.agent import Hames, Session, Tree, kernels
from hames.agent.hooks import Delivery, FinishedCell, Work
from hames.base.waiting import in_thread
from hames.config import HamesError
from hames.features.autonomy import protection_texts as texts
from hames.features.contracts import FileOwners
from hames.guest.environment import project_environment
from hames.journal import JournalError
from hames.journal import events as e
from hames.kernel import can_watch
from hames.wire.text import encodable

if TYPE_CHECKING:
    from hames.workspace import Flags, Guard, Review

Actor = Literal["agent", "gate"]


def setup(hames: Hames) -> None:
    hames.parts[FileOwners] = Protection
    hames.before_kernel(lambda session, _: session.tree.part(Protection).ready())
    hames.around_work(lambda session, work: session.tree.part(Protection).around(work))

    @hames.on_settings
    async def arm(tree: Tree) -> list[str]:
        protection = tree.part(Protection)
        is_new = tree.settings.protect and not protection.guard
        warnings = await protection.arm()
        # Only a new kernel's writes can be watched. One that is at work or has jobs is left alone.
        if is_new and tree.tasks.quiet.is_set() and not protection.has_jobs:
            await kernels.unload_all(tree)
        elif is_new and tree.loaded:
            protection.doubt_running_work()
        return warnings

    @hames.on_open
    async def arm_after_a_crash(tree: Tree) -> list[str]:
        """Review what a crash has left, even in a host that starts no work."""
        return [] if tree.root.state.closed else await tree.part(Protection).ready()

    @hames.before_delivery
    async def before_request(session: Session, delivery: Delivery) -> None:
        if delivery.requests and not session.parent:
            await session.tree.part(Protection).before_request()

    @hames.after_cell
    async def notes(session: Session, cell: FinishedCell) -> list[str]:
        return session.tree.part(Protection).take_notes(session)

    @hames.on_close
    async def final_review(tree: Tree) -> None:
        if tree.lock is not None:
            await tree.part(Protection).final_review()


class Protection(FileOwners):
    """Guards protected paths. It does nothing in a tree with neither `protect` nor gates."""

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self.guard: Guard | None = None  # there while paths are protected
        self.flags: Flags | None = None  # there while there are gates
        self.undone = 0  # how often changes were undone
        self.changed_by_others = 0  # how often the user, or somebody unknown, changed files
        self.gate_lock = asyncio.Lock()  # held while gates run
        self._armed = False
        self._lock = asyncio.Lock()
        self._filter_works = True
        self._unwatched: list[Actor] = []  # who can write now, with no line in the log
        self._earlier_cells: dict[Session, e.CellStarted] = {}  # begun before the guard was
        self._waiting = 0  # those of the agents among them that wait for the user
        self._notes: list[tuple[int | None, str]] = []  # for a kernel's pid, or for whoever is next
        self._cells_flagged: int | None = None  # cells run by the last look, if no job ran

    @property
    def cells(self) -> int:
        return sum(session.state.cells for session in self.tree.sessions.values())

    @property
    def has_jobs(self) -> bool:
        return any(session.state.jobs for session in self.tree.sessions.values())

    def limit_on(self, path: Path) -> str:
        if not (guard := self.guard):
            return ""
        held = [name for name in guard.users if (guard.paths.root / name).is_relative_to(path)]
        return texts.beyond_grants(held) if held else ""

    def users_files(self) -> frozenset[str]:
        return self.guard.as_the_user_left if self.guard else frozenset()

    async def arm(self) -> list[str]:
        """Load the stored record under the current settings. Returns warnings; changes no file."""
        tree, settings, state = self.tree, self.tree.settings, self.tree.root.state
        folder = tree.folder.private / "guard"
        first = not self._armed
        if not tree.cwd.is_dir():
            return []
        if not (settings.protect or settings.gates or folder.exists()):
            self._armed = True
            return []
        from hames.workspace import Flags, Guard, ProtectedPaths

        own = [tree.home.config, tree.home.data, folder.resolve()]
        paths = ProtectedPaths(tree.cwd, settings.protect, settings.may_change, own)
        # A folder that was renamed keeps its record. Another folder must not be made to match it.
        moved = first and state.cwd != str(tree.project) and os.path.isdir(state.cwd)
        crashed = first and not (state.closed or moved) and bool(state.cells)
        guard = Guard(paths, folder, tree.home.data / "kept" / tree.folder.root)
        async with self._lock:
            afresh = moved or not settings.protect
            await in_thread(partial(guard.load, crashed=crashed, afresh=afresh))
            if self.guard:
                tree.launcher.watch_writes(guard.rules())
            self.guard = guard if settings.protect else None
            self.flags = None
        await self.review(undo=False, at_rest=first, tell=not first)
        if settings.gates:
            env = project_environment(tree.cwd, tree.visible_env)
            self.flags = Flags(paths, folder, settings.gates, env)
            await in_thread(partial(self.flags.arm, afresh=first and not crashed))
        if first and not crashed:
            self._cells_flagged = self.cells
        self._armed = True
        return await in_thread(partial(paths.warnings, guard.users + guard.added))

    def doubt_running_work(self) -> None:
        """What began before the guard writes unseen, and must not pass for the user."""
        if self.guard:
            self.guard.mark_unseen()
            self._earlier_cells = {s: s.state.running for s in self.tree.loaded if s.state.running}

    async def ready(self) -> list[str]:
        """Arm, unless that is done. A host that starts no work begins unarmed."""
        return [] if self._armed else await self.arm()

    async def before_request(self) -> None:
        """Count what changed since the agent last ran as the user's work."""
        await self.ready()
        if self.tree.root.state.turns:
            await self.review(at_rest=not self.tree.root.state.active)
            if self.flags and self._cells_flagged == self.cells:
                await in_thread(partial(self.flags.arm, afresh=True))

    async def before_gates(self) -> None:
        await self.ready()
        await self.review()
        if guard := self.guard:
            async with self._lock:
                review = await in_thread(guard.reset_outputs)
                self.tree.launcher.watch_writes(guard.rules())
            if review.problem:
                raise HamesError(review.problem)
            if review.undone:
                self.tree.root.notice(texts.outputs_reset(review))
        await self._flag()

    async def after_gates(self) -> None:
        """Tell the user what the agent has tried and added, and what is still in doubt."""
        root = self.tree.root
        if guard := self.guard:
            async with self._lock:
                attempts = await in_thread(guard.take_attempts)
            if attempts:
                root.record(e.Tampered(texts.table(attempts)))
            if doubtful := guard.doubtful:
                root.notice(texts.still_doubtful(doubtful), "warning", once=True)
        added = tuple(map(encodable, guard.added_by_agent if guard else ()))
        if added != root.state.added:
            root.record(e.Notice(texts.added(added), "added", added))

    async def before_rewind(self) -> frozenset[str]:
        await self.ready()
        with self._warning_on_failure():
            await self.review(undo=False, tell=False)
        return self.users_files()

    async def after_rewind(self, paths: Collection[str]) -> None:
        with self._warning_on_failure():
            await self.review(undo=False, tell=False, rewound=paths)

    async def final_review(self) -> None:
        """Review once more at close, without changing any file."""
        if self._armed:
            await self.review(undo=False, tell=False)
            await self.after_gates()
            if self._cells_flagged != self.cells:
                await self._flag()

    def around(self, work: Work) -> contextlib.AbstractAsyncContextManager[None]:
        is_idle = self._armed and not self.guard and work != "merge"
        return contextlib.nullcontext() if is_idle else self._around(work)

    @contextlib.asynccontextmanager
    async def _around(self, work: Work) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            if work == "merge":  # never under a running gate
                await stack.enter_async_context(self.gate_lock)
            if work == "ask":
                await stack.enter_async_context(self._users_turn())
            elif work not in ("gates", "wait"):
                await self.ready()
                watched = work in ("cell", "tool")
                await stack.enter_async_context(self.acting("agent", watched=watched))
            yield

    @contextlib.asynccontextmanager
    async def _users_turn(self) -> AsyncIterator[None]:
        """While an unwatched cell waits for the user, a change may be theirs: do not undo it."""
        if "agent" not in self._unwatched:
            yield
            return
        with self._warning_on_failure():
            await self.review()
        self._waiting += 1
        try:
            yield
            with self._warning_on_failure():
                await self.review()
        finally:
            self._waiting -= 1

    @contextlib.asynccontextmanager
    async def acting(self, actor: Actor, *, watched: bool = True) -> AsyncIterator[None]:
        """Wraps a cell, a gate, or a write that the host or an MCP server makes for a cell."""
        if not (guard := self.guard):
            yield
            return
        with self._warning_on_failure():
            await self.review(quick=watched, followed=True)
        if unwatched := not (watched and self._is_watching):
            guard.mark_unseen()
            self._unwatched.append(actor)
        cancelled = False
        try:
            yield
        except asyncio.CancelledError:
            cancelled = True
            raise
        finally:
            if unwatched:
                self._unwatched.remove(actor)
            if not cancelled and actor == "gate":
                await self.review(ended=actor, unwatched=unwatched)
            elif not cancelled:
                with self._warning_on_failure():
                    await self.review(quick=True, ended=actor, unwatched=unwatched)

    def take_notes(self, session: Session) -> list[str]:
        """Take the notes for the model. Those for another live kernel wait for its next cell."""
        if not self._notes:
            return []
        others = {
            each.kernel.current.pid for each in self.tree.loaded - {session} if each.kernel.current
        }
        mine = [note for pid, note in self._notes if pid not in others]
        self._notes = [(pid, note) for pid, note in self._notes if pid in others]
        return list(dict.fromkeys(mine))

    @property
    def _is_watching(self) -> bool:
        settings = self.tree.settings
        return self._filter_works and can_watch(settings.sandbox) and not settings.kernel_command

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        """Turn a failure into a warning, so a full disk loses no cell's result.

        The next gate reviews again.
        """
        try:
            yield
        except JournalError:
            raise
        except HamesError as error:
            self.tree.root.notice(str(error), "warning", once=True)

    async def review(
        self,
        *,
        undo: bool = True,
        quick: bool = False,
        followed: bool = False,
        at_rest: bool = False,
        ended: Actor | None = None,
        unwatched: bool = False,
        tell: bool = True,
        rewound: Collection[str] = (),
    ) -> None:
        """Review the protected paths. `ended` has just finished acting, perhaps `unwatched`.

        With `followed`, a quick review also looks for the user's edits to the agent's files.
        """
        tree = self.tree
        async with self._lock:
            if not (guard := self.guard):
                return
            report = await tree.launcher.report_writes()
            self._filter_works = report.complete
            waiting = Counter[Actor]({"agent": self._waiting})
            actors = list((Counter(self._unwatched) - waiting).elements())
            if ended and (unwatched or not self._is_watching):
                actors.append(ended)
            quick = quick and self._is_watching and not actors
            if quick and not (guard.has_news(report) or (followed and guard.added_by_agent)):
                return
            halting = tree.closing or any(each.runner.halting for each in tree.sessions.values())
            review_now = partial(
                guard.review,
                "gate" if "gate" in actors else "agent" if actors else "user",
                report,
                undo=undo and not halting,
                quick=quick,
                at_rest=at_rest,
                rewound=rewound,
                stays_unseen=bool(self._unwatched) or await self._may_write_unwatched(),
            )
            review = await in_thread(review_now)
            tree.launcher.watch_writes(guard.rules())
        self._announce(review, tell=tell)

    async def _may_write_unwatched(self) -> bool:
        """Whether something that a cell started could write unwatched between cells."""
        if self._is_watching:
            return False
        if any(each.state.running is cell for each, cell in self._earlier_cells.items()):
            return True
        running = [kernel for each in self.tree.loaded for kernel in each.kernel.running]
        answers = await asyncio.gather(*(kernel.ask("lingering", 2) for kernel in running))
        return any(answer is not False for answer in answers)

    def _announce(self, review: Review, *, tell: bool) -> None:
        root = self.tree.root
        for pid in dict.fromkeys(pid for pid, _ in review.refused):
            refused = [change for writer, change in review.refused if writer == pid]
            self._notes.append((pid, texts.refused(refused, gates=bool(root.settings.gates))))
        if review.undone:
            self.undone += 1
            root.record(e.Tampered(texts.table(review.undone), str(review.kept or "")))
            self._notes.append((None, texts.undone(review)))
        if review.copies:
            root.notice(texts.copied(review.copies), once=True)
        if review.rebuilt:
            self._notes.append((None, texts.rebuilt(review.rebuilt)))
        if review.doubted:
            root.notice(texts.doubted(review), "warning")
            self._notes.append((None, texts.doubted_for_model(review.doubted)))
        elif review.problem:
            root.notice(review.problem, "warning")
        self.changed_by_others += bool(review.adopted or review.doubted)
        if review.adopted and tell:
            root.notice(texts.adopted(review.adopted))
            root.tell(texts.adopted_for_model(review.adopted), "passive")

    async def _flag(self) -> None:
        root = self.tree.root
        self._cells_flagged = None if self.has_jobs else self.cells
        changes = texts.table(await in_thread(self.flags.suspicious) if self.flags else [])
        if not changes.items() <= root.state.flagged.items():
            root.record(e.Flagged(changes))
