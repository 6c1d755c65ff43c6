"""Prices and context windows: looked up once in a subprocess, then kept on disk."""

import asyncio
import hashlib
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec import Struct

from hames.config import Home, Price, Settings, write_whole
from hames.models.endpoint import Endpoint, maker
from hames.models.presets import Preset
from hames.models.types import DetailedUsage, Usage

_VERSION = 2  # of the files; it is part of their names, so another version never reads them
_LOOKUP_TIMEOUT = 60.0
_SMALLEST_TIER = 128_000  # tokens; compacting to stay below a smaller one would hinder the work
_PYTHON_VARIABLES = ("HOME", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


class Entry(Struct, frozen=True):
    window: int | None = None
    # From each minute of the day (UTC) on: the price above each number of input tokens.
    periods: tuple[tuple[int, tuple[tuple[int, Price], ...]], ...] = ()
    until: float | None = None  # when an announced price takes over

    def price(self, input_tokens: int = 0) -> Price | None:
        if not self.periods:
            return None
        minute = time.time() % 86400 // 60
        tiers = [self.periods[0][1], *(tiers for start, tiers in self.periods if start <= minute)]
        return [price for start, price in tiers[-1] if not start or start < input_tokens][-1]

    @property
    def cheap_window(self) -> int | None:
        """The window, or else the size above which input costs more, if that is smaller."""
        tiers = self.periods[0][1] if self.periods else ()
        dearer = [start for start, price in tiers if price.input > tiers[0][1].input]
        sizes = [size for size in dearer if size >= _SMALLEST_TIER]
        return min(filter(None, [self.window, *sizes]), default=None)


FREE = Entry(periods=((0, ((0, Price(0, 0)),)),))


def price_in(settings: Settings, endpoint: Endpoint) -> Price | None:
    return settings.prices.get(endpoint.name) or settings.prices.get(endpoint.model)


def cost(usage: Usage, price: Price) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
    cached = usage.cache_read_tokens * read + usage.cache_write_tokens * write
    if isinstance(usage, DetailedUsage):  # an hour in the cache costs twice the input price
        cached += min(usage.hour_write_tokens, usage.cache_write_tokens) * (2 * price.input - write)
    return (fresh * price.input + cached + usage.output_tokens * price.output) / 1e6


def known_models(provider: str, preset: Preset) -> dict[str, Entry]:
    """List a provider's models by name. It loads the whole catalog, so hosts must not call it."""
    from hames.models import lookup

    is_unlisted = provider == "prime" or preset.signs_in
    found = {} if is_unlisted else lookup.listing(preset.catalog or provider)
    if provider == "gemini":  # the catalog also lists what only Vertex serves
        found = {name: entry for name, entry in found.items() if name.startswith("gem")}
    if provider == "fireworks":
        found = {f"accounts/fireworks/models/{name}": entry for name, entry in found.items()}
    if default := preset.default_model:
        found = {name: entry for name, entry in found.items() if name.lower() != default.lower()}
        found[default] = lookup.entry(preset.catalog or provider, default)
    entries = msgspec.convert(found, dict[str, Entry])
    return dict.fromkeys(entries, FREE) if provider == "local" else entries


class Catalog:
    def __init__(self, home: Home, env: Mapping[str, str]) -> None:
        self._folder = home.cache / "prices"
        self._env = {name: env[name] for name in _PYTHON_VARIABLES if name in env}
        self._entries: dict[str, Entry] = {}
        self._lookups: dict[str, asyncio.Task[None]] = {}

    def peek(self, endpoint: Endpoint) -> Entry | None:
        """Return the entry if it is cached. Otherwise start a lookup and return None."""
        name = endpoint.name
        if name not in self._entries and name not in self._lookups:
            if endpoint.provider in ("local", "ollama"):
                self._entries[name] = Entry() if endpoint.model.endswith("cloud") else FREE
            elif not endpoint.catalog and not maker(endpoint.model):
                self._entries[name] = Entry()
            elif entry := self._saved(path := self._path(endpoint)):
                self._entries[name] = entry
            else:
                self._lookups[name] = asyncio.create_task(self._look_up(endpoint, path))
        return self._entries.get(name)

    async def entry(self, endpoint: Endpoint) -> Entry:
        if self.peek(endpoint) is None:
            await asyncio.wait([self._lookups[endpoint.name]])  # others wait for it too
        return self._entries.get(endpoint.name, Entry())

    async def aclose(self) -> None:
        for task in self._lookups.values():
            task.cancel()
        await asyncio.gather(*self._lookups.values(), return_exceptions=True)

    def _path(self, endpoint: Endpoint) -> Path:
        spec = find_spec("genai_prices")
        installed = Path(spec.origin).stat().st_mtime_ns if spec and spec.origin else 0
        key = hashlib.sha256(ascii((installed, endpoint.catalog, endpoint.model)).encode())
        return self._folder / f"v{_VERSION}-{key.hexdigest()[:24]}.json"

    def _saved(self, path: Path) -> Entry | None:
        try:
            entry = msgspec.json.decode(path.read_bytes(), type=Entry)
        except (OSError, ValueError):
            return None
        return entry if entry.until is None or time.time() < entry.until else None

    async def _look_up(self, endpoint: Endpoint, path: Path) -> None:
        """Look a model up in a subprocess. On failure it stays unknown for this run only."""
        from hames.models import lookup

        entry = Entry()
        with suppress(OSError, ValueError):
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", lookup.__file__),
                *(endpoint.catalog, endpoint.model),
                cwd="/",
                env=self._env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
            )
            try:
                found, _ = await asyncio.wait_for(process.communicate(), _LOOKUP_TIMEOUT)
            finally:
                if process.returncode is None:
                    process.kill()
                    await process.wait()
            entry = msgspec.json.decode(found, type=Entry)
            write_whole(path, found)
        self._entries[endpoint.name] = entry
