"""Read the genai-prices catalog. It is slow to import and large, so a host runs this as a script.

Usage: lookup.py PROVIDER MODEL; prints the JSON of a catalog.Entry. It imports nothing of hames.
"""

import json
import re
import sys
from datetime import UTC, datetime, time
from typing import Any

_FIELDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# The catalog has no window for some of the Gemini text models.
_GEMINI = re.compile(r"gemini-[2-9][\d.]*-(pro|flash|flash-lite)(-preview)?")
_GEMINI_WINDOW = 1_048_576


def entry(provider: str, model: str) -> dict[str, Any]:
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    bare = model.rpartition("/")[2]
    # A gateway's name for a model is often its maker's, with a prefix, a dot or a variant.
    tries = [(provider, model)]
    if provider == "openrouter":
        tries.append((provider, re.sub(r":(nitro|floor|exacto|online)$", "", model)))
    if provider in ("", "openrouter") and ":" not in model:
        tries += [("", bare), ("", bare.replace(".", "-"))]
    for owner, name in tries:
        try:
            return _describe(snapshot.find_provider_model(name, None, owner or None, None)[1])
        except LookupError:
            continue
    return {}


def listing(provider: str) -> dict[str, dict[str, Any]]:
    from genai_prices.data import providers

    models = [model for owner in providers if owner.id == provider for model in owner.models]
    return {model.id: _describe(model) for model in models if not model.deprecated}


def _describe(model: Any) -> dict[str, Any]:
    now = datetime.now(UTC)
    rules = model.prices if isinstance(model.prices, list) else []
    starts = [getattr(rule.constraint, "start_date", None) for rule in rules]
    changes = [datetime.combine(day, time(), UTC) for day in starts if day and day > now.date()]
    periods: list[tuple[int, Any]] = []
    for minute in range(0, 1440, 30) if rules else [0]:
        tiers = _tiers(model.get_prices(now.replace(hour=minute // 60, minute=minute % 60)))
        if tiers and (not periods or periods[-1][1] != tiers):
            periods.append((minute, tiers))
    until = min(changes).timestamp() if changes else None
    window = model.context_window or (_GEMINI_WINDOW if _GEMINI.fullmatch(model.id) else None)
    return {"window": window, "periods": periods, "until": until}


def _tiers(prices: Any) -> list[tuple[int, dict[str, float]]]:
    rates = {name.removesuffix("_mtok"): getattr(prices, name, None) for name in _FIELDS}
    if rates["input"] is None or rates["output"] is None:
        free = not any(vars(prices).values())
        return [(0, {"input": 0.0, "output": 0.0})] if free else []
    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}

    def at(rate: Any, start: int) -> float:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(rate, "base", rate))

    return [
        (start, {name: at(rate, start) for name, rate in rates.items() if rate is not None})
        for start in sorted({0, *starts})
    ]


if __name__ == "__main__":
    print(json.dumps(entry(*sys.argv[1:3])))
