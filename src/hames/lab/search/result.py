"""What `hames improve` found. `--json` prints this."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from hames.lab.search.pool import Candidate, Effect, Move, mean_score, mean_tokens
from hames.lab.search.resampling import Resampling
from hames.lab.verdicts.report import Report
from hames.lab.verdicts.tables import bracketed, signed
from hames.models import Usage
from hames.wire.text import counted

_MOVES = {"half": "half of a change that lost: ", "joined": "two changes together: "}
_ENDS = {
    "tokens": "had used up",
    "solved": "had solved every task within",
    "attempts": "had made all its attempts within",
    "budget": "was stopped by the budget, short of",
}


class Round(Struct, kw_only=True):
    training: str  # the id of an experiment with the parent's trials
    training_score: float | None
    parent: int = 0
    edits: list[str] = []  # of the round's last candidate; in the last round, of the winner
    report: Report | None = None  # the final test, in the last round
    objection: str = ""


class Tried(Struct, frozen=True, kw_only=True):
    """A candidate. Number 0 is the current harness."""

    number: int
    round: int
    move: Move
    parents: list[int]
    step: list[str]
    effect: Effect | None  # on a batch of training tasks, against its first parent
    training_before: float | None
    training_after: float | None
    kept: bool
    selection_score: float | None
    selection_tokens: float | None  # of one trial
    spent: int  # the search's tokens up to here

    @classmethod
    def of(cls, candidate: Candidate) -> "Tried":
        return cls(
            number=candidate.number,
            round=candidate.round,
            move=candidate.move,
            parents=[parent.number for parent in candidate.parents],
            step=candidate.step.summaries,
            effect=candidate.effect,
            training_before=candidate.before,
            training_after=candidate.after,
            kept=bool(candidate.selection),
            selection_score=mean_score(candidate.selection),
            selection_tokens=mean_tokens(candidate.selection) or None,
            spent=candidate.spent,
        )

    @property
    def change(self) -> str:
        if self.move == "merged":
            return f"merged with #{self.parents[1]}"
        return _MOVES.get(self.move, "") + "; ".join(self.step) or "the current harness"

    @property
    def outcome(self) -> str:
        parts = []
        if self.effect:
            scores = f"{self.training_before or 0:.2f} → {self.training_after or 0:.2f}"
            parts.append(f"{'kept' if self.kept else 'dropped'}, {self.effect}: training {scores}")
        if self.kept:
            tokens = f"{self.selection_tokens or 0:,.0f} tokens a task"
            parts.append(f"selection {self.selection_score or 0:.2f} at {tokens}")
        return "; ".join(parts)


class Improvement(Struct, kw_only=True):
    status: str = "unproven"  # or proposed, budget, failed, interrupted
    reason: str = ""
    search: str  # its id
    training_tasks: int  # all that are not held out
    selection_tasks: int  # of those
    held_out_tasks: int
    rounds: list[Round] = []
    candidates: list[Tried] = []
    winner: int | None = None  # the candidate that took the final test
    diff: str = ""  # of its entries
    settings: dict[str, Any] = {}  # that it changes
    resampling: Resampling | None = None
    pays_off_after: int | None = None  # tasks
    experiment: str | None = None  # the one to promote
    changes: list[str] = []
    search_usage: Usage = Usage()  # without the held-out tasks
    usage: Usage = Usage()
    notes: list[str] = []

    @property
    def report(self) -> Report | None:
        return self.rounds[-1].report if self.rounds else None

    @property
    def split(self) -> str:
        training = counted(self.training_tasks - self.selection_tasks, "task")
        selection = f"{self.selection_tasks} to select by"
        return f"{training} to learn from, {selection}, {self.held_out_tasks} held out."

    def tree(self, number: int = 0, depth: int = 0) -> Iterator[tuple[int, Tried]]:
        """Yield each candidate after its first parent, with its depth."""
        if self.candidates:
            yield depth, self.candidates[number]
        for child in self.candidates:
            if child.parents[:1] == [number]:
                yield from self.tree(child.number, depth + 1)

    def worth(self) -> list[str]:
        """Say how the winner compares with more attempts, and when the search pays for itself."""
        lines = []
        if again := self.resampling:
            word = "ahead" if again.ahead else "not shown to be ahead"
            lines.append(
                f"Retrying until a perfect checker is content, the current harness scored "
                f"{again.score:.3f} in up to {counted(again.attempts, 'attempt')}. It "
                f"{_ENDS[again.ended]} the {again.allowance:,} tokens of search and winner. With "
                f"one attempt the winner is {word}: {signed(again.delta)} "
                f"{bracketed(again.interval)}."
            )
        spent = f"The search's {self.search_usage.tokens:,} tokens"
        if self.pays_off_after:
            tasks = counted(self.pays_off_after, "task")
            lines.append(f"{spent} pay for themselves after {tasks}, in tokens for the same score.")
        elif self.experiment:
            lines.append(f"{spent} are never won back: each point of score costs more than before.")
        return lines
