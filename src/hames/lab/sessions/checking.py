"""Check that a task's gates fail at its start and pass with its solution, as a trial is graded."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hames.kernel import Launcher
from hames.lab.sessions.files import LeftOut
from hames.lab.tasks import Task, load_tasks
from hames.lab.tasks.from_session import SOLUTION, all_of, read_record
from hames.lab.tasks.task import files_in
from hames.lab.trials import TrialSpec
from hames.lab.trials.folders import TrialFolder, WorkerFolder, remove
from hames.lab.trials.grading import Grade, by_command
from hames.lab.trials.worker import require_sandbox
from hames.lab.user import User
from hames.wire.text import one_line


class PassesAtTheStart(LeftOut):
    def __init__(self) -> None:
        super().__init__("its gates pass before any work is done")


class GatesFail(LeftOut):
    """They should not, so something that they need may be missing."""


class Checker:
    def __init__(self, user: User, settings: Mapping[str, Any]) -> None:
        require_sandbox(settings)
        self._user, self._settings = user, dict(settings)
        self._folder = WorkerFolder(user.home)
        self._launcher = Launcher(user.env, warm=False)

    async def check(self, folder: Path) -> None:
        """Raise LeftOut unless the task in `folder` is valid."""
        record = read_record(folder)
        tasks = load_tasks([str(folder)], folder)
        task = tasks.tasks[0].loaded()
        # With no reward to write, a gate that cannot start shows as a crash.
        bare = replace(task, command=all_of(task.settings["gates"]), rewarded=False)
        before = await self._grade(bare, tasks.hidden, lambda _: None)
        if before.score:
            raise PassesAtTheStart
        if not record.passed:
            if before.crash:
                raise GatesFail(f"its gates cannot run in a trial: {before.crash}")
            return

        def solve(dirs: TrialFolder) -> None:
            files = {name: file.loaded() for name, file in files_in(folder / SOLUTION).items()}
            for name in (set(record.changed) - files.keys()) & task.files.keys():
                remove(dirs.workspace / name)
            dirs.write(dirs.workspace, files)

        after = await self._grade(task, tasks.hidden, solve)
        if after.tampering:
            raise LeftOut(f"its solution {after.tampering[0]}, which a trial counts as tampering")
        if not after.score:
            said = one_line(after.detail.rpartition("\n")[2], 200) or "no output"
            raise GatesFail(f"its gates fail on its end state in a trial: {said}")

    async def close(self) -> None:
        await self._launcher.close()
        self._folder.close()

    async def _grade(
        self, task: Task, hidden: tuple[str, ...], work: Callable[[TrialFolder], None]
    ) -> Grade:
        spec = TrialSpec(variant="", task=task, grading=self._settings, hidden=hidden)
        dirs = self._folder.for_trial(spec)
        try:
            await asyncio.to_thread(dirs.prepare)
            work(dirs)
            env = dirs.environment(self._user.env)
            return await by_command(spec, dirs, "", env, self._launcher)
        finally:
            remove(dirs.path)
