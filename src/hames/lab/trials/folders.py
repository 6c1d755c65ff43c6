"""The folders of one trial, and what its sandbox hides."""

import fcntl
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hames.base.files import opened, try_lock
from hames.config import HamesError, Home
from hames.journal import new_id
from hames.kernel import STORES_VARIABLE, stores_folder
from hames.lab.tasks import File, Task
from hames.lab.trials import checkout
from hames.lab.trials.spec import TrialSpec

_DEPENDENCIES = (".venv", "venv", "node_modules")


class WorkerFolder:
    """One worker's folder. All workers' folders share a parent that trials cannot read."""

    def __init__(self, home: Home) -> None:
        name = f"hames-lab-{os.getuid()}"
        top = Path(tempfile.gettempdir()).resolve() / name
        top.mkdir(mode=0o700, exist_ok=True)
        if not stat.S_ISDIR((facts := top.lstat()).st_mode) or facts.st_uid != os.getuid():
            raise HamesError(f"{top} is not your own folder. Remove it, or set TMPDIR.")
        # A temporary folder that holds a hidden path is not writable, so that no trial can leave
        # a solution there for the next.
        self.hidden = [*map(str, (top, home.config, home.data)), f"/tmp/{name}", f"/var/tmp/{name}"]
        with opened(top) as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)  # or a new folder could be swept before it is locked
            for other in top.iterdir():
                with suppress(OSError), opened(other) as folder:
                    if try_lock(folder):  # a killed worker left it
                        remove(other)
            self.path = Path(tempfile.mkdtemp(dir=top, prefix=""))
            self._lock = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def for_trial(self, spec: TrialSpec) -> "TrialFolder":
        return TrialFolder(self.path / new_id(), spec.task, (*self.hidden, *spec.hidden))

    def close(self) -> None:
        remove(self.path)
        os.close(self._lock)


@dataclass(frozen=True)
class TrialFolder:
    path: Path
    task: Task
    hidden: tuple[str, ...]

    @property
    def workspace(self) -> Path:
        return self.path / "workspace"

    @property
    def checks(self) -> Path:
        return self.path / "checks"

    @property
    def home(self) -> Home:
        return Home(self.path / "home", self.path / "home")

    def prepare(self) -> None:
        self.workspace.mkdir(parents=True)
        self.write(self.workspace, self.task.files)
        if self.task.repository:  # a history of one commit, without the fix
            for command in ("init -q", "add -Af", "commit -qm start --allow-empty"):
                _git(self.workspace, command)
        if self.task.checkout:
            checkout.copy_packages(self.task.checkout, self.workspace)

    def confined(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return `settings` with everything hidden that is not this trial's."""
        if self.task.checkout:
            settings = checkout.with_own_settings(self.task, self.workspace, settings)
            return settings | {"deny_read": [*settings["deny_read"], *self.hidden]}
        installed = (Path(self.task.repository, name) for name in _DEPENDENCIES)
        allowed = [str(path) for path in installed if self.task.repository and path.is_dir()]
        return dict(settings) | {
            "deny_read": [*settings.get("deny_read", ()), *self.hidden],
            "allow_read": [*settings.get("allow_read", ()), *allowed],
        }

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in env.items() if name != "OLDPWD"}
        if self.task.checkout:
            kept |= checkout.variables(self.task.checkout, self.workspace, env)
        return kept | {
            "HAMES_HOME": str(self.home.data),
            "GIT_CEILING_DIRECTORIES": str(self.path),
            STORES_VARIABLE: str(stores_folder(Home.find(env), env)),  # no trial can write there
        }

    @property
    def command(self) -> str:
        return self.localized(self.task.command) if self.task.checkout else self.task.command

    def localized(self, text: str) -> str:
        if self.task.checkout:
            return checkout.redirected(self.task.checkout, self.workspace, text)
        if not (paths := self.task.container_paths):
            return text
        pattern = rf"(?<![\w./$}})~-])({'|'.join(map(re.escape, paths))})(?![\w-]|\.\w)"
        return re.sub(pattern, lambda found: str(self.path / paths[found[1]]), text)

    def write(self, folder: Path, files: Mapping[str, File]) -> None:
        """Write files, replacing whatever is in the way and following no link that the agent
        made.
        """
        for name, file in files.items():
            path = folder
            for part in name.split("/"):
                if path.is_symlink() or not path.is_dir():
                    remove(path)
                    path.mkdir()
                if not os.access(path, os.W_OK | os.X_OK):
                    path.chmod(0o700)
                path /= part
            put(path, file, file.data if file.link else self.content(file))

    def content(self, file: File) -> bytes:
        if not self.task.container_paths or b"\0" in file.data:
            return file.data
        return os.fsencode(self.localized(os.fsdecode(file.data)))


def put(path: Path, file: File, data: bytes) -> None:
    """Replace whatever is at `path` by a file or link like `file`, which holds `data`."""
    remove(path)
    if file.link:
        path.symlink_to(os.fsdecode(data))
    else:
        path.write_bytes(data)
        path.chmod(0o755 if file.executable else 0o644)


def read_plain(path: Path, limit: int) -> bytes | None:
    """Read the start of a plain file that is behind no link, or return None."""
    if os.path.realpath(path) == str(path) and os.path.isfile(path) and os.access(path, os.R_OK):
        with path.open("rb") as file:
            return file.read(limit)
    return None


def remove(path: Path) -> None:
    """Remove a file, a link or a folder, even one that was made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, path], capture_output=True)


def _git(workspace: Path, command: str) -> None:
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    who = ["-c", "user.name=hames", "-c", "user.email=hames@localhost", "-c", "gc.auto=0"]
    done = subprocess.run(
        ["git", *who, *command.split()], cwd=workspace, env=env, capture_output=True
    )
    if done.returncode:
        raise HamesError(f"git {command} failed: {done.stderr.decode(errors='replace').strip()}")
