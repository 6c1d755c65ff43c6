"""Resolve a model's name to an endpoint, using the settings and the available keys."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from urllib.parse import urlsplit, urlunsplit

from msgspec import Struct

from hames.config import Settings, UsageError
from hames.config.credentials import SIGNED_IN
from hames.models.presets import (
    BRIDGE,
    GENERIC,
    PRESETS,
    AnyProtocol,
    Preset,
    ProviderFunction,
    providers,
)
from hames.models.variables import find_address, find_headers, key_variables, shown_address
from hames.wire.text import did_you_mean

NO_MODEL = """No model is set and no API key was found. Any one of these gets you going:
  hames login                 save a provider's key
  hames login chatgpt         use your ChatGPT plan
  export ANTHROPIC_API_KEY=…  or OPENAI_API_KEY, OPENROUTER_API_KEY, … (`hames models` lists them)
  hames -m ollama/NAME        a model that Ollama serves
  hames -m local              download a model and run it here (needs the `local` extra)
  hames -m openai-chat/NAME --base-url http://HOST:PORT/v1   any compatible server
  hames demo                  watch a recorded task; needs no model"""

_SIGNED = ("bedrock", "vertex")  # they also take their cloud's own credentials
_SDKS = {"google": "google.genai", "vertex": "google.genai", "bedrock": "boto3", "azure": "openai"}
_OURS = {"google": "google", "google-cloud": "vertex", "azure": "azure", "bedrock": "bedrock"}
_OURS |= {"bedrock-mantle": "bedrock"}
_FAMILIES = {
    "claude": "anthropic",
    "gpt-": "openai",
    "o3": "openai",
    "o4": "openai",
    "deepseek": "deepseek",
    "gemini": "gemini",
    "grok": "xai",
    "kimi": "moonshotai",
    "glm": "zai",
}


class UnknownProvider(UsageError):
    """No preset, setting or extension that was loaded has this name."""


class MissingKey(UsageError):
    """No model can be used until the user gives a key."""


class Endpoint(Struct, frozen=True):
    provider: str
    model: str
    protocol: AnyProtocol
    base_url: str
    key: str = ""
    key_source: str = ""  # where the key came from, or could come from
    headers: tuple[tuple[str, str], ...] = ()  # with lower-case names
    context_window: int | None = None  # as the user stated it
    catalog: str = ""  # the provider's name in the price catalog
    # The preset's own server, whose extras are safe to use. Any other gets plain requests.
    official: bool = False
    provided: ProviderFunction | None = None  # it answers, in place of a server
    address_variable: str = ""  # the variable that gave `base_url`, if one did
    signs_in: bool = False  # each call fetches a ChatGPT token, and `key` is empty

    @property
    def takes_tools(self) -> bool:
        return not self.provided or self.provided.takes_tools

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    def url(self, path: str) -> str:
        base, question, query = self.base_url.partition("?")
        return f"{base}{path}{question}{query}"

    def __repr__(self) -> str:
        return f"<Endpoint {self.name} at {self.base_url}>"  # never the key


@cache
def maker(model: str) -> str | None:
    """Guess from a model's name the preset of the company that makes it."""
    name = model.rpartition("/")[2].lower()
    return next((preset for start, preset in _FAMILIES.items() if name.startswith(start)), None)


def find_key(
    name: str, preset: Preset, env: Mapping[str, str], saved: Mapping[str, str]
) -> tuple[str, str]:
    """Return a provider's key and its source, or two empty strings."""
    if preset.signs_in:
        return (saved[SIGNED_IN], f"`hames login {name}`") if SIGNED_IN in saved else ("", "")
    for variable in key_variables(name, preset) or (["HAMES_API_KEY"] if name in GENERIC else []):
        if key := env.get(variable, "").strip():
            return key, variable
    return (saved[name], f"`hames login {name}`") if saved.get(name) else ("", "")


def default_model(
    settings: Settings, env: Mapping[str, str], saved: Mapping[str, str]
) -> str | None:
    """Return the model in the settings, or else the default of the first provider with a key."""
    if settings.model:
        return settings.model
    for name, preset in providers(settings).items():
        # A cloud's key serves other products too, so it never chooses the model.
        if (
            preset.protocol != BRIDGE
            and preset.default_model
            and find_key(name, preset, env, saved)[0]
        ):
            return f"{name}/{preset.default_model}"
    return None


def resolve(
    settings: Settings,
    name: str | None,
    env: Mapping[str, str],
    saved: Mapping[str, str],
    functions: Mapping[str, ProviderFunction] = {},
) -> Endpoint:
    main = default_model(settings, env, saved) or ""
    if not (name or settings.model) and settings.base_url:
        raise UsageError(
            "base_url is set but no model is. Add --model openai-chat/NAME "
            "(or openai-responses/NAME, anthropic-messages/NAME), by the server's protocol."
        )
    if not (name or main):
        raise MissingKey(NO_MODEL)
    known = dict.fromkeys(functions, Preset()) | providers(settings)
    provider, model = _split(name or main, known)
    if provider not in known:
        raise UnknownProvider(_unknown_provider(name or main, provider, known, settings))
    preset = known[provider]
    if not model:
        raise UsageError(f"{provider} has no default model. Write {provider}/NAME.")
    is_main = (provider, model) == _split(main, known)
    window = (settings.context_window if is_main else None) or preset.context_window
    if (provided := functions.get(provider)) or provider == "local":
        return Endpoint(
            provider, model, preset.protocol, "", context_window=window, provided=provided
        )

    shares = provider in GENERIC or provider == _split(main, known)[0]
    chosen_url = settings.base_url if shares else None
    url, variable = (chosen_url, "") if chosen_url else find_address(provider, preset, env)
    if preset.protocol == BRIDGE:  # each SDK knows its address, and adds its own path to ours
        _check_cloud(provider, model)
    if url or preset.protocol != BRIDGE:
        url = _checked_url(url, provider, preset.protocol, variable)
    stock = PRESETS.get(provider, Preset())
    official = bool(stock.key_variable) and url == stock.base_url
    key, source = find_key(provider, preset, env, saved)
    if preset.signs_in:
        if not key:
            raise MissingKey(f"{provider}/{model} needs a sign-in. Run `hames login {provider}`.")
        return Endpoint(
            provider,
            model,
            stock.protocol,
            url,
            key_source=source,
            headers=tuple(find_headers(provider, preset, env).items()),
            context_window=window,
            catalog=stock.catalog,
            official=url == stock.base_url,
            signs_in=True,
        )
    if shares and (chosen_url or not key) and (given := env.get("HAMES_API_KEY", "").strip()):
        key = given
        source = "HAMES_API_KEY"
    may_be_open = chosen_url or (variable and not official) or provider in _SIGNED
    if not key and preset.key_variable and not may_be_open:
        raise MissingKey(
            f"{provider}/{model} needs a key. Set {preset.key_variable}, "
            f"or run `hames login {provider}`."
        )
    if key:
        check_key(key, f"The key from {source}")
    return Endpoint(
        provider,
        model,
        preset.protocol,
        url,
        key,
        source or preset.key_variable or "HAMES_API_KEY",
        tuple(find_headers(provider, preset, env).items()),
        window,
        (stock.catalog or provider) if stock.key_variable else "",
        official=official,
        address_variable=variable,
    )


def check_key(key: str, what: str) -> None:
    if not re.fullmatch(r"[!-~]{1,8192}", key):
        raise UsageError(
            f"{what} holds a space, a line break or a character outside ASCII, "
            "or is over 8,192 characters. Copy it again."
        )


def _check_cloud(provider: str, model: str) -> None:
    """Raise the configuration errors that can be found without the slow imports."""
    if not all(map(_installed, ("pydantic_ai", _SDKS.get(provider, "pydantic_ai")))):
        raise UsageError(
            f"{provider}/{model} needs the `providers` extra. In hames's checkout, run "
            'pip install ".[providers]"; or install, beside hames, the package '
            '"pydantic-ai-slim[anthropic,bedrock,google,openai]".'
        )
    if provider == "pydantic-ai":
        inner, colon, name = model.partition(":")
        if not (inner and colon and name):
            raise UsageError(
                "Write pydantic-ai/PROVIDER:NAME, as in pydantic-ai/mistral:codestral."
            )
        if inner in _OURS:
            raise UsageError(f"hames supports {inner} directly. Write {_OURS[inner]}/{name}.")


def _installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False


def _split(name: str, known: Mapping[str, Preset]) -> tuple[str, str]:
    provider, _, model = name.strip().partition("/")
    provider = provider.lower()
    return provider, model or known.get(provider, Preset()).default_model


def _unknown_provider(
    name: str, provider: str, known: Mapping[str, Preset], settings: Settings
) -> str:
    if name.lower().endswith(".gguf"):
        hint = f" Did you mean 'local/{name}'?"
    elif "/" not in name and (owner := maker(name)) and not settings.base_url:
        hint = f" Did you mean '{owner}/{name}'?"
    else:
        hint = did_you_mean(provider, list(known))
    if not hint and settings.base_url:
        hint = f" Did you mean 'openai-chat/{name}'?"
    return (
        f"Unknown provider {provider!r}: a model is written PROVIDER/NAME.{hint} "
        "`hames models` lists the providers."
    )


def _checked_url(url: str, provider: str, protocol: AnyProtocol, variable: str) -> str:
    what = variable or "The base URL"
    example = "such as http://127.0.0.1:8080/v1"
    if not url:
        where = "--base-url" if provider in GENERIC else f"providers.{provider}.base_url"
        raise UsageError(f"{provider} needs a server. Set {where} to its address, {example}.")
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s\x00-\x1f]", url.strip()):
        shown = shown_address(url)
        raise UsageError(f"{what} {shown!r} is not an http or https address, {example}.")
    if parts.username is not None:
        raise UsageError(
            f"{what} holds a password, which would be written to journals. "
            "Use HAMES_API_KEY, or an Authorization header in providers.NAME.headers."
        )
    path = parts.path.rstrip("/")
    if call := re.search(r"/(chat/completions|responses|messages)$", path):
        path = path[: call.start()]  # the whole address of the call, which is taken as it is
    elif protocol == "anthropic-messages" and not re.search(r"/v\d\w*$", path):
        path += "/v1"  # as Anthropic's SDK does
    if not (path or variable or protocol == BRIDGE):  # an SDK adds nothing to its variable
        path = "/v1"
    return urlunsplit((parts.scheme, parts.netloc, path, parts.query, ""))
