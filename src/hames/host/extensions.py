"""Load the user's extensions without a session, to see what they add and whether they work."""

from pathlib import Path

from hames.config import Home, Settings, UsageError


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


def named_models(settings: Settings, provider: str) -> list[str]:
    """List a provider's models that the settings name. An extension lists none itself."""
    own = settings.providers.get(provider)
    names = [f"{provider}/{own.default_model}"] if own and own.default_model else []
    chosen = (settings.model, settings.fallback_model, settings.side_model, settings.refine_model)
    names += [*filter(None, chosen), *settings.prices]
    return [name for name in dict.fromkeys(names) if name.startswith(f"{provider}/")]
