"""Choosing a provider, a model and its effort. Nothing here contacts a server."""

import asyncio
import errno
import os
import re
import tomllib
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import msgspec

from hames.config import (
    Home,
    Settings,
    Thinking,
    UsageError,
    load_settings,
    read_small,
    save_key,
    saved_keys,
    write_whole,
)
from hames.config.credentials import pasted_key
from hames.host.extensions import offered_models
from hames.models import (
    GENERIC,
    Preset,
    check_key,
    default_model,
    find_key,
    known_models,
    providers,
)
from hames.ui.terminal import count
from hames.ui.tui.chat import Chat
from hames.ui.tui.dialogs import Question
from hames.ui.tui.lines import DIM, GOOD, column, styled
from hames.ui.tui.link import Link
from hames.ui.tui.picker import Picker, Row
from hames.wire.encodings import read
from hames.wire.text import did_you_mean

_ANY_KEY = "HAMES_API_KEY"  # for a server that has no variable of its own
_FIRST = ("anthropic", "openai", "openrouter", "ollama", "local", "openai-chat")
_KEYLESS = {
    "chatgpt": "your ChatGPT plan, after `hames login chatgpt`",
    "local": "download a model and run it on this machine",
    "ollama": "a model that your Ollama serves",
    "openai-chat": "a server of your own: vLLM, llama.cpp, …",
    "openai-responses": "any server with this protocol",
    "anthropic-messages": "any server with this protocol",
    "pydantic-ai": "any other provider that this library knows",
}


async def model(chat: Chat, name: str) -> None:
    """Choose the model. A bare word, as in `/model sonnet`, starts a search."""
    link = chat.link
    settings = await chat.link.settings_now()

    def is_whole(text: str) -> bool:
        return "/" in text or text.lower() in providers(settings)

    def as_typed(text: str) -> str:
        provider = link.model_now.partition("/")[0]
        return text if is_whole(text) or not provider else f"{provider}/{text}"

    key = "enter"
    if not is_whole(name):
        added = await _added_providers(link) if settings.extensions else []
        rows = await asyncio.to_thread(_models, link, settings, added)
        keys = {"enter": "use", "ctrl+s": "use, and make it the default"}
        if not (picked := await chat.ask(Picker("Model", rows, keys, search=name, free=as_typed))):
            return
        key, name = picked
        if name.removesuffix("/") in added:
            about = f"What follows {name}. Its extension is given this name."
            if not (rest := await chat.ask(Question("The model's name", about))):
                return
            name += rest.removeprefix(name)
    await _use(chat, {"model": name}, keep=key == "ctrl+s")


async def _added_providers(link: Link) -> list[str]:
    """Ask the desk, since an extension's code must not run in the UI's process."""
    given = await link.root_opening()
    return await link.desk.get(list[str], "providers", cwd=given.cwd, settings=given.settings)


async def effort(chat: Chat, level: str) -> None:
    link = chat.link
    levels = get_args(Thinking)
    if not level:
        now = link.status_now.thinking if link.status_now else link.settings.thinking
        rows = [
            Row(each, [styled(each)], [styled("now" if each == now else "", DIM)])
            for each in levels
        ]
        cursor = levels.index(now or "medium")
        if not (picked := await chat.ask(Picker("Reasoning effort", rows, cursor=cursor))):
            return
        level = picked[1]
    elif level.lower() not in levels:
        raise UsageError(f"There is no effort {level!r}. Choose from {', '.join(levels)}.")
    await link.configure(thinking=level.lower())
    chat.note(f"The reasoning effort is now {level.lower()}.")


async def login(chat: Chat, name: str, *, first: bool = False) -> None:
    link = chat.link
    name = name.lower()
    known = providers(await link.settings_now())
    saved = saved_keys(link.home)
    if name and name not in known:  # not echoed: it may be a key
        hint = did_you_mean(name, list(known))
        raise UsageError(f"That is not a provider.{hint} /login alone lists them.")
    if name:
        await _set_up(chat, name, known[name])
        return
    rows = []
    for each in sorted(known, key=lambda each: each not in _FIRST):
        about = _KEYLESS.get(each) or known[each].default_model
        key = find_key(each, known[each], link.env, saved)[0]
        has_key = [styled("✓ has a key", GOOD)] if key else []
        rows.append(Row(each, [column(each, 20), styled(about, DIM)], has_key))
    heading = "Welcome. Where does your model run?" if first else "Provider"
    while picked := await chat.ask(Picker(heading, rows)):
        if await _set_up(chat, picked[1], known[picked[1]]):
            return


async def _set_up(chat: Chat, provider: str, preset: Preset) -> bool:
    """Ask for a provider's details, offering the current ones.

    Return False if the user backs out.
    """
    link = chat.link
    changes = dict[str, Any]()
    settings = await link.settings_now()
    default = _default(link)
    in_use = link.model_now.partition("/")[0] == provider
    name = (link.model_now.partition("/")[2] if in_use else "") or preset.default_model
    changes["model"] = f"{provider}/{name}"

    def take_address(url: str) -> None:
        changes["base_url"] = url
        link.check_model(changes | {"model": f"{provider}/any"})

    def take_name(name: str) -> None:
        changes["model"] = f"{provider}/{name.removeprefix(f'{provider}/')}"
        if not preset.key_variable:  # otherwise the key is yet to come
            link.check_model(changes)

    def take_key(text: str) -> None:
        if key := pasted_key(text, preset.key_variable or _ANY_KEY):
            check_key(key, "The key")
            save_key(link.home, provider, key)
        link.check_model(changes)

    steps = []
    if provider in GENERIC:
        url = settings.base_url if in_use else ""
        about = "Such as http://127.0.0.1:8080/v1"
        steps.append(_Step("The server's address", about, take_address, url or ""))
    if not (preset.key_variable and preset.default_model):
        steps.append(_Step("The model's name", _model_hint(provider), take_name, name))
    if provider in GENERIC or preset.key_variable:
        about = _key_hint(link, provider, preset)
        steps.append(_Step(f"API key for {provider}", about, take_key, secret=True))
    corrects_default = in_use and link.model_now == default
    for step in steps:
        if not await step.ask(chat):
            return False
    await _use(chat, changes, keep=corrects_default or not default)
    return True


class _Step(NamedTuple):
    heading: str
    about: str
    take: Callable[[str], None]
    text: str = ""
    secret: bool = False

    async def ask(self, chat: Chat) -> bool:
        """Ask until `take` accepts the answer. Return False if the user backs out."""
        problem = ""
        text = self.text
        while True:
            answer = await chat.ask(Question(self.heading, self.about, text, self.secret, problem))
            if answer is None:
                return False
            try:
                self.take(answer)
                return True
            except UsageError as error:
                problem = str(error)
                text = answer


def _default(link: Link) -> str | None:
    """Return the model that `hames` would start with here, given no flag."""
    settings = load_settings(link.home, link.project, {})[0]
    return default_model(settings, link.env, saved_keys(link.home))


def _model_hint(provider: str) -> str:
    if provider == "local":
        return (
            "A .gguf file, or OWNER/REPOSITORY[:QUANT] on huggingface.co, which is downloaded "
            "with your first message. This one takes about 6 GB."
        )
    if provider == "pydantic-ai":
        return "PROVIDER:NAME, such as mistral:mistral-large-latest."
    return "As `ollama list` shows it." if provider == "ollama" else "As the server knows it."


def _key_hint(link: Link, provider: str, preset: Preset) -> str:
    variable = preset.key_variable or _ANY_KEY
    source = find_key(provider, preset, link.env, saved_keys(link.home))[1]
    about = "Paste it. It is kept in a file that only you can read, and no cell sees it."
    if source == variable:
        about += f" While {variable} is set, that key is used instead."
    if source or not preset.key_variable:
        about += f" Leave it empty {'to keep the present one' if source else 'if there is none'}."
    return about


async def _use(chat: Chat, changes: dict[str, Any], *, keep: bool) -> None:
    link = chat.link
    before = await link.settings_now()
    if before.model and before.base_url:  # which a change of provider drops
        link.servers[before.model.partition("/")[0]] = before.base_url
    provider = changes["model"].partition("/")[0]
    if not before.base_url and provider in link.servers:
        changes = {"base_url": link.servers[provider]} | changes
    if not link.client:  # otherwise its host does this
        link.check_model(changes)
    await link.configure(**changes)
    now = await link.settings_now()
    if keep:
        try:
            _make_default(link.home, {"model": now.model, "base_url": now.base_url})
        except OSError as error:
            raise UsageError(
                f"The model is now {changes['model']}, but it is not your default. Cannot write "
                f"{link.home.settings}: {error.strerror}."
            ) from None
    also = ", and is your default" if keep else ""
    chat.note(f"The model is now {changes['model']}{also}.", "good")
    preset = providers(now).get(provider.lower())
    if preset and before.base_url and not now.base_url and link.env.get("HAMES_API_KEY"):
        key, _ = find_key(provider.lower(), preset, link.env, saved_keys(link.home))
        if preset.key_variable and not key:
            text = f"{provider} has no key, so it will get HAMES_API_KEY, as your server did."
            chat.note(f"{text} To give it its own: /login", "warning")


def _make_default(home: Home, values: dict[str, str | None]) -> None:
    """Save the default model in the user's settings file, leaving all other lines unchanged."""
    reading = read(read_small(home.settings))
    old = reading.with_plain_line_ends
    top, *tables = re.split(r"(?m)^(?=[ \t]*\[)", old, maxsplit=1)
    given = {key: value for key, value in values.items() if value}
    for key, value in reversed(values.items()):
        line = f"{key} = {msgspec.json.encode(value).decode()}"
        if found := re.search(rf"""(?mi)^[ \t]*{key}[ \t]*=[ \t]*(?:".*?"|'.*?')(.*\n?)""", top):
            top = top[: found.start()] + (line + found[1] if value else "") + top[found.end() :]
        elif value:
            top = f"{line}\n{top}"
    new = "".join([top, *tables])
    wanted = {key: value for key, value in tomllib.loads(old).items() if key.lower() not in values}
    try:
        sound = tomllib.loads(new) == wanted | given
    except tomllib.TOMLDecodeError:
        sound = False
    if not sound or reading.is_guess:
        raise UsageError(f"Cannot edit {home.settings} safely. Set `model` there yourself.")
    path = home.settings.resolve()
    mode = path.stat().st_mode if path.exists() else 0o600
    if not mode & 0o200:
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    write_whole(path, new.encode())
    path.chmod(mode)


def _models(link: Link, settings: Settings, added: list[str]) -> list[Row]:
    """List the models of the settings and of extensions, then of providers with a key."""
    saved = saved_keys(link.home)
    now = link.model_now
    rows = {now: Row(now, [styled(now)], [styled("now", DIM)])} if now else {}
    for name in offered_models(link.home, link.project, settings):
        rows.setdefault(name, Row(name, [styled(name)]))
    for provider in added:
        start = f"{provider}/"
        rows[start] = Row(start, [styled(f"{start}…")], [styled("from an extension", DIM)])
    for provider, preset in providers(settings).items():
        key, _ = find_key(provider, preset, link.env, saved)
        if key and (preset.key_variable or preset.signs_in):
            entries = known_models(provider, preset)
            for name in sorted(entries, key=lambda n: (n == preset.default_model, n), reverse=True):
                window = entries[name].window
                price = entries[name].price()
                rates = f"${price.input:g} / ${price.output:g}" if price else ""
                right = [styled(f"{count(window) if window else '':>5} {rates:>15}", DIM)]
                if (full := f"{provider}/{name}") != now:
                    rows[full] = Row(full, [styled(full)], right)
    return list(rows.values())
