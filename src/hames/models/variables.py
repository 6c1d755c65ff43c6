"""The environment variables that each provider's own SDK reads, besides its usual key.

Someone who set up a gateway for an SDK expects the key beside it to go to that gateway.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hames.config import UsageError
from hames.models.presets import PRESETS, Preset

BEARER_TOKEN = "ANTHROPIC_AUTH_TOKEN"


class _Variables(NamedTuple):
    addresses: tuple[str, ...] = ()  # the first that is set counts
    path: str = ""  # what the SDK adds to the address
    keys: tuple[str, ...] = ()
    header_lines: str = ""  # holds one `Name: value` a line
    headers: tuple[tuple[str, str], ...] = ()  # a variable, and the header that it fills


_SDKS = {
    "anthropic": _Variables(
        ("ANTHROPIC_BASE_URL",), "/v1", (BEARER_TOKEN,), "ANTHROPIC_CUSTOM_HEADERS"
    ),
    "openai": _Variables(
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        header_lines="OPENAI_CUSTOM_HEADERS",
        headers=(("OPENAI_ORG_ID", "OpenAI-Organization"), ("OPENAI_PROJECT_ID", "OpenAI-Project")),
    ),
    "openrouter": _Variables(("OPENROUTER_BASE_URL",)),
    "deepseek": _Variables(("DEEPSEEK_BASE_URL",)),
    "gemini": _Variables(("GOOGLE_GEMINI_BASE_URL",), "/v1beta/openai"),
    "xai": _Variables(("XAI_BASE_URL",)),
    "moonshotai": _Variables(
        ("MOONSHOTAI_BASE_URL", "MOONSHOT_BASE_URL"), keys=("MOONSHOT_API_KEY",)
    ),
    "zai": _Variables(("ZAI_BASE_URL",)),
    "together": _Variables(("TOGETHER_BASE_URL",)),
    "groq": _Variables(("GROQ_BASE_URL",), "/openai/v1"),
    "cerebras": _Variables(("CEREBRAS_BASE_URL",), "/v1"),
    "google": _Variables(("GOOGLE_GEMINI_BASE_URL",)),
    "vertex": _Variables(("GOOGLE_VERTEX_BASE_URL",)),
    "ollama": _Variables(("OLLAMA_HOST",)),
}
_NONE = _Variables()


def key_variables(provider: str, preset: Preset) -> list[str]:
    """List the variables that may hold a provider's key, in order of precedence."""
    is_stock = preset.key_variable == PRESETS.get(provider, Preset()).key_variable
    others = _SDKS.get(provider, _NONE).keys if is_stock else ()
    return [name for name in (preset.key_variable, *others) if name]


def secret_variables(provider: str, preset: Preset) -> list[str]:
    """List the variables that may hold a secret which hames sends to this provider."""
    lines = _SDKS.get(provider, _NONE).header_lines
    return [*key_variables(provider, preset), *filter(None, [lines])]


def find_address(provider: str, preset: Preset, env: Mapping[str, str]) -> tuple[str, str]:
    """Return a provider's address, and the variable that gave it, if one did.

    An address in the settings wins over a variable.
    """
    sdk = _SDKS.get(provider, _NONE)
    variable = next((name for name in sdk.addresses if env.get(name, "").strip()), "")
    if not variable or preset.own_address:
        return preset.base_url, ""
    url = env[variable].strip().rstrip("/")
    if provider == "ollama":
        return _ollama_address(url), variable
    base, question, query = url.partition("?")
    base = base.rstrip("/")
    # Some clients want the path in the variable, so people often put it there.
    path = "" if base.endswith((sdk.path, "/v1")) else sdk.path
    return f"{base}{path}{question}{query}", variable


def _ollama_address(host: str) -> str:
    """Follow Ollama's rules: a bare host means port 11434, and it may be a bind address."""
    if "://" not in host:
        address, slash, path = host.partition("/")
        port = "" if re.search(r":\d+$", address) else ":11434"
        host = f"http://{address}{port}{slash}{path}"
    host = re.sub(r"://(0\.0\.0\.0|\[::\])?(?=:\d|/|$)", "://127.0.0.1", host)
    return host.removesuffix("/v1") + "/v1"


def shown_address(url: str) -> str:
    """Return an address without its login and its query, which may hold secrets."""
    return re.sub(r"(?<=//)[^/]*@", "", url.partition("?")[0])


def find_headers(provider: str, preset: Preset, env: Mapping[str, str]) -> dict[str, str]:
    """Return the user's headers: those of the variables, then over them those of the settings."""
    sdk = _SDKS.get(provider, _NONE)
    found = [(name, env[variable], variable) for variable, name in sdk.headers if env.get(variable)]
    for line in env.get(sdk.header_lines, "").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            found.append((name.strip(), value.strip(), sdk.header_lines))
    found += [(*header, f"providers.{provider}.headers") for header in preset.headers.items()]
    headers = {}
    for name, value, source in found:
        if not re.fullmatch(r"[\w-]+", name, re.ASCII):  # not shown: it may be part of a key
            raise UsageError(f"{source}: a header's name may hold only letters, digits, - and _.")
        if re.search(r"[^ -~]", value):
            raise UsageError(f"{source}: {name!r} must be one line of ASCII.")
        headers[name.lower()] = value.strip()
    return headers
