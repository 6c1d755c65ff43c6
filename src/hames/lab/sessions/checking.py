"""Check that a task's gates fail at its start and pass with its solution, as a trial is graded."""

from pathlib import Path

from msgspec.structs import replace

from hames.lab.grader import Grader
from hames.lab.sessions.files import LeftOut
from hames.lab.tasks import load_tasks
from hames.lab.tasks.from_session import SOLUTION, all_of, read_record
from hames.lab.tasks.task import files_in
from hames.lab.trials.folders import TrialFolder, remove
from hames.wire.text import one_line


class PassesAtTheStart(LeftOut):
    def __init__(self) -> None:
        super().__init__("its gates pass before any work is done")


class GatesFail(LeftOut):
    """They should not, so something that they need may be missing."""


async def check_task(grader: Grader, folder: Path) -> None:
    """Raise LeftOut unless the task in `folder` is valid."""
    record = read_record(folder)
    tasks = load_tasks([str(folder)], folder)
    task = tasks.tasks[0].loaded()
    # With no reward to write, a gate that cannot start shows as a crash.
    bare = replace(task, command=all_of(task.settings["gates"]), rewarded=False)
    before = await grader.grade(bare, tasks.hidden)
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

    after = await grader.grade(task, tasks.hidden, solve)
    if after.tampering:
        raise LeftOut(f"its solution {after.tampering[0]}, which a trial counts as tampering")
    if not after.score:
        said = one_line(after.detail.rpartition("\n")[2], 200) or "no output"
        raise GatesFail(f"its gates fail on its end state in a trial: {said}")
