"""Where hames keeps its files."""

import contextlib
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from hames.base.paths import up_to_repository
from hames.config.errors import UsageError
from hames.wire.text import encodable, user_path


class Home(Struct, frozen=True, dict=True):
    """hames's own folders. A kernel can read only its own tree's files in them."""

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

    @cached_property  # these two are looked at for each cell
    def chatgpt_login(self) -> Path:
        return self.config / "chatgpt/login.json"

    @cached_property
    def mcp_logins(self) -> Path:
        return self.config / "mcp-logins.json"

    @cached_property
    def sessions(self) -> Path:
        return self.data / "sessions"

    @property
    def cache(self) -> Path:
        """The folder for data that can be rebuilt."""
        return self.data / "cache"


def project_root(cwd: Path) -> Path:
    """Return the repository that holds `cwd`, or `cwd` itself."""
    folders = up_to_repository(cwd)
    return cwd if len(folders) == 1 else Path(folders[-1])


def working_folder(path: str | Path) -> Path:
    """Resolve and check the folder that --cwd names."""
    with contextlib.suppress(OSError):
        if (folder := user_path(path).resolve(strict=True)).is_dir():
            if str(folder) != encodable(str(folder)):
                raise UsageError(f"The path {str(folder)!a} is not UTF-8. Rename the folder.")
            return folder
    raise UsageError(f"The working folder {path} does not exist. Choose one with --cwd.")
