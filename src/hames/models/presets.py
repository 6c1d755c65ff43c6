"""The providers that hames knows by name."""

from collections.abc import Callable
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct

from hames.config import Settings
from hames.config.settings import PROTOCOLS, Protocol

GENERIC = PROTOCOLS  # as providers, for any server that speaks one
OPENAI_API = "https://api.openai.com/v1"
BRIDGE: Final = "pydantic-ai"  # in place of a protocol: the `providers` extra does the talking
AnyProtocol = Protocol | Literal["pydantic-ai"]
# Chosen for a laptop with 16 GB: 5.7 GB on disk, trained for tool calls, Apache 2.0.
DEFAULT_LOCAL = "unsloth/Qwen3.5-9B-GGUF:Q4_K_M"


class Preset(Struct, frozen=True):
    base_url: str = ""
    key_variable: str = ""  # none: the server needs no key
    default_model: str = ""
    protocol: AnyProtocol = "openai-chat"
    catalog: str = ""  # the provider's name in the price catalog, if it differs
    context_window: int | None = None
    headers: dict[str, str] = {}
    own_address: bool = False  # the settings gave `base_url`
    signs_in: bool = False  # it takes a ChatGPT sign-in, and no key


class ProviderFunction(msgspec.Struct, frozen=True, eq=False):
    function: Callable[..., Any]
    takes_tools: bool


# With several keys at hand, the first provider here supplies the default model.
PRESETS: dict[str, Preset] = {
    "anthropic": Preset(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "claude-opus-5-5", "anthropic-messages"
    ),
    "openai": Preset(OPENAI_API, "OPENAI_API_KEY", "gpt-6.2-sol", "openai-responses"),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "anthropic/claude-opus-5.5"
    ),
    "prime": Preset(
        "https://api.pinference.ai/api/v1",
        "PRIME_API_KEY",
        "anthropic/claude-opus-5",
        catalog="openrouter",  # the catalog lacks Prime, which names its models the same way
    ),
    "deepseek": Preset("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "deepseek-v4-pro"),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "gemini-3.8-flash",
        catalog="google",
    ),
    "xai": Preset("https://api.x.ai/v1", "XAI_API_KEY", "grok-4.7", catalog="x-ai"),
    "moonshotai": Preset("https://api.moonshot.ai/v1", "MOONSHOTAI_API_KEY", "kimi-k3.1-pro"),
    "zai": Preset("https://api.z.ai/api/paas/v4", "ZAI_API_KEY", "glm-5.4"),
    "together": Preset("https://api.together.xyz/v1", "TOGETHER_API_KEY", "moonshotai/Kimi-K3"),
    "fireworks": Preset(
        "https://api.fireworks.ai/inference/v1",
        "FIREWORKS_API_KEY",
        "accounts/fireworks/models/kimi-k3",
    ),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b"),
    "cerebras": Preset("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", "gpt-oss-120b"),
    "chatgpt": Preset(OPENAI_API, "", "gpt-6.2-sol", "openai-responses", "openai", signs_in=True),
    "google": Preset("", "GOOGLE_API_KEY", "gemini-3.8-flash", BRIDGE),
    "vertex": Preset("", "GOOGLE_CLOUD_API_KEY", "gemini-3.8-flash", BRIDGE, "google"),
    "bedrock": Preset(
        "", "AWS_BEARER_TOKEN_BEDROCK", "global.anthropic.claude-opus-5-5", BRIDGE, "aws"
    ),
    "azure": Preset("", "AZURE_OPENAI_API_KEY", "gpt-6.2-sol", BRIDGE),
    BRIDGE: Preset(protocol=BRIDGE),
    "ollama": Preset("http://127.0.0.1:11434/v1"),
    "local": Preset(default_model=DEFAULT_LOCAL),
    **{str(protocol): Preset(protocol=protocol) for protocol in GENERIC},
}


def providers(settings: Settings) -> dict[str, Preset]:
    """Return the presets, as the user's settings change and extend them."""
    known = dict(PRESETS)
    for name, own in settings.providers.items():
        preset = known.get(name.lower(), Preset())
        if preset.signs_in and own.base_url:  # the user's own server, which only shares the name
            preset = Preset()
        known[name.lower()] = Preset(
            own.base_url or preset.base_url,
            own.key_variable or preset.key_variable,
            own.default_model or preset.default_model,
            own.protocol or preset.protocol,
            preset.catalog,
            own.context_window,
            own.headers,
            bool(own.base_url),
            preset.signs_in,
        )
    return known
