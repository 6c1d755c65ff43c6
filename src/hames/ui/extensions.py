"""Load the user's extensions without a session, to see what they add and whether they work."""

from pathlib import Path

from hames.config import Home, Settings, UsageError


def try_extensions(home: Home, settings: Settings) -> tuple[dict[str, str], list[str]]:
    """Return the extension that adds each provider, and why any did not load."""
    added: dict[str, str] = {}
    problems = []
    for name in settings.extensions:
        from hames.agent import Hames
        from hames.features.extensions import load_exactly, read_all

        hames = Hames()
        try:
            load_exactly(hames, read_all(home, Path.cwd(), [name]))
        except UsageError as error:
            problems.append(str(error))
        for provider in hames.providers:
            added.setdefault(provider, name)
    return added, problems
