"""A tree as an episode: its outcome, its reward, and its journals step by step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hames.harness.tamper_log import TamperLog
from hames.journal import (
    Event,
    Folder,
    State,
    View,
    children_of,
    fold,
    load,
    on_branch,
    read,
    totals_of,
)
from hames.journal import events as e
from hames.models import Usage


@dataclass
class ReplayStep:
    """An event, with the state and the model's context right before it."""

    event: Event
    state: State
    view: View
    copied: bool  # from the session that this one is a fork of


@dataclass
class Episode:
    folder: Folder
    top: str  # the root, or the child whose subtree is wanted
    lab: dict[str, Any] = field(default_factory=dict)  # its trial's result, if it was one

    @cached_property
    def states(self) -> dict[str, State]:
        """The state of every session in the tree, oldest first."""
        found = {id: state for id, state, _ in self._journals}
        return dict(sorted(found.items(), key=lambda pair: pair[1].start.time))

    @property
    def damaged(self) -> bool:
        return any(lines for _, _, lines in self._journals)

    @property
    def root(self) -> State:
        return self.states[self.folder.root]

    @property
    def gates_passed(self) -> bool | None:
        """Whether the run ended with passing gates, or None if no gate ran."""
        verdict = self.root.verdict
        return verdict.passed and self.status == "done" if verdict and verdict.gates else None

    @property
    def status(self) -> str:
        return "unfinished" if self.root.status == "new" else self.root.status

    @cached_property
    def totals(self) -> dict[str, Usage]:
        return totals_of(self.states, self.folder.root)

    @property
    def reward(self) -> float | None:
        if self.lab:
            return self.lab["score"]  # type: ignore[no-any-return]
        return None if self.gates_passed is None else float(self.gates_passed)

    @cached_property
    def tampered(self) -> bool:
        """Whether the tree tampered with its checks, judged as for quarantine."""
        return bool(self.lab.get("tampering") or TamperLog.of(self.folder).spans)

    @property
    def outcome(self) -> dict[str, Any]:
        names = ("status", "reward", "gates_passed", "tampered")
        return {name: getattr(self, name) for name in names} | {"lab": self.lab or None}

    @cached_property
    def children(self) -> dict[str, list[str]]:
        return children_of(self.states, self.folder.root)

    def subtree(self, id: str) -> Iterator[str]:
        yield id
        for child in self.children.get(id, ()):
            yield from self.subtree(child)

    def prompt_and_tools(self, moment: ReplayStep) -> e.Equipped | None:
        """Return the base prompt and tools behind a reply. An imported reply has none."""
        own = moment.state.equipped or not moment.state.start.parent
        if own or not isinstance(reply := moment.event, e.Replied):
            return moment.state.equipped
        # The root's journal has the shared ones, written just after their first call began.
        latest = reply.time - max(reply.seconds - 1, 0)
        return next((each for each in reversed(self._equipped) if each.time <= latest), None)

    def replay(self, id: str) -> Iterator[ReplayStep]:
        """Yield each event of a session's current branch, with the state before it."""
        path = self.folder.journal(id)
        final = self.states[id]
        spans = on_branch(final.branches, final.lines)
        fork = max((each.seq for each in read(path) if isinstance(each, e.Forked)), default=0)
        state = State(final.start)
        view = View()
        for event in read(path):
            if event.seq >= final.lines:
                return  # written after the outcome was read
            if live := any(event.seq in span for span in spans):
                yield ReplayStep(event, state, view, event.seq < fork)
            fold(state, view if live else None, event)

    @cached_property
    def _journals(self) -> list[tuple[str, State, list[int]]]:
        loaded = ((path.stem, load(path)) for path in self.folder.journals())
        return [(id, folded.state, folded.damaged) for id, folded in loaded]

    @cached_property
    def _equipped(self) -> list[e.Equipped]:
        events = read(self.folder.journal(self.folder.root))
        return [event for event in events if isinstance(event, e.Equipped)]
