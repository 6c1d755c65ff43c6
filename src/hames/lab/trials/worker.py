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
from hames.lab.environments import Counted, open_environment
from hames.lab.tasks.scoring import SCORERS
from hames.lab.trials import grading, native
from hames.lab.trials.grading import Grade
from hames.lab.trials.order import Attempt, Finished, OnSpend, Order, Trial
from hames.lab.trials.site import Grounds, Site, remove
from hames.sandbox import available
from hames.wire.text import clip

_KEPT = 2000  # characters of a reply; the journal has all of it


class Worker:
    def __init__(self, env: Mapping[str, str], node: str = "") -> None:
        self.env, self.home, self.node = dict(env), Home.find(env), node
        self.grounds = Grounds(self.home)
        self.launcher = Launcher(env, warm=False)  # for graders and other agents
        self._models: dict[bytes, native.SharedModels] = {}

    async def run(self, order: Order, on_spend: OnSpend) -> Finished:
        site, began = self.grounds.site(order), time.monotonic()
        done, grade, actions = Attempt(status="error"), None, None
        try:
            try:
                require_sandbox(order.settings)
                async with contextlib.AsyncExitStack() as stack:
                    game = await self._prepare(order, site, stack)
                    done = await self._attempt(order, site, game, on_spend)
                    if not done.failure:
                        grade = await self._grade(order, site, game, done)
                    actions = game.actions if game else None
            except Exception as error:  # whatever broke, it is not a wrong answer
                named = isinstance(error, HamesError)
                done.failure, done.fatal = "machine", isinstance(error, UsageError)
                done.text = str(error) if named else f"{type(error).__name__}: {error}"
            trial = replace(
                _trial(order, done, grade),
                actions=actions,
                seconds=round(time.monotonic() - began, 3),
                session=site.path.name,
                node=self.node,
            )
            paths = Folder.of(site.home, site.path.name).journals()
            return Finished(trial, {path.stem: path.read_bytes() for path in paths}, done.fatal)
        finally:
            await asyncio.shield(asyncio.to_thread(remove, site.path))

    async def close(self) -> None:
        await self.launcher.close()
        for models in self._models.values():
            await models.shut_down()
        self.grounds.close()

    async def _prepare(
        self, order: Order, site: Site, stack: contextlib.AsyncExitStack
    ) -> Counted | None:
        if order.task.files:
            await asyncio.to_thread(site.prepare)
        else:
            site.prepare()
        if order.task.grader != "environment":
            return None
        site.write(site.checks, order.task.checks)
        game = await asyncio.to_thread(open_environment, order.task, site.checks, order.seed)
        stack.push_async_callback(asyncio.to_thread, game.close)
        return game

    async def _attempt(
        self, order: Order, site: Site, game: Counted | None, on_spend: OnSpend
    ) -> Attempt:
        env, prompt = site.environment(self.env), site.localized(order.task.prompt)
        if order.agent:
            from hames.lab.trials import foreign

            return await foreign.attempt(order, site, prompt, env, self.launcher, on_spend)
        providers = order.settings.get("providers", {})
        # An embedded server is started with one window.
        key = msgspec.json.encode((providers, order.settings.get("context_window")))
        if key not in self._models:
            self._models[key] = native.SharedModels(self.home, self.env, providers)
        prompt += f"\n\n{game.instructions}" if game else ""
        functions = game.functions() if game else {}
        return await native.attempt(
            order, site, prompt, env, self._models[key], functions, on_spend
        )

    async def _grade(self, order: Order, site: Site, game: Counted | None, done: Attempt) -> Grade:
        """Work that a limit cut short is graded as it stands; only a finished run has a reply."""
        task, reply = order.task, done.text if done.status == "done" else ""
        if game:
            return Grade(await asyncio.to_thread(game.score))
        if task.grader == "command":
            env = site.environment(self.env)
            return await grading.by_command(order, site, reply, env, self.launcher)
        return Grade(SCORERS[task.grader](task, reply) if done.status == "done" else 0.0)


def _trial(order: Order, done: Attempt, grade: Grade | None) -> Trial:
    answered = done.status == "done" and not done.failure
    detail = ("" if answered else done.text, grade.detail if grade else "")
    return order.trial(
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
            'the agent\'s reach. To run all the same, put sandbox = "off" in [baseline].'
        )
