"""Run the refiner on the trajectories of a training run, and on nothing else."""

from collections.abc import Sequence

import msgspec

from hames.config import Settings
from hames.config.credentials import redactor_for
from hames.harness import Edit, Entry, Trajectory, check_skill, refine, with_edits
from hames.harness.entries import kinds_on
from hames.journal import BYTES_PER_TOKEN, Folder
from hames.kernel import Launcher
from hames.lab.bench import Bench
from hames.lab.experiment import BASELINE
from hames.lab.ledger import Run
from hames.lab.prepare import Prepared
from hames.lab.run import exceeded
from hames.lab.trials import Trial
from hames.lab.trials.folders import WorkerFolder
from hames.models import ModelError, Request, Usage, User
from hames.wire.text import clip


def refiner_of(settings: Settings) -> str | None:
    """Return the model that refines, or None for the main one."""
    return settings.refine_model or settings.side_model


class Learner:
    """Learns from one run. As the Watcher of its model calls, it charges them to the budget."""

    def __init__(self, bench: Bench, prepared: Prepared, run: Run) -> None:
        self.bench, self.prepared, self.run = bench, prepared, run
        self.settings = msgspec.convert(prepared.settings[BASELINE], Settings)

    async def learn(self, start: Sequence[Entry], edits: list[Edit], most: int) -> list[Edit]:
        """Return `edits` to `start`, extended by what the run teaches. Each entry has one edit."""
        user, settings = self.bench.user, self.settings
        changeable = self.prepared.plan.promotion.changeable
        models = user.models(settings)
        launcher = Launcher(user.env, warm=True)
        endpoint = models.resolve(settings, refiner_of(settings))
        redactor = redactor_for(user.home, user.env, settings)
        # A skill's check is code that a model wrote, and what it prints may reach the refiner.
        worker_folder = WorkerFolder(user.home)
        (empty := worker_folder.path / "workspace").mkdir()
        hidden = (*settings.deny_read, *worker_folder.hidden, *self.prepared.hidden)
        confined = msgspec.structs.replace(settings, deny_read=hidden)

        async def ask(prompt: str) -> str:
            request = Request(
                session=self.run.id, purpose="refine", messages=[User(redactor.text(prompt))]
            )
            reply = await models.call(settings, endpoint, request, self)
            self.wasted(reply.model, reply.usage)
            if reply.flaw:
                self.bench.say(f"The refiner's reply {reply.flaw}, and is not used.")
            return "[]" if reply.flaw else reply.message.text

        async def check(entry: Entry) -> str:
            return await check_skill(launcher, user.home, user.env, confined, empty, entry)

        try:
            room = (await models.describe(settings, endpoint)).context_window * BYTES_PER_TOKEN
            for trial in self._pick_trials(most):
                if self.bench.interrupted or exceeded(self.bench.budget, self.bench.spent):
                    break
                folder = Folder.of(self.run.home, trial.session)
                if (trajectory := Trajectory.read(folder, min(60_000, room // 3))).suspicion:
                    continue
                made = await refine(
                    trajectory,
                    with_edits(start, edits),
                    ask,
                    check,
                    trigger=self._outcome(trial),
                    scope="project",
                    kinds=tuple(kind for kind in kinds_on(settings) if kind in changeable),
                    redactor=redactor,
                    room=min(12_000, room // 6),
                )
                edits = _joined(edits, made.edits)
                for refusal in made.refused:
                    self.bench.say(f"Learning from {trial.task}: {clip(refusal, 300)}")
        finally:
            await launcher.close()
            await models.aclose()
            worker_folder.close()
        return edits

    def _pick_trials(self, most: int) -> list[Trial]:
        """Pick trials to learn from: the worst, plus a quarter from the best, and none that
        tampered.
        """
        honest = (t for t in self.run.trials.values() if not (t.failure or t.tampering))
        ranked = sorted(honest, key=lambda t: (t.score, -t.usage.tokens, t.task))
        if len(ranked) <= most:
            return ranked
        return ranked[: most - most // 4] + ranked[len(ranked) - most // 4 :]

    def _outcome(self, trial: Trial) -> str:
        task = self.prepared.tasks[trial.task]
        said = f"This was a training task, and it scored {trial.score:g}"
        said += "; higher is better." if task.unbounded else " of 1."
        if trial.score != 1 or task.unbounded:
            said += f" The right answer was: {clip(task.answer, 300)}" if task.answer else ""
            said += f" The grader said: {clip(trial.detail, 1000)}" if trial.detail else ""
        return f"{said}\nKeep only what would help on other tasks of this kind, never an answer."

    def admit(self) -> None:
        """The budget is checked before each trajectory."""

    def delta(self, kind: str, text: str) -> None:
        """Ignore streamed text."""

    def retrying(self, error: ModelError, wait: float) -> None:
        self.notice(f"{error} Trying again in {wait:.1f} s.")

    def notice(self, text: str) -> None:
        self.bench.say(text)

    def wasted(self, model: str, usage: Usage) -> None:
        self.run.charge(usage)
        self.bench.spent += usage


def _joined(earlier: Sequence[Edit], later: Sequence[Edit]) -> list[Edit]:
    joined = {edit.entry.id: edit for edit in earlier}
    for edit in later:
        if old := joined.get(id := edit.entry.id):
            edit.before = old.before
            edit.evidence = (*old.evidence, *edit.evidence)[-10:]
        joined[id] = edit
    return [edit for edit in joined.values() if edit.before != edit.after]
