"""Runs trials, many at once, in one process."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from hames.config import HamesError, Home, Settings, UsageError
from hames.journal import Folder
from hames.kernel import Launcher
from hames.lab import benchmarks
from hames.lab.environments import CountedEnvironment, command, open_environment
from hames.lab.extensions import Sources, offered
from hames.lab.tasks import Task
from hames.lab.tasks.scoring import SCORERS
from hames.lab.trials import grading, judging, native, questions, work
from hames.lab.trials.folders import TrialFolder, WorkerFolder, remove
from hames.lab.trials.grading import Grade
from hames.lab.trials.spec import KEPT, Attempt, Finished, OnSpend, Trial, TrialSpec
from hames.models import Usage
from hames.sandbox import available
from hames.wire.text import clip

_LESSONS_KEPT = 50


@dataclass
class _Made:
    """What a trial has come to so far. It is recorded even if a later step raises."""

    attempt: Attempt
    work: bytes | None = None
    actions: int | None = None
    measures: dict[str, float] = field(default_factory=dict)
    grade: Grade | None = None
    fault: str = ""


class Worker:
    def __init__(self, env: Mapping[str, str], node: str = "") -> None:
        self.env = dict(env)
        self.home = Home.find(env)
        self.node = node
        self.worker_folder = WorkerFolder(self.home)
        self.launcher = Launcher(env, warm=False)  # for graders and other agents
        self._models: dict[bytes, native.SharedModels] = {}

    async def run(self, spec: TrialSpec, on_spend: OnSpend) -> Finished:
        dirs = self.worker_folder.for_trial(spec)
        began = time.monotonic()
        made = _Made(Attempt(status="error"))
        try:
            try:
                await (self._regrade if spec.earlier else self._play)(spec, dirs, made, on_spend)
            except Exception as error:  # whatever broke, it is not a wrong answer
                named = isinstance(error, HamesError)
                made.fault = str(error) if named else f"{type(error).__name__}: {error}"
                made.attempt.fatal = isinstance(error, UsageError)
            trial = spec.earlier or self._record(spec, made, dirs, time.monotonic() - began)
            paths = Folder.of(dirs.home, dirs.path.name).journals()
            journals = {path.stem: path.read_bytes() for path in paths}
            graded = _graded(trial, spec.task, made)
            return Finished(graded, journals, made.attempt.fatal, made.work or b"")
        finally:
            if made.attempt.used == {} and not spec.task.files:  # it only talked
                remove(dirs.path)
            else:
                await asyncio.shield(asyncio.to_thread(remove, dirs.path))

    async def close(self) -> None:
        await self.launcher.close()
        for models in self._models.values():
            await models.shut_down()
        self.worker_folder.close()

    def _record(self, spec: TrialSpec, made: _Made, dirs: TrialFolder, seconds: float) -> Trial:
        """Return the trial's record, without its grade."""
        done = made.attempt
        return spec.trial(
            status=done.status,
            reply=clip(done.text, KEPT) if done.status == "done" and not done.failure else "",
            usage=done.usage,
            metered=done.metered,
            turns=done.turns,
            actions=made.actions,
            measures=made.measures,
            lessons=tuple(
                replace(each, text=clip(each.text, KEPT), code=clip(each.code, KEPT))
                for each in done.lessons[:_LESSONS_KEPT]
            ),
            seconds=round(seconds, 3),
            session=dirs.path.name,
            node=self.node,
            used=done.used,
            versions=done.versions,
            gradable=made.work is not None,
        )

    async def _play(
        self, spec: TrialSpec, dirs: TrialFolder, made: _Made, on_spend: OnSpend
    ) -> None:
        require_sandbox(spec.settings)
        async with contextlib.AsyncExitStack() as stack:
            game = await self._prepare(spec, dirs, stack)
            before = await asyncio.to_thread(work.stamps, dirs) if spec.task.files else {}
            made.attempt = done = await self._attempt(spec, dirs, game, on_spend)
            on_spend(Usage(), True)
            made.actions = game.actions if game else None
            if done.failure:
                return
            if game:
                score, made.measures = await asyncio.to_thread(game.finish, done.lessons)
                made.actions = game.actions  # with one that was under way at the end
                made.grade = Grade(score)
                return
            if before or done.used != {}:
                made.work = await asyncio.to_thread(work.pack, dirs, before, done)
            else:  # it only talked, which is not worth a thread
                made.work = work.pack(dirs, before, done)
            made.grade = await self._grade(spec, dirs, done, on_spend)

    async def _regrade(
        self, spec: TrialSpec, dirs: TrialFolder, made: _Made, on_spend: OnSpend
    ) -> None:
        assert spec.earlier
        made.attempt = Attempt(tampering=spec.earlier.tampering)
        await asyncio.to_thread(dirs.prepare)
        made.attempt = await asyncio.to_thread(work.restore, dirs, spec.earlier, spec.work)
        made.grade = await self._grade(spec, dirs, made.attempt, on_spend)

    async def _prepare(
        self, spec: TrialSpec, dirs: TrialFolder, stack: contextlib.AsyncExitStack
    ) -> CountedEnvironment | None:
        if spec.task.files:
            await asyncio.to_thread(dirs.prepare)
        else:
            dirs.prepare()
        if spec.task.grader != "environment":
            return None
        dirs.write(dirs.checks, spec.task.checks)
        added = offered(spec.task_extensions).environments
        game = await asyncio.to_thread(open_environment, spec.task, dirs.checks, spec.seed, added)
        stack.push_async_callback(asyncio.to_thread, game.close)
        return game

    async def _attempt(
        self, spec: TrialSpec, dirs: TrialFolder, game: CountedEnvironment | None, on_spend: OnSpend
    ) -> Attempt:
        prompt = dirs.localized(spec.task.prompt)
        if game and (spec.agent or spec.settings.get("tools") == "shell"):
            prompt += f"\n\n{command.instructions(game)}"
            async with command.offered_in(dirs.workspace, game):
                return await self._run_agent(spec, dirs, prompt, {}, on_spend)
        prompt += f"\n\n{game.instructions()}" if game else ""
        functions = game.functions(native.calling_agent) if game else {}
        return await self._run_agent(spec, dirs, prompt, functions, on_spend)

    async def _run_agent(
        self,
        spec: TrialSpec,
        dirs: TrialFolder,
        prompt: str,
        functions: Mapping[str, Callable[..., Any]],
        on_spend: OnSpend,
    ) -> Attempt:
        env = dirs.environment(self.env)
        if spec.agent:
            from hames.lab.trials import foreign

            return await foreign.attempt(spec, dirs, prompt, env, self.launcher, on_spend)
        models = self._models_for(spec.settings, spec.extensions)
        return await native.attempt(spec, dirs, prompt, env, models, functions, on_spend)

    def _models_for(self, settings: Mapping[str, Any], extensions: Sources) -> native.SharedModels:
        providers = settings.get("providers", {})
        # An embedded server is started with one window.
        key = msgspec.json.encode((providers, settings.get("context_window"), extensions))
        if key not in self._models:
            added = offered(extensions).providers
            self._models[key] = native.SharedModels(self.home, self.env, providers, added)
        return self._models[key]

    async def _grade(
        self, spec: TrialSpec, dirs: TrialFolder, done: Attempt, on_spend: OnSpend
    ) -> Grade:
        """Grade an attempt. Work cut short by a limit is graded as it is, but without a reply."""
        task = spec.task
        reply = done.text if done.status == "done" else ""
        if task.grader == "command":
            require_sandbox(spec.grading)
            env = dirs.environment(self.env)
            grade = partial(grading.by_command, spec, reply=reply, env=env, launcher=self.launcher)
            if not task.asks_judge:
                return await grade(dirs)
            models = self._models_for(spec.judge, spec.task_extensions)
            ask = partial(judging.ask, spec, dirs.path.name, models, on_spend)
            return await questions.with_answers(dirs, grade, ask)
        if done.status != "done":
            return Grade(0.0)
        if task.grader != "model":
            return Grade((SCORERS.get(task.grader) or benchmarks.scorer(task.grader))(task, reply))
        if not reply.strip():
            return Grade(0.0)
        models = self._models_for(spec.judge, spec.task_extensions)
        return await judging.by_model(spec, dirs.path.name, reply, models, on_spend)


def _graded(trial: Trial, task: Task, made: _Made) -> Trial:
    done, grade = made.attempt, made.grade or Grade(0.0)
    fault = f"The grader crashed: {grade.crash}." if grade.crash else made.fault
    failure = "machine" if fault else done.failure
    stopped = "" if done.status == "done" and not done.failure else done.text
    agents = {
        name: each for name, each in trial.versions.items() if not name.endswith(judging.MARK)
    }
    return replace(
        trial,
        score=None if failure else grade.score,
        failure=failure,
        detail=clip("\n".join(filter(None, (stopped, fault, grade.detail))), KEPT),
        tampering=done.tampering + grade.tampering,
        expected=clip("\n".join(filter(None, (task.answer, task.rubric))), KEPT),
        versions=agents | grade.versions,
    )


def require_sandbox(settings: Mapping[str, object]) -> None:
    mode = msgspec.convert({"sandbox": settings.get("sandbox", "workspace")}, Settings)
    if mode.sandbox != "off" and not available(mode):
        raise UsageError(
            "This machine has no such sandbox (`hames doctor` says why), so answers would be in "
            'the agent\'s reach. To run anyway, put sandbox = "off" in [baseline].'
        )
