"""Validated self-improvement: search on some tasks, and be judged once on the others."""

from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from hames.config import Settings, UsageError
from hames.config.fitted import fitted
from hames.harness import person
from hames.lab.bench import Bench
from hames.lab.cost import require_models
from hames.lab.experiment import BASELINE, Experiment
from hames.lab.ledger import Ledger, Run
from hames.lab.plan import Plan
from hames.lab.prepare import Prepared, prepare
from hames.lab.promotion import objection
from hames.lab.run import exceeded
from hames.lab.search.candidates import Changes
from hames.lab.search.log import Ended, Log, Looked
from hames.lab.search.pool import Candidate, Outcomes, Search, mean_score, mean_tokens
from hames.lab.search.proposer import ModelProposer, proposing_model
from hames.lab.search.resampling import pays_off_after, resample
from hames.lab.search.result import Improvement, Round, Tried
from hames.lab.search.split import Split, content_of
from hames.lab.search.trials import LabTrials, Stopped, require_finished
from hames.lab.states import CURRENT
from hames.lab.tasks import digest
from hames.lab.thresholds import stated
from hames.models import Usage
from hames.wire.text import counted

CANDIDATE = "candidate"
_RESERVE = 1.25  # times the final test's expected tokens are kept back for it


class _SearchOver(Exception):
    """Nothing more may be spent on the search, and its winner goes to the final test."""


@dataclass
class Improver:
    bench: Bench
    experiment: Experiment
    tasks: Split
    lessons: int  # how many trajectories one call of the proposer is shown
    independent: bool = False
    by_agent: bool = False  # the proposer is an agent
    resamples: bool = True
    again: bool = False

    def __post_init__(self) -> None:
        user, given = self.bench.user, self.experiment
        fit = fitted(user.home, user.cwd, user.settings(given.baseline)["model"])
        self.experiment = given = replace(given, baseline=fit | given.baseline)
        if given.baseline.get("agent") or given.baseline.get("harness", CURRENT) != CURRENT:
            raise UsageError("This improves hames's current harness. Drop `agent` and `harness`.")
        self._ledger = Ledger(user.home)
        self._harness = user.harness()
        self._current = prepare(given, self.tasks.held_out, user)
        self._log = Log.of(self._ledger, self._design(), again=self.again)
        start = self._harness.state()
        self._trials = LabTrials(self.bench, given, start, self.tasks.searched, self._log)

    async def require_ready(self) -> None:
        """Raise, before anything is spent, if the run would fail or could prove nothing."""
        self._harness.require_not_frozen()
        self._require_power()
        settings = msgspec.convert(self._current.settings[BASELINE], Settings)
        proposing = [proposing_model(settings)]
        await require_models(settings, proposing, self.bench.user, self.bench.budget)

    def sample(self, rounds: int) -> Prepared:
        """Return a plan of about the command's size, to estimate its cost. It is never run."""
        tasks = self.tasks
        selection, held = len(tasks.selection.tasks), len(tasks.held_out.tasks)
        search = selection + rounds * (2 * self._batch_size + selection)
        size = search * (1 + self.resamples) + 2 * held * self.experiment.repeats
        pattern = tasks.searched.tasks
        copies = (replace(pattern[n % len(pattern)], id=str(n)) for n in range(size))
        sample = replace(tasks.searched, tasks=tuple(copies), digests={}, sources=())
        return prepare(replace(self.experiment, repeats=1), sample, self.bench.user)

    def sample_look(self) -> Plan:
        """Return a plan like that of the final test. It is never run."""
        return self._final_test(Changes(), self._look()).plan

    async def improve(self, rounds: int) -> Improvement:
        await self.require_ready()
        log, tasks = self._log, self.tasks
        made = Improvement(
            search=log.id,
            training_tasks=len(tasks.searched.tasks),
            selection_tasks=len(tasks.searched.tasks) - len(tasks.training.tasks),
            held_out_tasks=len(tasks.held_out.tasks),
        )
        resumed = " goes on where it stopped" if log.runs else ""
        with log.locked():
            self.bench.say(f"Search {log.id}{resumed}: {made.split}")
            try:
                async with self.bench.keeping_workers():
                    if winner := await self._search(made, rounds):
                        await self._judge(made, winner)
                log.add(Ended(made.status))
            except Stopped as stop:
                made.status, made.reason = stop.status, stop.reason
        made.search_usage, made.usage = self._trials.spent(final=False), self._trials.spent()
        return made

    async def _search(self, made: Improvement, rounds: int) -> Candidate | None:
        def on_round(number: int, parent: Candidate, outcomes: Outcomes) -> None:
            run, score = next(iter(outcomes.values())).run, mean_score(outcomes)
            idle = "the refiner changed nothing"
            made.rounds.append(
                Round(training=run, training_score=score, parent=parent.number, objection=idle)
            )
            scored = f"scores {score or 0:.2f} on {counted(len(outcomes), 'training task')}"
            self.bench.say(f"Round {number} of {rounds}: #{parent.number} {scored}.")

        def on_tried(candidate: Candidate) -> None:
            tried, now = Tried.of(candidate), made.rounds[-1]
            now.edits = candidate.changes.summaries
            now.objection = "" if tried.kept else tried.outcome
            self.bench.say(f"  #{tried.number} {tried.change}. {tried.outcome.capitalize()}.")

        training = self.tasks.training
        search = Search(
            self._trials,
            ModelProposer(self._trials, training, self.lessons, self.by_agent),
            training=sorted(training.digests),
            selection=sorted(self.tasks.selection.digests),
            batch_size=self._batch_size,
            limits=self.experiment.thresholds,
            seed=self.experiment.seed + self._log.number,
            top_score=None if any(task.unbounded for task in self.tasks.searched.tasks) else 1.0,
            on_round=on_round,
            on_tried=on_tried,
        )
        self._trials.admit = lambda: self._admit(search)
        try:
            await search.run(rounds)
        except _SearchOver as over:
            made.notes += over.args
        finally:
            made.candidates = [Tried.of(each) for each in search.tried]
        if not (winner := search.winner()):
            made.reason = (
                "No candidate beat the current harness on the selection tasks, so the held-out "
                "ones were not used."
            )
        return winner

    def _admit(self, search: Search) -> None:
        """End the search while the budget still covers the final test of its winner."""
        if not (winner := search.winner()):
            return
        if self._log.looked:
            raise _SearchOver
        spent = self._trials.spent()
        pair = mean_tokens(search.current.selection) + mean_tokens(winner.selection)
        needed = int(_RESERVE * pair * len(self.tasks.held_out.tasks) * self.experiment.repeats)
        cost = spent.cost and spent.cost * needed / max(spent.tokens, 1)
        if exceeded(self.bench.budget, spent + Usage(needed, cost=cost)):
            raise _SearchOver("The search ended early, to keep enough budget for the final test.")

    async def _judge(self, made: Improvement, winner: Candidate) -> None:
        changes, trials, last = winner.changes, self._trials, made.rounds[-1]
        made.winner, made.settings = winner.number, changes.settings
        made.diff = "\n".join(edit.diff for edit in changes.edits)
        last.edits = changes.summaries
        look = self._look(changes)

        def looked(run: Run) -> None:
            self._log.add(Looked(changes.key, look))
            self._ledger.note(run.id, "looked", held_out=self._marks())

        self.bench.say(f"The final test: #{winner.number} against the current harness.")
        run, report = await trials.run(self._final_test(changes, look), final=True, on_begun=looked)
        last.report, last.objection = report, objection(report, CANDIDATE)
        if last.objection:
            require_finished(report)
            return
        base, best = report.variants[BASELINE], report.variants[CANDIDATE]
        made.pays_off_after = pays_off_after(trials.spent(final=False).tokens, base, best)
        if self.resamples:
            self.bench.say("It passed. Now the current harness gets as many tokens, to try again.")
            made.resampling = await resample(trials, self.tasks.held_out, run, CANDIDATE)
            if self._current.settings[BASELINE].get("temperature") == 0:
                made.notes.append(
                    "At temperature 0 attempts hardly differ, so retries gain little."
                )
        self._propose(made, changes, run)

    def _propose(self, made: Improvement, changes: Changes, run: Run) -> None:
        by = person(self.bench.user.env)
        if not (noted := self._ledger.last(run.id, "proposed")):
            waiting = self._harness.propose(changes.edits, by, experiment=run.id)
            facts = {"variant": CANDIDATE, "by": by, "independent": self.independent}
            ids = tuple(change.id for change in waiting)
            noted = self._ledger.note(
                run.id, "proposed", changes=ids, settings=changes.settings, **facts
            )
        made.status, made.experiment, made.changes = "proposed", run.id, list(noted.changes)

    def _final_test(self, changes: Changes, look: int) -> Prepared:
        given = self.experiment
        # Another seed, or an earlier look's trials would be taken over, and its luck with them.
        fields = {"repeats": given.repeats, "seed": (given.seed + 1000 * (look - 1)) % 2**32}
        variants = {CANDIDATE: changes}
        tasks = self.tasks.held_out
        return self._trials.prepared("held out", tasks, Changes(), variants, look=look, **fields)

    @property
    def _batch_size(self) -> int:
        training = len(self.tasks.training.tasks)
        return training if self.by_agent else min(training, max(8, 2 * self.lessons))

    def _design(self) -> str:
        """A digest of what a resumed search must share. Rounds and budget may differ."""
        given, plan = self.experiment, self._current.plan
        parts = (self.tasks.searched.version, plan.design, plan.project, stated(given.promotion))
        return digest((*parts, self.lessons, self.by_agent))[:10]

    def _marks(self) -> tuple[str, ...]:
        return tuple(content_of(task)[:10] for task in self.tasks.held_out.tasks)

    def _look(self, changes: Changes | None = None) -> int:
        """Number the look at the held-out tasks, counting earlier commands that used any of them.

        A final test that is resumed is no new look.
        """
        if (begun := self._log.looked) and (changes is None or begun.candidate == changes.key):
            return begun.look
        mine = set(self._marks())
        looks = self._ledger.lines(event="looked")
        return 1 + len({line.run for line in looks if mine.intersection(line.held_out)})

    def _require_power(self) -> None:
        look, held_out = self._look(), self.tasks.held_out
        limits, tasks = self.experiment.thresholds, len(held_out.tasks)
        units = {"cluster": held_out.clusters, "task": tasks}
        clusters = units.get(limits.unit, tasks * self.experiment.repeats)
        if not self.tasks.training.tasks or 2 * 0.5**clusters > limits.at_look(look):
            raise UsageError(
                f"{counted(len(self.tasks.searched.tasks), 'task')} to learn from and "
                f"{counted(clusters, 'independent one')} held out could prove nothing at look "
                f"{look}, even if all were won. Add tasks."
            )
