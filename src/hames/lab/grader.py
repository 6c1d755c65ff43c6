"""Grade a task as a trial is graded, but with no agent. This checks a task that is being made."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from hames.kernel import Launcher
from hames.lab.tasks import Task
from hames.lab.trials import TrialSpec
from hames.lab.trials.folders import TrialFolder, WorkerFolder, remove
from hames.lab.trials.grading import Grade, by_command
from hames.lab.trials.worker import require_sandbox
from hames.lab.user import User


class Grader:
    def __init__(self, user: User, settings: Mapping[str, Any]) -> None:
        require_sandbox(settings)
        self._env, self._settings = user.env, dict(settings)
        self.folder = WorkerFolder(user.home)
        self._launcher = Launcher(user.env, warm=False)

    async def grade(
        self,
        task: Task,
        hidden: tuple[str, ...],
        work: Callable[[TrialFolder], None] = lambda _: None,
    ) -> Grade:
        """`work` changes the workspace in the agent's place."""
        spec = TrialSpec(variant="", task=task.loaded(), grading=self._settings, hidden=hidden)
        dirs = self.folder.for_trial(spec)
        try:
            await asyncio.to_thread(dirs.prepare)
            work(dirs)
            return await by_command(spec, dirs, "", dirs.environment(self._env), self._launcher)
        finally:
            remove(dirs.path)

    async def aclose(self) -> None:
        await self._launcher.close()
        self.folder.close()
