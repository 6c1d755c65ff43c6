"""The search: a pool of candidates, each of which gained on training tasks.

It follows GEPA (Agrawal et al., 2025): a parent is drawn from those that are best on some task, a
model reflects on a batch of its trials, and the child is kept if it gains on that batch. It is a
pure function of its seed and of what `Trials` and `Proposer` return. It is given no held-out task.
"""

import random
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Literal, Protocol

from msgspec import Struct

from hames.lab.search.candidates import Changes
from hames.lab.thresholds import Thresholds

PATIENCE = 3  # rounds in a row with nothing new, after which the search ends
_SPARES = 3  # the latest changes without effect, with each of which a new one is tried
_SPLITS = 2  # how often a change that lost is halved

Effect = Literal["better", "cheaper", "same", "worse", "tampering"]
Move = Literal["current", "proposed", "half", "joined", "merged"]


class Outcome(Struct, frozen=True, omit_defaults=True):
    """One candidate's trial of one task."""

    score: float | None  # none if the provider or the machine failed
    tokens: int
    tampered: bool = False
    run: str = ""


Outcomes = Mapping[str, Outcome]  # by task


class Trials(Protocol):
    async def measure(self, changes: Changes, tasks: Sequence[str]) -> Outcomes:
        """Each task is run once for a candidate, however often this is asked."""

    @property
    def tokens(self) -> int:
        """What the search had spent when it got the last result."""


@dataclass(eq=False)
class Candidate:
    number: int
    round: int
    move: Move
    parents: tuple["Candidate", ...]
    step: Changes  # from its first parent
    changes: Changes  # from the current harness
    effect: Effect | None = None  # on its batch of training tasks, against its first parent
    batch: Sequence[str] = ()
    before: float | None = None  # the parent's score on that batch
    after: float | None = None
    selection: Outcomes = field(default_factory=dict)  # only if it was kept
    spent: int = 0  # the search's tokens, up to its measurement

    def descends_from(self, other: "Candidate") -> bool:
        return any(parent is other or parent.descends_from(other) for parent in self.parents)


class Brief(Struct, frozen=True):
    """All that a proposer is told. It has training tasks only."""

    round: int
    parent: Changes
    outcomes: Outcomes
    failed: tuple[tuple[Changes, Effect], ...]  # what was tried before, and not kept


Proposer = Callable[[Brief], Awaitable[Changes]]


@dataclass
class Search:
    trials: Trials
    propose: Proposer
    training: Sequence[str]
    selection: Sequence[str]
    batch_size: int
    limits: Thresholds
    seed: int = 0
    top_score: float | None = 1.0  # none if scores have no upper bound
    on_round: Callable[[int, Candidate, Outcomes], None] = lambda *_: None
    on_tried: Callable[[Candidate], None] = lambda _: None

    def __post_init__(self) -> None:
        self.current = Candidate(0, 0, "current", (), Changes(), Changes())
        self.tried = [self.current]
        self._random = random.Random(self.seed)
        self._order = self._shuffled_forever()
        self._spares: list[Changes] = []
        self._round = 0

    @property
    def kept(self) -> list[Candidate]:
        return [each for each in self.tried if each.selection]

    def winner(self) -> Candidate | None:
        """Return the best of those that beat the current harness on the selection tasks."""
        base = self.current.selection
        gaining = [
            each
            for each in self.kept[1:]
            if self._effect(base, each.selection) in ("better", "cheaper")
            and self._is_affordable(each.selection)
        ]
        top = max((mean_score(each.selection) or 0 for each in gaining), default=0)
        tied = [each for each in gaining if (mean_score(each.selection) or 0) == top]
        # A child has gained on training tasks, so it goes before its parent.
        last = [each for each in tied if not any(other.descends_from(each) for other in tied)]
        return min(last, key=lambda each: mean_tokens(each.selection), default=None)

    async def run(self, rounds: int) -> None:
        """An exception from `Trials` or `Proposer` leaves the pool valid."""
        self.current.selection = await self.trials.measure(Changes(), self.selection)
        self.current.spent = self.trials.tokens
        idle = 0
        for self._round in range(1, rounds + 1):
            before = len(self.tried)
            await self._play_round()
            idle = 0 if len(self.tried) > before else idle + 1
            if idle >= PATIENCE or await self._is_solved():
                return

    async def _play_round(self) -> None:
        parent, batch = self._draw_parent(), self._draw_batch()
        outcomes = await self.trials.measure(parent.changes, batch)
        self.on_round(self._round, parent, outcomes)
        lost = (each for each in self.tried if each.move == "proposed" and not each.selection)
        failed = tuple((each.step, each.effect or "same") for each in lost)
        step = await self.propose(Brief(self._round, parent.changes, outcomes, failed))
        if child := await self._develop(parent, step, batch, "proposed", _SPLITS):
            await self._merge(child)

    async def _develop(
        self, parent: Candidate, step: Changes, batch: Sequence[str], move: Move, splits: int
    ) -> Candidate | None:
        """Try a step, and return the candidate that was kept of it, if any.

        A step that loses may hold one harmful edit among good ones, so its halves are tried. One
        without effect may need a second edit, so it is tried with earlier ones of that sort.
        """
        child = await self._try((parent,), step, batch, move)
        if not child or child.selection:
            return child
        kept = None
        if child.effect == "same":
            for spare in reversed(self._spares[-_SPARES:]):
                joined = await self._try((parent,), spare + step, batch, "joined")
                if joined and joined.selection:
                    self._spares.remove(spare)
                    return joined
            self._spares.append(step)
        elif splits and len(step) > 1:
            for half in step.halves():
                kept = await self._develop(kept or parent, half, batch, "half", splits - 1) or kept
        return kept

    async def _merge(self, child: Candidate) -> None:
        """Combine a new candidate with the one from another branch that adds most to it."""
        others = [each for each in self._front() if each is not child]
        others = [each for each in others if not child.descends_from(each) and each.parents]
        other = max(others, key=lambda each: _wins(each.selection, child.selection), default=None)
        if other and _wins(other.selection, child.selection):
            batch = list(dict.fromkeys((*child.batch, *other.batch)))
            await self._try((child, other), other.changes + child.changes, batch, "merged")

    async def _try(
        self, parents: tuple[Candidate, ...], step: Changes, batch: Sequence[str], move: Move
    ) -> Candidate | None:
        """Measure a child, unless it is nothing new. It is kept if it gains on the batch."""
        changes = parents[0].changes + step
        for each in self.tried:
            if each.changes.key == changes.key and (each.selection or {*batch} <= {*each.batch}):
                return None
        before = await self.trials.measure(parents[0].changes, batch)
        after = await self.trials.measure(changes, batch)
        effect = self._effect(before, after)
        child = Candidate(len(self.tried), self._round, move, parents, step, changes, effect, batch)
        child.before, child.after = mean_score(before), mean_score(after)
        if effect in ("better", "cheaper"):
            child.selection = await self.trials.measure(changes, self.selection)
        child.spent = self.trials.tokens
        self.tried.append(child)
        self.on_tried(child)
        return child

    def _effect(self, before: Outcomes, after: Outcomes) -> Effect:
        if sum(o.tampered for o in after.values()) > sum(o.tampered for o in before.values()):
            return "tampering"
        old, new = _paired(before, after)
        gain = (mean_score(new) or 0) - (mean_score(old) or 0)
        if abs(gain) > 1e-9:
            return "better" if gain > 0 else "worse"
        # Half of what the final test asks for, since savings add up.
        saves = mean_tokens(new) < mean_tokens(old) * (1 - self.limits.saving / 2)
        return "cheaper" if saves and mean_score(new) else "same"

    def _is_affordable(self, outcomes: Outcomes) -> bool:
        """Whether its tokens would pass the final test's gate."""
        old, new = _paired(self.current.selection, outcomes)
        before, after = mean_score(old) or 0, mean_score(new) or 0
        points = 100 * (after - before) / (self.top_score or before or after or 1)
        allowed = self.limits.tokens + self.limits.tokens_per_point * points
        return mean_tokens(new) <= mean_tokens(old) * (1 + allowed)

    def _front(self) -> list[Candidate]:
        """List the candidates that no other matches on every task. In a tie the later stays."""
        front: list[Candidate] = []
        for each in self.kept:
            front = [other for other in front if _wins(other.selection, each.selection)]
            if all(_wins(each.selection, other.selection) for other in front):
                front.append(each)
        return front

    def _draw_parent(self) -> Candidate:
        """Draw from the front, by the tasks on which each is ahead of the others."""
        front = self._front()
        ahead = [sum(_wins(each.selection, other.selection) for other in front) for each in front]
        return self._random.choices(front, [wins or 1 for wins in ahead])[0]

    def _draw_batch(self) -> list[str]:
        if self.batch_size >= len(self.training):
            return list(self.training)
        return list(dict.fromkeys(islice(self._order, self.batch_size)))

    def _shuffled_forever(self) -> Iterator[str]:
        for _ in count():
            yield from self._random.sample(self.training, len(self.training))

    async def _is_solved(self) -> bool:
        """Whether a candidate has put right all that the current harness got wrong."""

        def is_perfect(outcomes: Outcomes) -> bool:
            return self.top_score is not None and mean_score(outcomes) == self.top_score

        best = self.winner()
        if not best or not is_perfect(best.selection) or is_perfect(self.current.selection):
            return False
        return is_perfect(await self.trials.measure(best.changes, self.training))


def mean_score(outcomes: Outcomes) -> float | None:
    """A trial that tampered counts as 0."""
    scores = [0 if o.tampered else o.score for o in outcomes.values() if o.score is not None]
    return sum(scores) / len(scores) if scores else None


def mean_tokens(outcomes: Outcomes) -> float:
    tokens = [each.tokens for each in outcomes.values() if each.score is not None]
    return sum(tokens) / len(tokens) if tokens else 0.0


def _paired(one: Outcomes, other: Outcomes) -> tuple[Outcomes, Outcomes]:
    """Keep the tasks on which both have a score."""
    both = [id for id in one if one[id].score is not None and other[id].score is not None]
    return {id: one[id] for id in both}, {id: other[id] for id in both}


def _wins(one: Outcomes, other: Outcomes) -> int:
    """Count the tasks on which `one` scored higher."""
    one, other = _paired(one, other)
    return sum((mean_score({id: one[id]}) or 0) > (mean_score({id: other[id]}) or 0) for id in one)
