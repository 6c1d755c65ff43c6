"""Keys saved by `hames login`, and keeping keys out of kernels, journals and requests."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from hames.config.errors import UsageError
from hames.config.load import read_small
from hames.config.paths import Home, write_whole
from hames.config.settings import Settings
from hames.wire.text import decode

_SECRET_NAME = re.compile(
    r"(^|_)(API_?KEY|ACCESS_KEY|SECRET|TOKEN|PASSWORD|PASSWD|CREDENTIALS?|PRIVATE_KEY)(_|$)", re.I
)
_SECRET_HEADER = re.compile(r"authorization|key|token|secret|password|cookie", re.I)
# Shorter values ("ollama", "none", "test") are placeholders and ordinary words.
_SHORTEST_SECRET = 10
REDACTED = "[redacted]"


class _Saved(msgspec.Struct):
    version: int = 1
    keys: dict[str, str] = {}


def credentials_file(home: Home) -> Path:
    return home.config / "credentials.json"


def saved_keys(home: Home) -> dict[str, str]:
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
    keys = {name: value for name, value in (saved_keys(home) | {provider: key}).items() if value}
    write_whole(credentials_file(home), msgspec.json.encode(_Saved(keys=keys)))


def pasted_key(text: str, variable: str) -> str:
    """People paste the line of their .env file, or the key in quotes."""
    return text.strip().removeprefix("export ").removeprefix(f"{variable}=").strip("\"'")


def split_environment(
    env: Mapping[str, str], settings: Settings
) -> tuple[dict[str, str], list[str]]:
    """The variables that cells may see, and the secrets among the others and in the settings."""
    named = {provider.key_variable for provider in settings.providers.values()}
    secret = {name for name in env if name in named or _SECRET_NAME.search(name)}
    secret -= set(settings.pass_env)
    values = [env[name].strip() for name in secret]
    for provider in settings.providers.values():
        keys = (value for name, value in provider.headers.items() if _SECRET_HEADER.search(name))
        values += [key.strip().split(" ", 1)[-1] for key in keys]  # without its "Bearer"
    # A key also hides under innocent names, or inside a URL.
    long = [value for value in values if _is_secret(value)]
    visible = {
        name: value
        for name, value in env.items()
        if name in settings.pass_env or not (name in secret or any(v in value for v in long))
    }
    return visible, values


def _is_secret(value: str) -> bool:
    return len(value) >= _SHORTEST_SECRET and not value.startswith("/")  # *_TOKEN_FILE


class Redactor:
    """Replaces known secrets wherever they turn up."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: list[str] = []
        self._encoded: list[bytes] = []
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        known = {*self._secrets, *filter(_is_secret, secrets)}
        self._secrets = sorted(known, key=len, reverse=True)
        self._encoded = [
            msgspec.json.encode(secret.encode(errors="replace").decode())[1:-1]
            for secret in self._secrets
        ]

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text

    def raw(self, data: bytes) -> bytes:
        for secret in self._encoded:
            data = data.replace(secret, REDACTED.encode())
        return data

    def found_in_json(self, data: bytes) -> bool:
        return any(secret in data for secret in self._encoded)

    def value(self, value: object) -> object:
        """A copy of plain data with every string redacted."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return value


def redactor_for(home: Home, env: Mapping[str, str], settings: Settings) -> Redactor:
    """Knows the secrets of the environment, and the saved keys."""
    return Redactor([*split_environment(env, settings)[1], *saved_keys(home).values()])
