"""Layer the settings: defaults, the user's file, the project's file, fitted ones, then flags."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hames.config.errors import UsageError
from hames.config.fitted import fitted
from hames.config.parse import check, merge
from hames.config.paths import Home, project_root
from hames.config.settings import PROTOCOLS, Settings
from hames.config.trust import is_trusted
from hames.wire.encodings import decode
from hames.wire.text import syntax_advice, user_path

FILE_LIMIT = 1_000_000

# A repository, or the agent itself, can write the project's file. Until the user trusts that
# exact content it may only set these, or lower a limit.
_HARMLESS = {"thinking", "tool_mode", "prompt", "context_window", "compact_at", "output_limit"}
_LIMITS = {"cell_timeout", "kernel_memory", "llm_concurrency"}
_ADDED_UP = {"extensions", "hooks"}  # a project's come after the user's, and not in their place


def is_file_name(extension: str) -> bool:
    """Whether an extension is named by its file, and not as a module."""
    return extension.endswith(".py") or "/" in extension


def project_extensions(cwd: Path) -> list[Path]:
    """The extension files that the project's settings name."""
    path = project_settings(cwd)
    named = _anchored(_table(path, read_small(path)), project_root(cwd)).get("extensions", ())
    return [Path(name) for name in named if is_file_name(name)]


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With the paths of extensions taken from `folder`, so that no other folder can stand in."""
    if "extensions" not in values:
        return values
    names = values["extensions"]
    full = [str((folder / user_path(n)).resolve()) if is_file_name(n) else n for n in names]
    return values | {"extensions": full}


def project_settings(cwd: Path) -> Path:
    return project_root(cwd) / ".hames" / "config.toml"


def load_settings(home: Home, cwd: Path, flags: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    """Return the effective settings, and warnings about ignored project settings."""
    values = _anchored(_table(home.settings, read_small(home.settings)), home.settings.parent)
    path = project_settings(cwd)
    warnings = []
    if path != home.settings and (content := read_small(path)):
        project = _anchored(_table(path, content), project_root(cwd))
        if not is_trusted(home, path, content):
            user = msgspec.convert(values, Settings)
            if left := [key for key, value in project.items() if not _narrows(key, value, user)]:
                warnings.append(
                    f"Ignoring {', '.join(left)} in {path}: you have not trusted this content. "
                    "Read the file, then run `hames trust`."
                )
            project = {key: value for key, value in project.items() if key not in left}
        for key in _ADDED_UP & project.keys() & values.keys():
            project[key] = values[key] + [item for item in project[key] if item not in values[key]]
        values = override(values, project)
    given = _anchored(check(flags, "settings"), cwd)
    values = override(values | fitted(home, cwd, (values | given).get("model")), given)
    if "retries" in values and values.get("wait_for_provider") is None:
        values["wait_for_provider"] = False
    return msgspec.convert(values, Settings), warnings


def require_trusted_checks(home: Home, cwd: Path, flags: Mapping[str, Any]) -> None:
    """Raise if an untrusted project file sets gates or protected paths that the run would skip."""
    path = project_settings(cwd)
    if path == home.settings or is_trusted(home, path, content := read_small(path)):
        return
    project = _table(path, content)
    settings = load_settings(home, cwd, flags)[0]
    names = [
        name
        for name in ("gates", "protect")
        if name not in flags and not {*project.get(name, ())} <= {*getattr(settings, name)}
    ]
    if names:
        raise UsageError(
            f"{path} sets {' and '.join(names)}, but you have not trusted this content, and the "
            "run would go unchecked. Read the file, then run `hames trust`. To run without them: "
            + " ".join(f"--set '{name}=[]'" for name in names)
        )


def override(values: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `over` on top of `values`.

    Changing the provider drops `base_url`, and switching the network off drops `allow_hosts`.
    """
    merged = merge(values, over)
    if over.get("network") is False and "allow_hosts" not in over:
        merged.pop("allow_hosts", None)
    old, new = (str(layer.get("model") or "").partition("/")[0] for layer in (values, over))
    is_another = old and new and old != new and new not in PROTOCOLS
    if is_another and "base_url" not in over and merged.get("base_url"):
        merged["base_url"] = None
    return merged


def read_small(path: Path) -> bytes:
    """Read a configuration file of up to 1 MB. A missing file is empty."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with path.open("rb") as file:
            content = file.read(FILE_LIMIT + 1)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > FILE_LIMIT:
        raise UsageError(f"{path} is over the limit of 1 MB for such a file. Shorten it.")
    return content


def _table(path: Path, content: bytes) -> dict[str, Any]:
    if not content:
        return {}
    import tomllib

    text = decode(content, path)
    try:
        return check(tomllib.loads(text), str(path))
    except RecursionError:
        raise UsageError(f"{path} nests its lists or tables too deeply. Flatten them.") from None
    except tomllib.TOMLDecodeError as error:
        advice = syntax_advice(text, 'Write key = "text", with straight quotes.')
        raise UsageError(f"{path} is not valid TOML: {error}. {advice}") from None


def _narrows(key: str, value: Any, user: Settings) -> bool:
    current = getattr(user, key)
    if key in _HARMLESS or value == current:
        return True
    if key in _LIMITS or key.startswith("max_"):
        return value is not None and (current is None or value <= current)
    if key == "sandbox":
        return current in ("off", "workspace") and value != "off"
    if key == "allow_hosts":
        return bool(value) and (user.open_network or {*value} <= {*current})
    return key in ("network", "install_packages") and not value
