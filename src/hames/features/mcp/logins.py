"""The file of OAuth tokens, which all of a user's hosts share.

It is an `OAuthStore` for the SDK, which builds its refresh lock on `compare_and_set`. The SDK's own
store would not do: a host must find the tokens to redact without the slow import of the SDK.
"""

import asyncio
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from hames.config import Home, UsageError, make_private, read_small, write_whole

_VERSION = 1


class _Entry(msgspec.Struct, omit_defaults=True):
    value: str  # JSON, written by the SDK
    expires: float | None = None


class _Versioned(msgspec.Struct):
    version: int


class _Saved(_Versioned):
    entries: dict[str, _Entry]


class Logins:
    """`on_secrets` gets every token that is read or written, before the SDK can use it."""

    def __init__(self, home: Home, on_secrets: Callable[[list[str]], object] = len) -> None:
        self.path = home.config / "mcp-logins.json"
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
        folder = os.open(make_private(self.path.parent), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # not the file, which each write replaces
            entries = self._read()
            old = entries.pop(key, None)
            if (old and old.value) != expected:
                return False
            if entry:
                entries[key] = entry
            write_whole(self.path, msgspec.json.encode(_Saved(_VERSION, entries)))
            return True
        finally:
            os.close(folder)

    def _read(self) -> dict[str, _Entry]:
        if not (content := read_small(self.path)):
            return {}
        try:
            if (version := msgspec.json.decode(content, type=_Versioned).version) > _VERSION:
                raise UsageError(
                    f"{self.path} has format version {version}. Upgrade hames to read it."
                )
            entries = msgspec.json.decode(content, type=_Saved).entries
            for entry in entries.values():
                msgspec.json.decode(entry.value, type=dict)
        except msgspec.DecodeError as error:
            raise UsageError(
                f"{self.path} is damaged ({error}). Delete it and run `hames mcp login`."
            ) from None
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
