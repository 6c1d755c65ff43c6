"""The file of OAuth tokens, which all of a user's hosts share.

It is an `OAuthStore` for the SDK, which builds its refresh lock on `compare_and_set`. The SDK's own
store would not do: a host must find the tokens to redact without the slow import of the SDK.
"""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from hames.config import Home, write_whole
from hames.config.login_files import locked, read_logins

_VERSION = 1


class _Entry(msgspec.Struct, omit_defaults=True):
    value: str  # JSON, written by the SDK
    expires: float | None = None

    def __post_init__(self) -> None:
        msgspec.json.decode(self.value, type=dict)


class _Saved(msgspec.Struct):
    version: int
    entries: dict[str, _Entry]


class Logins:
    """`on_secrets` gets every token that is read or written, before the SDK can use it."""

    def __init__(self, home: Home, on_secrets: Callable[[list[str]], object] = len) -> None:
        self.path = home.mcp_logins
        self._on_secrets = on_secrets

    def secrets(self) -> list[str]:
        return [secret for entry in self._read().values() for secret in _secrets_in(entry.value)]

    def urls(self) -> set[str]:
        """Return the URLs of the servers that the user is signed in to."""
        records = (json.loads(entry.value) for entry in self._read().values())
        return {record["context"]["server_url"] for record in records if record.get("tokens")}

    async def get(self, key: object, /) -> str | None:
        if entry := self._read().get(str(key)):
            self._on_secrets(_secrets_in(entry.value))
        return entry.value if entry else None

    async def compare_and_set(
        self, key: object, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        entry = None
        if value is not None:
            self._on_secrets(_secrets_in(value))
            entry = _Entry(value, None if ttl is None else time.time() + ttl)
        return await asyncio.to_thread(self._replace, str(key), expected, entry)

    def _replace(self, key: str, expected: str | None, entry: _Entry | None) -> bool:
        with locked(self.path):
            entries = self._read()
            old = entries.pop(key, None)
            if (old and old.value) != expected:
                return False
            if entry:
                entries[key] = entry
            write_whole(self.path, msgspec.json.encode(_Saved(_VERSION, entries)))
            return True

    def _read(self) -> dict[str, _Entry]:
        saved = read_logins(self.path, _Saved, _VERSION, "hames mcp login")
        entries = saved.entries if saved else {}
        now = time.time()
        return {key: each for key, each in entries.items() if (each.expires or now) >= now}


def _secrets_in(value: str) -> list[str]:
    def walk(record: dict[str, Any]) -> Iterator[str]:
        for name, item in record.items():
            if isinstance(item, dict):
                yield from walk(item)
            elif isinstance(item, str) and name.endswith(("_token", "_secret")):
                yield item

    return list(walk(json.loads(value)))
