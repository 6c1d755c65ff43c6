"""Where hames keeps its files."""

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hames.config.errors import UsageError
from hames.wire.text import encodable, user_path


@dataclass(frozen=True)
class Home:
    """hames's own folders. Kernels can read none of them, but for their own tree's files."""

    config: Path
    data: Path

    @classmethod
    def find(cls, env: Mapping[str, str]) -> "Home":
        if chosen := env.get("HAMES_HOME"):
            folder = user_path(chosen).resolve()
            return cls(folder, folder)
        user = Path(env.get("HOME") or Path.home())
        if sys.platform == "darwin":
            folder = (user / "Library/Application Support/hames").resolve()
            return cls(folder, folder)
        config = Path(env.get("XDG_CONFIG_HOME") or user / ".config", "hames")
        data = Path(env.get("XDG_DATA_HOME") or user / ".local/share", "hames")
        return cls(config.resolve(), data.resolve())

    @property
    def settings(self) -> Path:
        return self.config / "config.toml"

    @property
    def sessions(self) -> Path:
        return self.data / "sessions"

    @property
    def cache(self) -> Path:
        """What the host can rebuild."""
        return self.data / "cache"


def project_root(cwd: Path) -> Path:
    """The repository that holds `cwd`, or `cwd` itself."""
    return next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)


def working_folder(path: str | Path) -> Path:
    """The folder that --cwd names."""
    with contextlib.suppress(OSError):
        if (folder := user_path(path).resolve(strict=True)).is_dir():
            if str(folder) != encodable(str(folder)):
                raise UsageError(f"The path {str(folder)!a} is not UTF-8. Rename the folder.")
            return folder
    raise UsageError(f"The working folder {path} does not exist. Choose one with --cwd.")
