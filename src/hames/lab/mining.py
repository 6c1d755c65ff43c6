"""Keep only the commits whose tests fail before the fix and pass after it, in a trial's sandbox."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hames.config import HamesError
from hames.lab.grader import Grader
from hames.lab.tasks import load_tasks
from hames.lab.tasks.from_git import Commit, History
from hames.lab.tasks.task import files_in
from hames.lab.trials.folders import remove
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
    async with aclosing(Grader(user, settings)) as grader:
        for commit in commits:
            draft, fixed = out / f".{commit.id[:10]}", grader.folder.path / "fixed"
            try:
                remove(draft)
                history.write_task(commit, draft, test, timeout)
                history.check_out(commit.id, fixed)
                tasks = load_tasks([str(draft)], out)
                task = tasks.tasks[0]
                after = await grader.grade(replace(task, files=files_in(fixed)), tasks.hidden)
                last_line = after.detail.rpartition("\n")[2]
                why = f"its tests fail with the fix too: {one_line(last_line, 200)}"
                if after.score:
                    before = await grader.grade(task, tasks.hidden)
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
