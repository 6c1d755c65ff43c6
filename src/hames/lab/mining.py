"""Keep only the commits whose tests fail before the fix and pass after it, in a trial's sandbox."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hames.config import HamesError
from hames.kernel import Launcher
from hames.lab.tasks import Task, load_tasks
from hames.lab.tasks.from_git import Commit, History
from hames.lab.tasks.task import files_in
from hames.lab.trials import TrialSpec
from hames.lab.trials.folders import WorkerFolder, remove
from hames.lab.trials.grading import Grade, by_command
from hames.lab.trials.worker import require_sandbox
from hames.lab.user import User
from hames.wire.text import one_line


async def mine(
    history: History,
    commits: list[Commit],
    out: Path,
    user: User,
    settings: dict[str, Any],
    test: str,
    timeout: float,
) -> AsyncGenerator[tuple[Commit, str], None]:
    """Yield each commit with why it makes no task, or with "" once its task is in `out`."""
    require_sandbox(settings)
    worker_folder = WorkerFolder(user.home)
    launcher = Launcher(user.env, warm=False)

    async def graded(task: Task, hidden: tuple[str, ...]) -> Grade:
        spec = TrialSpec(variant="", task=task.loaded(), grading=settings, hidden=hidden)
        dirs = worker_folder.for_trial(spec)
        try:
            await asyncio.to_thread(dirs.prepare)
            return await by_command(spec, dirs, "", dirs.environment(user.env), launcher)
        finally:
            remove(dirs.path)

    try:
        for commit in commits:
            draft, fixed = out / f".{commit.id[:10]}", worker_folder.path / "fixed"
            try:
                remove(draft)
                history.write_task(commit, draft, test, timeout)
                history.check_out(commit.id, fixed)
                tasks = load_tasks([str(draft)], out)
                task = tasks.tasks[0]
                after = await graded(replace(task, files=files_in(fixed)), tasks.hidden)
                last_line = after.detail.rpartition("\n")[2]
                why = f"its tests fail with the fix too: {one_line(last_line, 200)}"
                if after.score:
                    before = await graded(task, tasks.hidden)
                    why = "its tests pass without the fix" if before.score else ""
                if not why:
                    remove(out / commit.id[:10])
                    draft.rename(out / commit.id[:10])
            except HamesError as error:
                why = str(error)
            finally:
                remove(draft)
                remove(fixed)
            yield commit, why
    finally:
        await launcher.close()
        worker_folder.close()
