"""Notice when a provider's prompt cache never hits, which makes a long session cost tenfold."""

import time
from collections import OrderedDict

from hames.models.endpoint import Endpoint, maker
from hames.models.types import Request, Usage

_RUN = 5
_SMALLEST_CACHED = {"anthropic": 4096, "openai": 2048, "deepseek": 2048}  # tokens
_LIFETIME = 300.0  # of the shortest-lived cache
_SESSIONS = 1024


class CacheWatch:
    """Counts the turns in a row that should have hit one endpoint's cache and did not."""

    def __init__(self) -> None:
        self._last: OrderedDict[str, tuple[float, int]] = OrderedDict()
        self._misses = 0
        self._warned = False

    def check(self, endpoint: Endpoint, request: Request, usage: Usage) -> str:
        """Record a call. Return a warning the first time that the misses add up, or else ""."""
        family = "anthropic" if "claude" in endpoint.model.lower() else maker(endpoint.model)
        smallest = _SMALLEST_CACHED.get(family or "")
        free = endpoint.provider in ("local", "ollama")
        if self._warned or free or not smallest or request.purpose != "turn":
            return ""
        now = time.monotonic()
        then, before = self._last.pop(request.session, (now, 0))
        self._last[request.session] = now, usage.input_tokens
        if len(self._last) > _SESSIONS:
            self._last.popitem(last=False)
        if usage.cache_read_tokens:
            self._misses = 0
        elif smallest <= before <= usage.input_tokens and now - then < _LIFETIME:
            self._misses += 1
        if self._misses < _RUN:
            return ""
        self._warned = True
        return (
            f"{endpoint.name} reported no prompt cache hit in {_RUN} turns in a row, so each turn "
            "pays for the whole history. If a gateway is in between, check that it passes on "
            "cache markers and usage."
        )
