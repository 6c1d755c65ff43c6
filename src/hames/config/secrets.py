"""Decide which environment variables hold secrets, from both their names and their values."""

import os
import re
from collections.abc import Mapping
from functools import cache
from urllib.parse import unquote

from hames.base.parsing import regex
from hames.config.settings import Settings

HOW_TO_PASS = "--set pass_env=NAME"

_SECRET_NAME = regex(
    r"(^|_)(API_?KEY|ACCESS_KEY|SECRET|TOKEN|PASSWORD|PASSWD|CREDENTIALS?|PRIVATE_KEY)(_|$)", re.I
)
_PASSWORD_NAME = regex(r"(^|_)(PASSWORD|PASSWD)$", re.I)
# AWS_SECRET_NAME and TOKEN_URL say where a secret is, or what kind it is.
_DESCRIBING_NAME = regex(
    r"_(NAME|ARN|REGION|FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|PORT|TYPE|BACKEND|PROVIDER|PREFIX"
    r"|ISSUER|AUDIENCE|SCOPE|ALGORITHM|VERSION|LENGTH|LIMIT|TTL|EXPIRY|EXPIRATION)S?$",
    re.I,
)
_SECRET_HEADER = regex(r"authorization|key|token|secret|password|cookie", re.I)

_WORD = regex(r"(?=.*[aeiouy])(?!.*[^aeiouy\d]{5})[a-z]{1,14}\d{0,2}|[a-z]{1,3}\d{0,2}")
_REGION = regex(r"[a-z]{2}(-gov)?-[a-z]{4,9}-\d[a-z]?|[a-z]{2,12}-[a-z]{4,9}\d\d?(-[a-z])?")
_NUMBER = regex(r"\d{1,7}(\.\d+)?[a-z]{0,2}")
_URL = regex(r"[a-z][a-z0-9+.:-]*://\S+", re.I)
_URL_LOGIN = regex(r"://([^\s/:@]*)(?::([^\s/]+))?@")
_URL_PARAMETER = regex(r"[?&;]\w*(?:key|token|secret|password|sig|signature)=([^&;#]+)", re.I)
_RANDOM = regex(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20,}", re.I)
_SHORTEST = 8  # a shorter value could appear in other text by chance


def split_environment(
    env: Mapping[str, str], settings: Settings
) -> tuple[dict[str, str], list[str]]:
    """Return the variables that cells and gates may see, and the secrets to redact."""
    withheld = withheld_variables(env, settings)
    visible = {name: value for name, value in env.items() if name not in withheld}
    return visible, [*named_secrets(env, settings).values(), *_header_keys(settings)]


def withheld_variables(env: Mapping[str, str], settings: Settings) -> list[str]:
    """List the variables that cells do not get.

    URLs such as DATABASE_URL stay, even with a password, because tests and tools need them.
    """
    credentials = _credentials(env, settings)
    keys = [*filter(is_distinctive, credentials.values()), *_header_keys(settings)]
    return sorted(
        name
        for name in env.keys() - set(settings.pass_env)
        if name in credentials
        or any(key in env[name] for key in keys)  # a key also hides under innocent names
        or (_SECRET_NAME.search(name) and _url_secrets(name, env[name]))
    )


def named_secrets(env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Return the values to redact, keyed by the variable's NAME, or NAME.1 for a part of a URL."""
    found = {k: v for k, v in _credentials(env, settings).items() if is_distinctive(v)}
    for name in env.keys() - set(settings.pass_env):
        parts = _url_secrets(name, env[name])
        found |= {f"{name}.{number}": part for number, part in enumerate(parts, 1)}
    return dict(sorted(found.items()))


def is_distinctive(secret: str) -> bool:
    """Whether a secret is unusual enough to redact without damaging ordinary text."""
    if secret.startswith(":") and secret.endswith("@"):  # a URL's password, in its place
        return True
    return len(secret) >= _SHORTEST and not _is_ordinary(secret)


def _credentials(env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    keys = {provider.key_variable for provider in settings.providers.values()}
    keys |= {"ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"}  # a gateway's key goes there
    return {
        name: value.strip()
        for name, value in env.items()
        if name not in settings.pass_env and (name in keys or _is_credential(name, value.strip()))
    }


def _header_keys(settings: Settings) -> list[str]:
    keys = (
        value.strip().split(" ", 1)[-1]  # without its "Bearer"
        for provider in settings.providers.values()
        for name, value in provider.headers.items()
        if _SECRET_HEADER.search(name)
    )
    return list(filter(is_distinctive, keys))


def _is_credential(name: str, value: str) -> bool:
    if not (value and _names_a_secret(name)):
        return False
    return bool(_PASSWORD_NAME.search(name)) or not _is_ordinary(value)


@cache
def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _DESCRIBING_NAME.search(name)


def _is_ordinary(value: str) -> bool:
    """Whether a value is a word or two, a number, a region, a path or a URL.

    Three words may be a passphrase.
    """
    if _REGION.fullmatch(value) or _NUMBER.fullmatch(value) or _URL.fullmatch(value):
        return True
    words = re.split(r"[-_ ./]+", value.lstrip("~./"))
    if all(map(_is_word, words)) and (len(words) <= 2 or "/" in value):
        return True
    if value.startswith(("/", "./", "../", "~/")):  # a key in base64 may start with a slash too
        return not re.fullmatch(r"[A-Za-z\d+/=]{32,}", value) or os.path.exists(value)
    return False


def _is_word(text: str) -> bool:
    one_case = text.islower() or text.isupper() or text.istitle()
    return one_case and bool(_WORD.fullmatch(text.lower()))


def _url_secrets(name: str, value: str) -> list[str]:
    """Find the credentials in a variable's URLs. Under a secret's name, any random part counts."""
    found = []
    for url in _URL.findall(value) if "://" in value else ():
        user, password = login.groups("") if (login := _URL_LOGIN.search(url)) else ("", "")
        others = [unquote(password), *_RANDOM.findall(url if _SECRET_NAME.search(name) else user)]
        if password and password != user:  # postgres:postgres is a default, not a secret
            found.append(password if is_distinctive(password) else f":{password}@")
        found += filter(is_distinctive, [*others, *_URL_PARAMETER.findall(url)])
    return list(dict.fromkeys(found))
