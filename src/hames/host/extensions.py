"""Load the user's extensions without a session, to see what they add and whether they work."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from hames.config import Home, Settings, UsageError, load_settings


def try_extensions(
    home: Home, settings: Settings, cwd: Path | None = None
) -> tuple[dict[str, str], list[str]]:
    """Return the extension that adds each provider, and why any did not load."""
    added: dict[str, str] = {}
    problems = []
    for name in settings.extensions:
        from hames.agent import Hames
        from hames.features.extensions import load_exactly, read_all

        hames = Hames()
        try:
            load_exactly(hames, read_all(home, cwd or Path.cwd(), [name]))
        except UsageError as error:
            problems.append(str(error))
        for provider in hames.providers:
            added.setdefault(provider, name)
    return added, problems


def named_models(settings: Settings) -> list[str]:
    """List the models that the settings name. An extension or a user's server lists none itself."""
    chosen = (settings.model, settings.fallback_model, settings.side_model, settings.refine_model)
    own = settings.providers.items()
    defaults = [f"{name}/{each.default_model}" for name, each in own if each.default_model]
    priced = [name for name in settings.prices if "/" in name]  # a bare name has no provider
    return list(dict.fromkeys([*filter(None, chosen), *defaults, *priced]))


def offered_models(home: Home, cwd: Path, settings: Settings) -> list[str]:
    """List the models that a session's settings name, and those that its flags have overridden."""
    names = named_models(settings)
    with contextlib.suppress(UsageError):  # the files may be valid only with the flags
        names += named_models(load_settings(home, cwd, {})[0])
    return list(dict.fromkeys(names))


def without_models(providers: Iterable[str], models: list[str]) -> list[str]:
    """List those of the providers that have none of these models."""
    covered = {name.partition("/")[0] for name in models}
    return [name for name in providers if name not in covered]
