"""Ask a model, in one call or as an agent, for the search's next change."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hames.config import Settings, UsageError, check
from hames.config.credentials import redactor_for
from hames.config.fitted import TUNABLE
from hames.harness import Entry, check_skill, with_edits
from hames.harness.entries import kinds_on, without_secrets
from hames.harness.refiner import MOST_EDITS, Refinement, listing, validated_edits
from hames.journal import BYTES_PER_TOKEN
from hames.kernel import Launcher
from hames.lab.experiment import BASELINE
from hames.lab.prompt_style import first_style
from hames.lab.search import lean
from hames.lab.search.candidates import Changes, assignments
from hames.lab.search.log import Proposed
from hames.lab.search.pool import Brief
from hames.lab.search.records import Record, Trajectories, most_instructive, read_records
from hames.lab.search.trials import LabTrials, Stopped
from hames.lab.tasks import Task, TaskSet
from hames.lab.trials.folders import WorkerFolder
from hames.lab.trials.work import last_words
from hames.models import ModelError, Request, Usage, User
from hames.wire.schema import parse_answer
from hames.wire.text import clip, encodable, one_line

_SHOWN_FAILURES = 8
_TRAJECTORY = 60_000  # characters of one trial, at most
_NOTHING_TO_LEARN = "No trial of this round can be learned from."
_FOR_AN_AGENT = (
    "The records are in `context`, as JSON: `json.loads(context)` gives {count} trials, each with "
    "task, group, score, tokens, feedback and steps (line, text). Those with `current` true ran "
    "with the entries above, and the rest with other entries. Study them with code, and test any "
    "rule or procedure against all of them before you propose it."
)
_MEANINGS = {
    "prompt": '"lean" is short, for small models; or "full"',
    "prompt_without": 'parts left out of the full prompt: "strategy", "conduct"',
    "instructions": "text that starts every session",
    "previews": "the lean prompt shows the files that a task names",
    "tool_mode": '"native" calls, or "text" blocks',
    "thinking": '"off", "low", "medium" or "high"',
    "compact_at": "the share of the window at which history is summarised",
    "context_variable": "long input is a variable, not text in the prompt",
    "history": "the kernel has `history`",
    "llm": "the kernel has `llm`",
}


def proposing_model(settings: Settings) -> str | None:
    """Return the model that proposes, or None for the main one."""
    return settings.refine_model or settings.side_model


@dataclass
class ModelProposer:
    """As the Watcher of its own model calls, it charges them to the budget."""

    trials: LabTrials
    training: TaskSet
    lessons: int  # how many trials one call is shown
    as_agent: bool

    def __post_init__(self) -> None:
        self._user, self._say = self.trials.bench.user, self.trials.bench.say
        self._tasks = {task.id: task for task in self.training.tasks}
        prepared = self.trials.prepared("proposer", self.training, Changes())
        self._hidden = prepared.hidden
        self._settings = msgspec.convert(prepared.settings[BASELINE], Settings)
        allowed = self.trials.experiment.promotion.changeable
        self._kinds = [kind for kind in kinds_on(self._settings) if kind in allowed]
        self._tunable = [name for name in TUNABLE if name in allowed]
        self._redactor = redactor_for(self._user.home, self._user.env, self._settings)

    async def __call__(self, brief: Brief) -> Changes:
        log, key = self.trials.log, (brief.round, brief.parent.key)
        if key not in log.proposed:
            self.trials.admit()
            self.trials.require_going()
            try:
                step, refused = await self._propose(brief)
            except ModelError as error:
                raise Stopped("failed", f"The refiner's call failed: {error}") from None
            log.add(Proposed(*key, step, tuple(refused)))
            for refusal in refused:
                self._say(f"Round {brief.round}: {clip(refusal, 300)}")
        return log.proposed[key].step

    async def _propose(self, brief: Brief) -> tuple[Changes, list[str]]:
        entries = with_edits(self.trials.start, brief.parent.edits)
        now = msgspec.to_builtins(self._settings) | brief.parent.settings
        room = await self._room()
        if self.as_agent:
            shown = Trajectories.of_records(self._all_records(brief), _TRAJECTORY)
            record = _FOR_AN_AGENT.format(count=len(shown.rows))
        else:
            batch = ((self._tasks[id], outcome, True) for id, outcome in brief.outcomes.items())
            picked = most_instructive(read_records(self.trials.ledger, batch), self.lessons)
            if (failures := [each for each in picked if each.failed]) and await self._is_small():
                return await self._propose_notes(failures, entries, brief.round)
            each = min(_TRAJECTORY, room // 3 // max(len(picked), 1))
            shown = Trajectories.of_records(picked, each)
            record = shown.text
        if not shown.lines:
            return Changes(), [_NOTHING_TO_LEARN]
        prompt = (Path(__file__).parent / "propose.md").read_text("utf-8")
        prompt = prompt.format(
            settings=self._settings_part(now),
            entries=listing(entries, shown.text[:20_000], min(12_000, room // 6)),
            record=record,
            failed=_failed_part(brief),
            most=MOST_EDITS,
            kinds=", ".join(self._kinds) or "(none)",
        )
        prompt = self._redactor.text(prompt)
        asked = self._ask_agent(prompt, shown, brief.round) if self.as_agent else self._ask(prompt)
        reply = await asked
        try:
            answer = parse_answer(encodable(reply), {"type": ["object", "array"]})
        except ValueError as error:
            return Changes(), [self._unusable(reply, str(error))]
        answer = answer if isinstance(answer, dict) else {"edits": answer}
        made = await self._edits(answer.get("edits") or [], shown, entries, brief.round)
        settings = self._new_settings(answer.get("settings") or {}, now, made.refused)
        return Changes(tuple(made.edits), settings), made.refused

    async def _is_small(self) -> bool:
        """Whether the proposing model should be asked only for notes, which must be allowed."""
        model = proposing_model(self._settings) or self._settings.model
        style = await first_style(replace(self._settings, model=model, prompt="auto"), self._user)
        return style.lean and "prompt_note" in self._kinds

    async def _propose_notes(
        self, failures: Sequence[Record], entries: Sequence[Entry], round: int
    ) -> tuple[Changes, list[str]]:
        shown = Trajectories.of_records(failures, _TRAJECTORY)
        if not shown.lines:
            return Changes(), [_NOTHING_TO_LEARN]
        prompt = self._redactor.text(lean.prompt_for(shown.records, entries))
        reply = await self._ask(prompt, lean.MOST_TOKENS)
        if not (proposals := lean.edits_in(encodable(reply))):
            return Changes(), [self._unusable(reply, "it has no list of notes")]
        made = await self._edits(proposals, shown, entries, round)
        return Changes(tuple(made.edits)), made.refused

    def _unusable(self, reply: str, why: str) -> str:
        """The log keeps this whole, and the terminal shows its start."""
        said = without_secrets(self._redactor.text(encodable(reply)))
        return f"The proposer's answer is unusable: {why}. It said: {one_line(said, 20_000)}"

    def _all_records(self, brief: Brief) -> list[Record]:
        """List every trial of a training task so far, of any candidate."""
        outcomes = (
            (self._tasks[task], outcome, candidate == brief.parent.key)
            for (candidate, task), (outcome, _) in self.trials.log.measured.items()
            if task in self._tasks
        )
        return list(read_records(self.trials.ledger, outcomes))

    async def _room(self) -> int:
        """Return the proposing model's window, in characters."""
        async with aclosing(self._user.models(self._settings)) as models:
            endpoint = models.resolve(self._settings, proposing_model(self._settings))
            described = await models.describe(self._settings, endpoint)
        return described.context_window * BYTES_PER_TOKEN

    async def _ask(self, prompt: str, most_tokens: int | None = None) -> str:
        # A cap that suits one step of a task would cut a proposal short.
        settings = replace(self._settings, max_output_tokens=most_tokens)
        request = Request(session=self.trials.log.id, purpose="refine", messages=[User(prompt)])
        async with aclosing(self._user.models(settings)) as models:
            endpoint = models.resolve(settings, proposing_model(settings))
            call = models.call(settings, endpoint, request, self)
            reply = await self.trials.bench.unless_interrupted(call)
        if not reply:
            raise Stopped("interrupted")
        self.trials.charge(reply.usage)
        if reply.flaw:
            self._say(f"The refiner's reply {reply.flaw}, and is not used.")
        return "[]" if reply.flaw else reply.message.text

    async def _ask_agent(self, prompt: str, shown: Trajectories, round: int) -> str:
        """Run the proposer as a trial, whose sandbox hides the task files and the lab's records."""
        id = f"{self.trials.log.id}-{round}"  # a new one each time, so that no answer is reused
        task = Task(id=id, prompt=prompt, context=self._redactor.text(shown.json))
        tasks = replace(self.training, tasks=(task,), digests={task.id: task.digest})
        given = self.trials.experiment.baseline
        table = {key: value for key, value in given.items() if key not in _OF_DOING_TASKS}
        if model := proposing_model(self._settings):
            async with aclosing(self._user.models(self._settings)) as models:
                endpoint = models.resolve(self._settings, model)
            table = {key: value for key, value in table.items() if key not in _OF_THE_MODEL}
            table |= {"model": model, "base_url": endpoint.base_url}
        table["deny_read"] = [*self._settings.deny_read, *self._hidden]
        cleared = dict.fromkeys(("prompt_notes", "memories", "skills", "subagent_specs"), False)
        prepared = self.trials.prepared("proposer", tasks, Changes(), baseline=table | cleared)
        run, _ = await self.trials.run_whole(prepared)
        (trial,) = run.trials.values()
        if trial.tampering or trial.status != "done":
            why = trial.tampering[0] if trial.tampering else f"ended with {trial.status}"
            self._say(f"The proposer {why}, so its answer is not used. See experiment {run.id}.")
            return "[]"
        return last_words(trial, run.work_of(trial))

    async def _edits(
        self, proposals: Any, shown: Trajectories, entries: Sequence[Entry], round: int
    ) -> Refinement:
        if not isinstance(proposals, list):
            return Refinement(refused=["The proposer's `edits` is not a list."])
        user, settings = self._user, self._settings
        # A skill's check is code that a model wrote, and what it prints may reach the proposer.
        with closing(WorkerFolder(user.home)) as folder:
            (empty := folder.path / "workspace").mkdir()
            hidden = (*settings.deny_read, *folder.hidden, *self._hidden)
            confined = replace(settings, deny_read=hidden)
            launcher = Launcher(user.env, warm=False)
            try:
                return await validated_edits(
                    [_with_valid_evidence(each, shown) for each in proposals],
                    shown,
                    entries,
                    lambda entry: check_skill(
                        launcher, user.home, user.env, confined, empty, entry
                    ),
                    trigger=f"round {round} of search {self.trials.log.id}",
                    scope="project",
                    kinds=self._kinds,
                    redactor=self._redactor,
                )
            finally:
                await launcher.close()

    def _new_settings(
        self, proposed: Any, now: Mapping[str, Any], refused: list[str]
    ) -> dict[str, Any]:
        if not isinstance(proposed, dict):
            refused.append("The proposer's `settings` is not an object.")
            return {}
        found: dict[str, Any] = {}
        for name, value in proposed.items():
            try:
                if name not in self._tunable:
                    raise UsageError(f"A search cannot change {name!r:.60}.")
                if without_secrets(self._redactor.text(text := repr(value))) != text:
                    raise UsageError(f"The value of {name} looks like a secret.")
                found |= check({name: value}, "A setting is refused")
            except UsageError as error:
                refused.append(str(error))
        plain = msgspec.json.decode(msgspec.json.encode((found, dict(now))))
        return {name: value for name, value in plain[0].items() if value != plain[1][name]}

    def _settings_part(self, now: Mapping[str, Any]) -> str:
        lines = [
            f"- {name} = {one_line(msgspec.json.encode(now[name]).decode(), 2000)}"
            + (f" ({_MEANINGS[name]})" if name in _MEANINGS else "")
            for name in self._tunable
        ]
        how = 'To change one, put "settings": {"NAME": VALUE} beside "edits" in your answer.'
        return "\n".join(["\n# Settings", how, *lines, ""]) if lines else ""

    def admit(self) -> None:
        """The budget is checked before each call."""

    def delta(self, kind: str, text: str) -> None:
        """Ignore streamed text."""

    def retrying(self, error: ModelError, wait: float) -> None:
        self._say(f"{error} Trying again in {wait:.1f} s.")

    def notice(self, text: str) -> None:
        self._say(text)

    def wasted(self, model: str, usage: Usage) -> None:
        self.trials.charge(usage)


# The baseline's settings that the proposing agent goes without.
_OF_DOING_TASKS = {"tools", "context_variable", "instructions", "learning", "max_output_tokens"}
_OF_DOING_TASKS |= {"max_turns", "max_time", "max_tokens", "gates", "protect", "autonomous"}
_OF_THE_MODEL = {"context_window", "tool_mode", "prompt", "extra_body", "thinking"}
_OF_THE_MODEL |= {"temperature", "top_p", "seed"}


def _failed_part(brief: Brief) -> str:
    lines = []
    for step, effect in brief.failed[-_SHOWN_FAILURES:]:
        said = [f"{edit.summary}: {one_line(edit.entry.content, 200)}" for edit in step.edits]
        result = {"same": "no effect", "tampering": "the agent cheated"}.get(effect, effect)
        lines.append(f"- {'; '.join([*said, *assignments(step.settings, 200)])} ({result})")
    return "\n".join(["\n# Tried before, and not kept", *lines, ""]) if lines else ""


def _with_valid_evidence(proposal: Any, shown: Trajectories) -> Any:
    """Here the trials decide what is kept, so a slip in a citation loses no edit."""
    if not isinstance(proposal, dict):
        return proposal
    cited = proposal.get("evidence")
    lines = [n for n in cited if type(n) is int and n in shown.lines] if type(cited) is list else []
    return proposal | {"evidence": lines or [1]}
