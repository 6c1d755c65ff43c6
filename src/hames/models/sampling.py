"""Which of `temperature`, `top_p`, `seed` and `extra_body` go into a request to one endpoint."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from hames.config import Settings
from hames.models.endpoint import Endpoint
from hames.models.thinking import claude_version, openai_efforts

_SAMPLERS = ("temperature", "top_p")
_LACKING = {"openai-responses": ("seed",), "anthropic-messages": ("seed",)}


class Sampling(msgspec.Struct):
    values: dict[str, float] = {}
    extra_body: Mapping[str, Any] = {}
    left_out: dict[str, str] = {}  # a notice for each such setting


def sampling_for(
    settings: Settings, endpoint: Endpoint, thinking: str | None, lacking: Collection[str] = ()
) -> Sampling:
    """Choose the sampling settings to send. `lacking` names those that a bridged provider lacks."""
    lacking = _LACKING.get(endpoint.protocol, lacking)
    given = {name: getattr(settings, name) for name in (*_SAMPLERS, "seed")}
    given = {name: value for name, value in given.items() if value is not None}
    if endpoint.signs_in:
        lacking = (*lacking, *_SAMPLERS, "max_output_tokens")
        if settings.max_output_tokens:
            given["max_output_tokens"] = settings.max_output_tokens
    # Its fields are one server's own, so a fallback or side model elsewhere does not get them.
    provider = (settings.model or endpoint.provider).strip().partition("/")[0].lower()
    if settings.extra_body and provider == endpoint.provider:
        given["extra_body"] = settings.extra_body
    if not given:
        return Sampling()
    refused = _refused(endpoint.model, thinking, given) | dict.fromkeys(lacking, "")
    left_out = {
        name: f"{endpoint.name} does not take {name}{refused[name]}; leaving it out."
        for name in given
        if name in refused
    }
    values = {name: value for name, value in given.items() if name not in refused}
    return Sampling(values, values.pop("extra_body", {}), left_out)


def patched(body: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `patch` into a copy of `body`, table by table. A null takes a field away."""
    merged = dict(body)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            old = merged.get(key)
            merged[key] = patched(old if isinstance(old, dict) else {}, value)
        else:
            merged[key] = value
    return merged


def _refused(model: str, thinking: str | None, given: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings that this model is known to refuse, each with its condition, if any."""
    if version := claude_version(model):
        if version >= (4, 7):
            return dict.fromkeys(_SAMPLERS, "")
        refused = {}
        if thinking not in (None, "off"):
            if given.get("temperature", 1) != 1:
                refused["temperature"] = " while it thinks"
            if given.get("top_p", 1) < 0.95:
                refused["top_p"] = " below 0.95 while it thinks"
        if not refused and version >= (4, 5) and "temperature" in given:
            refused["top_p"] = " together with temperature"
        return refused
    efforts = openai_efforts(model)
    if not efforts or "gpt-oss" in model:
        return {}
    if "none" not in efforts:
        return dict.fromkeys(_SAMPLERS, "")
    is_off = thinking == "off" if thinking else re.search(r"gpt-5\.[1-4](?!\d)", model)
    return {} if is_off else dict.fromkeys(_SAMPLERS, " unless thinking is off")
