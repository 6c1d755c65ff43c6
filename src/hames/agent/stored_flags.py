"""Keep secrets out of stored flags: the journal has a reference, which a resume looks up."""

import re
from collections.abc import Mapping
from typing import Any

from hames.agent.resources import Resources
from hames.base.parsing import regex
from hames.config import Home, Settings, UsageError, saved_keys
from hames.config.redaction import each_string
from hames.config.secrets import is_distinctive, named_secrets

_REFERENCE = regex(r"\[redacted:([^\s\]]+)\]")


def storable_flags(tree: Resources) -> dict[str, Any]:
    """The flags with [redacted:NAME] for each secret, so that a resume can look it up again."""
    secrets = sorted(
        _lookup(tree.home, tree.env, tree.settings).items(), key=lambda pair: -len(pair[1])
    )

    def refer(text: str) -> str:
        for name, secret in secrets:
            text = text.replace(secret, f"[redacted:{name}]")
        return text

    return {key: each_string(value, refer) for key, value in tree.flags.items()}


def restored_flags(home: Home, env: Mapping[str, str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `storable_flags`, for the secrets that this environment has."""

    def restore(found: re.Match[str]) -> str:
        known = {**env, **_lookup(home, env, Settings())}
        return known.get(found[1]) or found[0]

    return {
        key: each_string(value, lambda text: _REFERENCE.sub(restore, text))
        for key, value in flags.items()
    }


def require_restored(flags: Mapping[str, Any]) -> None:
    """Refuse flags whose secret was not found, or a gate would run with the mask."""
    for key, value in flags.items():
        if found := _REFERENCE.search(str(value)):
            source = found[1].partition(".")[0]
            remedy = "Run `hames login`" if source == "login" else f"Set {source}"
            raise UsageError(
                f"The setting {key} held a secret, which journals do not keep. {remedy} again, or "
                "give the setting again."
            )


def _lookup(home: Home, env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    saved = {f"login.{name}": key for name, key in saved_keys(home).items() if is_distinctive(key)}
    return saved | named_secrets(env, settings)
