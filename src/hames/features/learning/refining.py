"""Refinements in a live tree: planned in the background, applied at a turn boundary."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable

from hames import harness
from hames.agent import Session, Tree, calls
from hames.agent.runner import Phase
from hames.config import HamesError, UsageError
from hames.features.learning.learning import Learning
from hames.harness import Change, Entry, Status
from hames.harness.causes import Causes
from hames.harness.entries import fresh_id, kinds_on
from hames.journal import BYTES_PER_TOKEN, Event, read_branch_back
from hames.journal import events as e
from hames.wire.text import clip, one_line

_EVENTS = 600  # the latest ones, of which the refiner reads what fits
_RECORD_LIMIT = 90_000
_QUEUED = 3


class Refining:
    def __init__(self, tree: Tree) -> None:
        self.learning = tree.part(Learning)
        self._causes = Causes()
        self._automatic = 0
        self._planning: dict[str, list[asyncio.Task[None]]] = {}
        self._planned: dict[str, list[Callable[[], None]]] = {}

    def request(
        self, session: Session, by: str, instructions: str, *, preview: bool = False
    ) -> None:
        wish = f": {clip(instructions, 2000)}" if instructions.strip() else "."
        self._start(session, f"The {by} asked{wish}", preview=preview)

    def _start(self, session: Session, trigger: str, *, preview: bool = False) -> None:
        """Start planning. A session's refinements run in turn, so each sees earlier edits."""
        preview |= session.settings.refine_mode == "preview"
        if not preview:
            self.learning.store.require_not_frozen()
        if not kinds_on(session.settings):
            raise UsageError("Every kind of entry is switched off, so there is nothing to refine.")
        if not session.state.turns:
            raise UsageError("There is nothing to refine yet: the agent has done no work.")
        earlier = [task for task in self._planning.get(session.id, []) if not task.done()]
        if len(earlier) >= _QUEUED:
            raise UsageError(f"{_QUEUED} refinements are under way already. Let them finish.")
        task = session.spawn(self._plan(session, trigger, preview, earlier))
        self._planning[session.id] = [*earlier, task]

    def apply_planned(self, session: Session) -> None:
        for apply in self._planned.pop(session.id, ()):
            apply()

    def observe(self, session: Session, event: Event) -> None:
        if isinstance(event, e.Ended | e.Closed):
            self.apply_planned(session)
        if session.parent:  # a swarm that fails alike must not cost a call for each child
            return
        settings = session.settings
        cause = self._causes.note(event, answered=session.state.turns > 0)
        allowed = settings.auto_refine and self._automatic < settings.max_auto_refines
        if cause and allowed and not (settings.frozen or session.tree.closing):
            self._automatic += 1
            with contextlib.suppress(UsageError):
                self._start(session, cause)

    async def _plan(
        self, session: Session, trigger: str, preview: bool, earlier: list[asyncio.Task[None]]
    ) -> None:
        if earlier:
            await asyncio.wait(earlier)
        tree, settings, model = session.tree, session.settings, session.settings.refine_model

        async def ask(prompt: str) -> str:
            return (await calls.side_call(session, "refine", prompt, model=model)).message.text

        async def check(entry: Entry) -> str:
            return await self.learning.check(session, entry)

        try:
            facts = await tree.models.describe(settings, calls.side_endpoint(session, model))
            window = facts.context_window if model or settings.side_model else session.window
            room = min(window * BYTES_PER_TOKEN // 3, _RECORD_LIMIT)
            trajectory = await _trajectory(session, room)
            visible = self.learning.visible(session)
            entries = [e for e in visible.entries.values() if e.id not in visible.files]
            made = await harness.refine(
                trajectory,
                entries,
                ask,
                check,
                trigger=trigger,
                kinds=kinds_on(settings),
                redactor=tree.redactor,
                room=room // 3,
            )
        except HamesError as error:
            session.notice(f"The refinement failed, and changed nothing: {error}", "refine")
            return

        def apply() -> None:
            session.notice(self._apply(session, made, trajectory.began, preview), "refine")

        self._planned.setdefault(session.id, []).append(apply)
        runner = session.runner
        if not runner.task or runner.task.done() or runner.phase is Phase.WAITING:
            self.apply_planned(session)

    def _apply(
        self, session: Session, made: "harness.Refinement", since: float, preview: bool
    ) -> str:
        """Store or preview the edits. Returns the notice for the user."""
        status: Status = "pending" if session.settings.refine_mode == "approve" else "applied"
        author = f"refiner:{session.id}"
        batch = fresh_id("b")
        lines = []
        for edit in made.edits:
            if preview:
                lines.append(f"Would {edit.summary}:\n{clip(edit.diff, 4000)}")
                continue
            try:
                changes = self.learning.learn(
                    session, edit, author, status=status, since=since, batch=batch
                )
                lines += map(_outcome, changes)
            except HamesError as error:
                lines.append(f"Did not {edit.summary}: {error}")
        lines += [clip(reason, 600) for reason in made.refused]
        head = "Refinement, previewed and not stored." if preview else "Refinement."
        return "\n".join([head, *lines]) if lines else "Refinement: nothing worth keeping."


async def _trajectory(session: Session, room: int) -> "harness.Trajectory":
    journal = session.journal
    events = read_branch_back(journal.path, journal.size, journal.state)

    def read() -> "harness.Trajectory":
        return harness.Trajectory.of(
            session.id, list(itertools.islice(events, _EVENTS))[::-1], room
        )

    return await asyncio.to_thread(read)


def _outcome(change: Change) -> str:
    what = f"{change.summary} ({change.scope}, {change.id})"
    if change.status == "applied":
        gist = f": {one_line(change.after.content, 160)}" if change.after else ""
        return f"Applied: {what}{gist}"
    if change.status == "quarantined":
        return f"Quarantined: {what}. {change.quarantine}"
    return f"Waits for `hames harness review`: {what}"
