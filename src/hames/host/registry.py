"""The features that every host has, and the user's extensions on top."""

from collections.abc import Mapping
from pathlib import Path

from hames.agent import Hames
from hames.config import Home, Settings
from hames.features import (
    access,
    asking,
    autonomy,
    changes,
    coaching,
    compaction,
    family,
    instructions,
    jobs,
    learning,
    llm,
    mcp,
    network,
    notify,
    planning,
    repeats,
    rewind,
    schedules,
    secrets,
    shell_hooks,
    tasks,
    telemetry,
    tidy,
    tool_paths,
    worktree,
)
from hames.features.autonomy.checks import objection_to_later_changes
from hames.host.operations import operations

# Hooks run in this order. A checkpoint follows what `shell_hooks` and `autonomy` do to files before
# a delivery. What `family` says in a preface differs between siblings, so it comes last.
# A plan is put to the user before anything can object to the run's end. A worktree is removed last.
_FEATURES = (
    *(planning, repeats, coaching, secrets, shell_hooks, autonomy, rewind, access, learning),
    *(family, asking, instructions, compaction, tidy, llm, mcp, schedules, tasks, telemetry),
    *(changes, jobs, network, notify, tool_paths, worktree),
)


def built_in() -> Hames:
    hames = Hames()
    hames.operations |= operations
    for feature in _FEATURES:
        feature.setup(hames)
    return hames


def with_extensions(home: Home, env: Mapping[str, str], cwd: Path, settings: Settings) -> Hames:
    hames = built_in()
    if settings.extensions or (home.data / "extensions").is_dir():  # known ones are watched
        from hames.features import extensions

        late = [*hames.before_finish, *hames.around_work]
        extensions.load(hames, home, env, cwd, settings)
        if late != [*hames.before_finish, *hames.around_work]:  # these run after the gates
            hames.before_finish(objection_to_later_changes)
    return hames
