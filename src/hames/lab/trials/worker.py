"""Runs trials, many at once, in one process."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from hames.config import HamesError, Home, Settings, UsageError
from hames.journal import Folder
from hames.kernel import Launcher
from hames.lab.environments import CountedEnvironment, open_environment
from hames.lab.extensions import offered
from hames.lab.tasks.scoring import SCORERS
from hames.lab.trials import grading, native
from hames.lab.trials.folders import TrialFolder, WorkerFolder, remove
from hames.lab.trials.grading import Grade
from hames.lab.trials.spec import Attempt, Finished, OnSpend, Trial, TrialSpec
from hames.sandbox import available
from hames.wire.text import clip

_KEPT = 2000  # characters of a reply; the journal has all of it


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
        done = Attempt(status="error")
        grade = None
        actions = None
        try:
            try:
                require_sandbox(spec.settings)
                async with contextlib.AsyncExitStack() as stack:
                    game = await self._prepare(spec, dirs, stack)
                    done = await self._attempt(spec, dirs, game, on_spend)
                    if not done.failure:
                        grade = await self._grade(spec, dirs, game, done)
                    actions = game.actions if game else None
            except Exception as error:  # whatever broke, it is not a wrong answer
                named = isinstance(error, HamesError)
                done.failure = "machine"
                done.fatal = isinstance(error, UsageError)
                done.text = str(error) if named else f"{type(error).__name__}: {error}"
            trial = replace(
                _trial(spec, done, grade),
                actions=actions,
                seconds=round(time.monotonic() - began, 3),
                session=dirs.path.name,
                node=self.node,
            )
            paths = Folder.of(dirs.home, dirs.path.name).journals()
            return Finished(trial, {path.stem: path.read_bytes() for path in paths}, done.fatal)
        finally:
            await asyncio.shield(asyncio.to_thread(remove, dirs.path))

    async def close(self) -> None:
        await self.launcher.close()
        for models in self._models.values():
            await models.shut_down()
        self.worker_folder.close()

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
        env = dirs.environment(self.env)
        prompt = dirs.localized(spec.task.prompt)
        if spec.agent:
            from hames.lab.trials import foreign

            return await foreign.attempt(spec, dirs, prompt, env, self.launcher, on_spend)
        providers = spec.settings.get("providers", {})
        # An embedded server is started with one window.
        key = msgspec.json.encode((providers, spec.settings.get("context_window"), spec.extensions))
        if key not in self._models:
            added = offered(spec.extensions).providers
            self._models[key] = native.SharedModels(self.home, self.env, providers, added)
        prompt += f"\n\n{game.instructions}" if game else ""
        functions = game.functions() if game else {}
        return await native.attempt(spec, dirs, prompt, env, self._models[key], functions, on_spend)

    async def _grade(
        self, spec: TrialSpec, dirs: TrialFolder, game: CountedEnvironment | None, done: Attempt
    ) -> Grade:
        """Grade an attempt. Work cut short by a limit is graded as it is, but without a reply."""
        task = spec.task
        reply = done.text if done.status == "done" else ""
        if game:
            return Grade(await asyncio.to_thread(game.score))
        if task.grader == "command":
            env = dirs.environment(self.env)
            return await grading.by_command(spec, dirs, reply, env, self.launcher)
        return Grade(SCORERS[task.grader](task, reply) if done.status == "done" else 0.0)


def _trial(spec: TrialSpec, done: Attempt, grade: Grade | None) -> Trial:
    answered = done.status == "done" and not done.failure
    detail = ("" if answered else done.text, grade.detail if grade else "")
    return spec.trial(
        status=done.status,
        score=grade.score if grade and not done.failure else None,
        failure=done.failure,
        reply=clip(done.text, _KEPT) if answered else "",
        detail=clip("\n".join(filter(None, detail)), _KEPT),
        usage=done.usage,
        metered=done.metered,
        turns=done.turns,
        tampering=done.tampering + (grade.tampering if grade else ()),
    )


def require_sandbox(settings: Mapping[str, object]) -> None:
    mode = msgspec.convert({"sandbox": settings.get("sandbox", "workspace")}, Settings)
    if mode.sandbox != "off" and not available(mode):
        raise UsageError(
            "This machine has no such sandbox (`hames doctor` says why), so answers would be in "
            'the agent\'s reach. To run anyway, put sandbox = "off" in [baseline].'
        )
