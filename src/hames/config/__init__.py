"""Settings, paths, credentials, trust, and the errors that people read."""

from hames.base.files import make_private, write_whole
from hames.config.credentials import save_key, saved_keys, saved_secrets
from hames.config.errors import HamesError, UsageError
from hames.config.load import load_settings, override, project_settings, read_small
from hames.config.parse import assignment, byte_size, check, duration, merge
from hames.config.paths import Home, project_root, working_folder
from hames.config.redaction import Redactor
from hames.config.secrets import split_environment
from hames.config.settings import Price, Provider, SandboxMode, Settings, Thinking
from hames.config.trust import distrust, is_trusted, trust

__all__ = [
    "HamesError",
    "Home",
    "Price",
    "Provider",
    "Redactor",
    "SandboxMode",
    "Settings",
    "Thinking",
    "UsageError",
    "assignment",
    "byte_size",
    "check",
    "distrust",
    "duration",
    "is_trusted",
    "load_settings",
    "make_private",
    "merge",
    "override",
    "project_root",
    "project_settings",
    "read_small",
    "save_key",
    "saved_keys",
    "saved_secrets",
    "split_environment",
    "trust",
    "working_folder",
    "write_whole",
]
