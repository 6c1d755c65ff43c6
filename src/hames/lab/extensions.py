"""Extensions in the lab. Their code is read once, and travels with each trial."""

from collections.abc import Mapping
from functools import cache

from hames.agent import Hames
from hames.features.extensions import load_exactly
from hames.host.registry import built_in

Sources = Mapping[str, bytes]  # by the extension's name


def for_trial(sources: Sources) -> Hames:
    """Load the extensions afresh. Raises if one does not load."""
    hames = built_in()
    first = len(hames.on_settings)
    load_exactly(hames, sources)
    # A trial's tree skips `on_settings`, since the lab has checked the settings.
    hames.on_open[:0] = hames.on_settings[first:]
    return hames


def offered(sources: Sources) -> Hames:
    """Return what the extensions offer outside a session. A process loads them once for this."""
    return _offered(tuple(sources.items()))


@cache
def _offered(sources: tuple[tuple[str, bytes], ...]) -> Hames:
    return for_trial(dict(sources))
