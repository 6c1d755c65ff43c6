"""`hames login`, `hames logout` and `hames models`. Only a ChatGPT sign-in uses the network."""

import getpass
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from hames.config import HamesError, Home, Settings, UsageError, load_settings, save_key, saved_keys
from hames.config.credentials import SIGNED_IN, pasted_key
from hames.host.extensions import try_extensions
from hames.models import (
    GENERIC,
    NO_MODEL,
    Preset,
    check_key,
    default_model,
    find_key,
    known_models,
    providers,
)
from hames.models.variables import find_address, shown_address
from hames.ui.terminal import Parser, print_json, print_table, print_text, read_line, warn
from hames.wire.encodings import decode
from hames.wire.text import did_you_mean

_INPUT_LIMIT = 65_536
_FIGURES = ("WINDOW", "$/M IN", "$/M OUT")


def login(argv: list[str]) -> int:
    parser = Parser(
        prog="hames login",
        description="Save a provider's API key in a file that only you can read. "
        "The key is asked for on a terminal, and otherwise read from stdin. "
        "`hames login chatgpt` signs in with a browser instead, to use your ChatGPT plan.",
    )
    parser.add_argument("provider", nargs="?", metavar="PROVIDER")
    parser.add_argument(
        "--no-browser", action="store_true", help="chatgpt: use a browser on another device"
    )
    parser.add_argument("--account", metavar="LABEL", help="chatgpt: your name for an account")
    given, extra = parser.parse_known_args(argv)
    if extra:  # not echoed: it may be the key
        raise UsageError("hames login takes only a provider. Type or pipe the key in.")
    home, settings = _load()
    known = {name: preset for name, preset in providers(settings).items() if name != "local"}
    name = given.provider
    if name is None and sys.stdin.isatty():
        print(f"Providers: {', '.join(known)}")
        name = read_line("Provider: ")
    if not (name := (name or "").strip().lower()):
        raise UsageError(f"Name a provider, as in `hames login openai`: {', '.join(known)}.")
    if name not in known:
        raise UsageError(
            f"That is not a provider with a key.{did_you_mean(name, list(known))} "
            f"Choose from {', '.join(known)}."
        )
    if known[name].signs_in:
        from hames.ui.commands import chatgpt_login

        chatgpt_login.login(home, given.account, given.no_browser)
    elif given.account or given.no_browser:
        raise UsageError("--account and --no-browser are only for `hames login chatgpt`.")
    else:
        _log_in_with_key(home, name, known[name])
    if default := default_model(settings, os.environ, saved_keys(home)):
        print(f"The default model is {default}.")
    return 0


def _log_in_with_key(home: Home, name: str, preset: Preset) -> None:
    variable = preset.key_variable or ("HAMES_API_KEY" if name in GENERIC else "")
    key = _read_key(name, variable)
    _save(home, name, key)
    print(f"Saved the key for {name}.")
    other, source = find_key(name, preset, os.environ, {})
    if other not in ("", key):
        print(f"{source} is set to another key, which is used while it is set.")
    url, source = find_address(name, preset, os.environ)
    if source:
        print(f"While {source} is set, the key goes to {shown_address(url)}.")


def logout(argv: list[str]) -> int:
    parser = Parser(
        prog="hames logout", description="Forget a saved API key, or sign out of ChatGPT."
    )
    parser.add_argument("provider", nargs="?", metavar="PROVIDER", help="if several are saved")
    parser.add_argument("--all", action="store_true", help="forget every saved key")
    given = parser.parse_args(argv)
    home, settings = _load()
    keys = saved_keys(home)
    saved = list(dict.fromkeys("chatgpt" if name == SIGNED_IN else name for name in keys))
    names = [given.provider.strip().lower()] if given.provider else saved
    if len(names) > 1 and not given.all:
        raise UsageError(f"Keys are saved for {', '.join(saved)}. Name one, or pass --all.")
    if given.provider and names[0] not in saved:
        others = f"There are keys for {', '.join(saved)}." if saved else "There are none at all."
        raise UsageError(f"No key is saved for {names[0]!r}. {others}")
    if SIGNED_IN in keys and "chatgpt" in names:
        from hames.ui.commands import chatgpt_login

        chatgpt_login.logout(home)
    for name in names:
        if name not in keys:
            continue
        _save(home, name, None)
        print(f"Forgot the key for {name}.")
        preset = providers(settings).get(name)
        if preset and (variable := find_key(name, preset, os.environ, {})[1]):
            print(f"{variable} is still set.")
    if not names:
        print("No key is saved.")
    return 0


def models(argv: list[str]) -> int:
    parser = Parser(
        prog="hames models",
        description="List providers and models, with context windows and prices.",
    )
    parser.add_argument("search", nargs="*", metavar="SEARCH", help="words of a model's name")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    given = parser.parse_args(argv)
    listing = _listing(*_load(), " ".join(given.search).lower().split())
    if given.json:
        print_json(listing)
    elif given.search and not listing["models"]:
        print("No known model matches. Any name that a provider serves works anyway.")
    elif given.search:
        print_table(("MODEL", *_FIGURES), [_row(m) for m in listing["models"]], numbers=3)
    else:
        _overview(listing)
    return 0


def _load() -> tuple[Home, Settings]:
    home = Home.find(os.environ)
    settings, warnings = load_settings(home, Path.cwd(), {})
    for warning in warnings:
        warn(warning)
    return home, settings


def _read_key(provider: str, variable: str) -> str:
    if sys.stdin.isatty():
        try:
            text = getpass.getpass(f"API key for {provider} (hidden): ")
        except EOFError:
            text = ""
    else:
        text = decode(sys.stdin.buffer.read(_INPUT_LIMIT))
    if not (text := pasted_key(text, variable)):
        raise UsageError(f"No key was given. Type it, or run `hames login {provider} < FILE`.")
    check_key(text, "The key")
    return text


def _save(home: Home, provider: str, key: str | None) -> None:
    try:
        save_key(home, provider, key)
    except OSError as error:
        problem = f"Cannot write to {home.config}: {error.strerror}."
        raise HamesError(f"{problem} Make it writable, or set HAMES_HOME.") from None


def _listing(home: Home, settings: Settings, words: list[str]) -> dict[str, Any]:
    saved = saved_keys(home)
    rows = []
    found = {}
    added, problems = try_extensions(home, settings)
    for problem in problems:
        warn(problem)
    for name, preset in (providers(settings) | dict.fromkeys(added, Preset())).items():
        source = find_key(name, preset, os.environ, saved)[1]
        url, variable = find_address(name, preset, os.environ)
        rows.append(
            {
                "name": name,
                "protocol": None if name in added else preset.protocol,
                "extension": added.get(name),
                "base_url": (shown_address(url) if variable else url) or None,
                "base_url_variable": variable or None,
                "key_variable": preset.key_variable or None,
                "signs_in": preset.signs_in,
                "has_key": bool(source),
                "key_source": "login" if source.startswith("`") else source or None,
                "default_model": preset.default_model or None,
            }
        )
        listed = {} if name in added else known_models(name, preset)
        for model, entry in listed.items():
            found[f"{name}/{model}"] = preset.context_window or entry.window, entry.price()
    for name, price in settings.prices.items():
        found[name] = found.get(name, (None, None))[0], price
    return {
        "default": default_model(settings, os.environ, saved),
        "providers": rows,
        "models": [
            {"name": name, "context_window": window, "price": msgspec.to_builtins(price)}
            for name, (window, price) in found.items()
            if all(word in name.lower() for word in words)
        ],
    }


def _overview(listing: dict[str, Any]) -> None:
    by_name = {model["name"]: model for model in listing["models"]}
    rows = []
    for provider in listing["providers"]:
        name, variable = provider["name"], provider["key_variable"]
        key = f"no ({variable})" if variable else "not needed"
        if provider["signs_in"]:
            key = f"no (hames login {name})"
        model = by_name.get(f"{name}/{provider['default_model']}")
        rows.append(
            [
                name,
                f"yes ({provider['key_source']})" if provider["has_key"] else key,
                provider["default_model"] or "-",
                *(_row(model)[1:] if model else "---"),
            ]
        )
    print_table(("PROVIDER", "KEY", "DEFAULT MODEL", *_FIGURES), rows, numbers=3)
    for provider in listing["providers"]:
        if variable := provider["base_url_variable"]:
            print(f"{variable} sends {provider['name']}'s requests to {provider['base_url']}.")
        if extension := provider["extension"]:
            print_text(f"The extension {extension} adds {provider['name']}.")
    print(f"\n`hames models SEARCH` searches {len(by_name):,} known models.")
    print(f"The default model is {listing['default']}." if listing["default"] else f"\n{NO_MODEL}")


def _row(model: dict[str, Any]) -> list[str]:
    window, price = model["context_window"], model["price"]
    rates = [f"{price[rate]:g}" if price else "?" for rate in ("input", "output")]
    return [model["name"], f"{window:,}" if window else "?", *rates]
