"""Keys saved by `hames login`."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from hames.base.files import write_whole
from hames.config.chatgpt_login import saved_tokens
from hames.config.errors import UsageError
from hames.config.load import read_small
from hames.config.paths import Home
from hames.config.redaction import REDACTED as REDACTED
from hames.config.redaction import Redactor
from hames.config.secrets import split_environment
from hames.config.settings import Settings
from hames.wire.encodings import decode

SIGNED_IN = "signed in to ChatGPT"


class _Saved(msgspec.Struct):
    version: int = 1
    keys: dict[str, str] = {}


def credentials_file(home: Home) -> Path:
    return home.config / "credentials.json"


def saved_keys(home: Home) -> dict[str, str]:
    """Return the keys by provider, and the name SIGNED_IN if there is a ChatGPT sign-in.

    Its token is not among them, as that changes every hour.
    """
    return _keys(home) | ({SIGNED_IN: "yes"} if saved_tokens(home) else {})


def saved_secrets(home: Home) -> list[str]:
    """Return every key and token that `hames login` has saved."""
    return [*_keys(home).values(), *saved_tokens(home)]


def _keys(home: Home) -> dict[str, str]:
    path = credentials_file(home)
    try:
        saved = msgspec.json.decode(decode(read_small(path)).strip() or "{}", type=_Saved)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it and run `hames login`.") from None
    if saved.version > 1:
        raise UsageError(f"{path} has format version {saved.version}. Upgrade hames to read it.")
    return saved.keys


def save_key(home: Home, provider: str, key: str | None) -> None:
    """Store a provider's key; None forgets it."""
    keys = {name: value for name, value in (_keys(home) | {provider: key}).items() if value}
    write_whole(credentials_file(home), msgspec.json.encode(_Saved(keys=keys)))


def pasted_key(text: str, variable: str) -> str:
    """Extract a key from pasted text, which may be quoted or be a line of a .env file."""
    return text.strip().removeprefix("export ").removeprefix(f"{variable}=").strip("\"'")


def redactor_for(home: Home, env: Mapping[str, str], settings: Settings) -> Redactor:
    """Return a redactor for the environment's secrets and the saved keys."""
    return Redactor([*split_environment(env, settings)[1], *saved_secrets(home)])
