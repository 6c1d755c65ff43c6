"""Choosing a provider, a model and its effort. Nothing here contacts a server."""

import asyncio
import re
import tomllib
from typing import Any, get_args

import msgspec

from hames.config import (
    Home,
    Thinking,
    UsageError,
    read_small,
    save_key,
    saved_keys,
    write_whole,
)
from hames.config.credentials import pasted_key
from hames.models import GENERIC, Preset, check_key, find_key, known_models, providers
from hames.ui.terminal import count
from hames.ui.tui.chat import Chat
from hames.ui.tui.ink import DIM, GOOD, column, ink
from hames.ui.tui.link import Link
from hames.ui.tui.picker import Picker, Row
from hames.ui.tui.sheets import Question
from hames.wire.text import decode, did_you_mean

_KEYLESS = {
    "local": "download a model and run it on this machine",
    "ollama": "a model that your Ollama serves",
    "openai-chat": "any server with this protocol: vLLM, llama.cpp, …",
    "openai-responses": "any server with this protocol",
    "anthropic-messages": "any server with this protocol",
}


async def model(chat: Chat, name: str) -> None:
    link, keep = chat.link, False
    if not name:
        rows = await asyncio.to_thread(_models, link)
        keys = {"enter": "use", "ctrl+s": "use, and make it the default"}
        if not (picked := await chat.ask(Picker("Model", rows, keys, free=True))):
            return
        keep, name = picked[0] == "ctrl+s", picked[1]
    await _use(chat, {"model": name}, keep=keep)


async def effort(chat: Chat, level: str) -> None:
    link, levels = chat.link, get_args(Thinking)
    if not level:
        now = link.standing.thinking if link.standing else link.settings.thinking
        rows = [Row(each, [ink(each)], [ink("now", DIM)] * (each == now)) for each in levels]
        cursor = levels.index(now or "medium")
        if not (picked := await chat.ask(Picker("Reasoning effort", rows, cursor=cursor))):
            return
        level = picked[1]
    await link.configure(thinking=level.lower())
    chat.note(f"The reasoning effort is now {level.lower()}.")


async def login(chat: Chat, name: str, *, first: bool = False) -> None:
    link, name = chat.link, name.lower()
    known, saved = providers(link.settings), saved_keys(link.home)
    if name and name not in known:  # not echoed: it may be a key
        hint = did_you_mean(name, list(known))
        raise UsageError(f"That is not a provider.{hint} /login alone lists them.")
    rows = []
    for each in sorted(known, key=lambda each: each not in (*list(known)[:3], *list(_KEYLESS)[:3])):
        about = _KEYLESS.get(each) or known[each].default_model
        has_key = [ink("✓ has a key", GOOD)] * bool(find_key(each, known[each], link.env, saved)[0])
        rows.append(Row(each, [column(each, 20), ink(about, DIM)], has_key))
    heading = "Welcome. Where does your model run?" if first else "Provider"
    while True:
        if not (picked := ("", name) if name else await chat.ask(Picker(heading, rows))):
            return
        if await _set_up(chat, picked[1], known[picked[1]]) or name:
            return


async def _set_up(chat: Chat, provider: str, preset: Preset) -> bool:
    """False if the user backs out. A refused answer is asked for again, with the reason."""
    link, problem, changes = chat.link, "", dict[str, Any]()
    name = preset.default_model
    while True:
        try:
            if provider in GENERIC:
                about = f"{problem}Such as http://127.0.0.1:8080/v1"
                url = await chat.ask(
                    Question("The server's address", about, changes.get("base_url", ""))
                )
                if url is None:
                    return False
                changes["base_url"], problem = url, ""
            if not (preset.key_variable and preset.default_model):
                about = problem + _model_hint(provider, preset)
                if (answer := await chat.ask(Question("The model's name", about, name))) is None:
                    return False
                name, problem = answer, ""
            changes["model"] = f"{provider}/{name.removeprefix(f'{provider}/')}"
            if provider in GENERIC or preset.key_variable:
                if provider in GENERIC:
                    link.check_model(changes)
                if not await _ask_key(chat, provider, preset, problem):
                    return False
            await _use(chat, changes, keep=not link.model)
            return True
        except UsageError as error:
            problem = f"{error}\n"


def _model_hint(provider: str, preset: Preset) -> str:
    if provider == "local":
        return (
            "A .gguf file, or OWNER/REPOSITORY[:QUANT] on huggingface.co, which is downloaded "
            "with your first message. This one takes about 6 GB."
        )
    return "As `ollama list` shows it." if provider == "ollama" else "As the server knows it."


async def _ask_key(chat: Chat, provider: str, preset: Preset, problem: str) -> bool:
    link, variable = chat.link, preset.key_variable or "HAMES_API_KEY"
    source = find_key(provider, preset, link.env, saved_keys(link.home))[1]
    about = f"{problem}Paste it. It is kept in a file that only you can read, and no cell sees it."
    if source == variable:
        about += f" While {variable} is set, that key is used instead."
    if source or not preset.key_variable:
        about += f" Leave it empty {'to keep the present one' if source else 'if there is none'}."
    if (text := await chat.ask(Question(f"API key for {provider}", about, secret=True))) is None:
        return False
    if key := pasted_key(text, variable):
        check_key(key, "The key")
        save_key(link.home, provider, key)
    return True


async def _use(chat: Chat, changes: dict[str, Any], *, keep: bool) -> None:
    link = chat.link
    if not link.client:  # otherwise its host does this
        link.check_model(changes)
    await link.configure(**changes)
    if keep:
        flags = await link.flags()
        _make_default(link.home, {key: flags.get(key) for key in ("model", "base_url")})
    chat.note(f"The model is now {changes['model']}{', and is your default' * keep}.", "good")


def _make_default(home: Home, values: dict[str, str | None]) -> None:
    """Change two lines of the user's file. Its comments and all else stay as they are."""
    old = decode(read_small(home.settings))
    top, *tables = re.split(r"(?m)^(?=[ \t]*\[)", old, maxsplit=1)
    top = re.sub(rf"(?mi)^[ \t]*({'|'.join(values)})[ \t]*=.*\n?", "", top)
    given = {key: value for key, value in values.items() if value}
    lines = [f"{key} = {msgspec.json.encode(value).decode()}\n" for key, value in given.items()]
    new = "".join([*lines, top, *tables])
    wanted = {key: value for key, value in tomllib.loads(old).items() if key.lower() not in values}
    try:
        sound = tomllib.loads(new) == wanted | given
    except tomllib.TOMLDecodeError:
        sound = False
    if not sound:
        raise UsageError(f"Cannot edit {home.settings} safely. Set `model` there yourself.")
    write_whole(home.settings.resolve(), new.encode())


def _models(link: Link) -> list[Row]:
    """Those of the providers that have a key, each provider's default first."""
    saved, now = saved_keys(link.home), link.standing.model if link.standing else link.model
    rows = {now: Row(now, [ink(now)], [ink("now", DIM)])} if now else {}
    for provider, preset in providers(link.settings).items():
        if preset.key_variable and find_key(provider, preset, link.env, saved)[0]:
            entries = known_models(provider, preset)
            for name in sorted(entries, key=lambda n: (n == preset.default_model, n), reverse=True):
                window, price = entries[name].window, entries[name].price()
                rates = f"${price.input:g} / ${price.output:g}" if price else ""
                right = [ink(f"{count(window) if window else '':>5} {rates:>15}", DIM)]
                rows.setdefault(full := f"{provider}/{name}", Row(full, [ink(full)], right))
    return list(rows.values())
