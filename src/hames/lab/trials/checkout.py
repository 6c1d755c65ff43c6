"""Make a trial's workspace stand in for the user's folder, from which its task was made."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hames.config import UsageError
from hames.lab.tasks import Task
from hames.lab.tasks.from_session import OF_THE_GATES
from hames.lab.tasks.task import Checkout
from hames.workspace.folder import relative
from hames.workspace.ignored import copy_ignored

_NAMES_FOLDERS = re.compile(r".*PATH|VIRTUAL_ENV|CONDA_PREFIX|UV_PROJECT_ENVIRONMENT")


def copy_packages(checkout: Checkout, workspace: Path) -> None:
    """Copy the installed packages, with editable installs pointed at `workspace`."""
    folder = Path(checkout.folder)
    if missing := [name for name in checkout.copied if not os.path.lexists(folder / name)]:
        raise UsageError(
            f"The task needs {folder / missing[0]}, which is not on this machine. Run "
            "`hames lab tasks from-sessions` again, where the project is."
        )
    wanted = [name for name in checkout.copied if not os.path.lexists(workspace / name)]
    hidden = relative(map(Path, checkout.hidden), folder)
    if bulky := copy_ignored(folder, workspace, wanted, hidden):
        raise UsageError(f"{folder / bulky[0]} is too large to copy into each trial.")
    patterns = (re.sub(r"([*?\[\\ ])", r"\\\1", name) for name in wanted)
    (workspace / ".git/info").mkdir(exist_ok=True)
    (workspace / ".git/info/exclude").write_bytes(os.fsencode("".join(f"/{p}\n" for p in patterns)))


def redirected(checkout: Checkout, workspace: Path, text: str) -> str:
    """Replace the path of the user's folder, or of the session's worktree, by the trial's."""
    names = "|".join(map(re.escape, filter(None, (checkout.worktree, checkout.folder))))
    return re.sub(rf"(?<![\w./-])(?:{names})(?![\w-]|\.\w)", lambda _: str(workspace), text)


def variables(checkout: Checkout, workspace: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that must differ, so that commands run the trial's code."""
    names = filter(_NAMES_FOLDERS.fullmatch, env)
    found = {name: redirected(checkout, workspace, env[name]) for name in names}

    def put_first(name: str, *paths: Path) -> None:
        found[name] = os.pathsep.join(filter(None, [*map(str, paths), found.get(name)]))

    if checkout.imports:
        put_first("PYTHONPATH", *(workspace / each for each in checkout.imports))
    if checkout.venv:
        put_first("PATH", Path(checkout.venv, "bin"))
        found["VIRTUAL_ENV"] = checkout.venv
    return found


def with_own_settings(task: Task, workspace: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Add the session's gates to `settings`, and close what its sandbox had closed."""
    assert task.checkout
    checkout, own = task.checkout, task.settings
    found = dict(settings) | {key: own[key] for key in OF_THE_GATES if key in own}
    for key in ("gates", "protect", "may_change"):
        found[key] = [redirected(checkout, workspace, each) for each in own.get(key, ())]
    if settings.get("network", True) and not settings.get("allow_hosts"):
        found |= {key: own[key] for key in ("network", "allow_hosts", "allow_ports") if key in own}
    found["deny_read"] = [*found.get("deny_read", ()), *own.get("deny_read", ()), *checkout.hidden]
    found["allow_read"] = [*found.get("allow_read", ()), *checkout.readable]
    return found
