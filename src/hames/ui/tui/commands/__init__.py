"""Runs the slash commands of `slash.COMMANDS`. Each is `async def NAME(chat, arguments)`."""

from importlib import import_module

from hames.config import UsageError
from hames.ui.tui.chat import Chat
from hames.ui.tui.commands import shell
from hames.ui.tui.prompts import prompts
from hames.ui.tui.slash import ALIASES, COMMANDS, needs_more
from hames.wire.text import did_you_mean


async def run(chat: Chat, name: str, arguments: str, follow_up: bool) -> None:
    if name == "!":
        await shell.run(chat, chat.composer.field.expanded(arguments))
        return
    typed = f"/{name} {arguments}".strip()
    if name not in COMMANDS or COMMANDS[name].gives_way:
        if chat.link.is_new and chat.link.settings.extensions and name not in ALIASES:
            await chat.link.open()  # only a host knows their commands
        own = await prompts(chat.link)
        if name not in own and name not in COMMANDS:  # it comes in lower case
            name = next((each for each in own if each.lower() == name), name)
        if prompt := own.get(name.removeprefix("skill:")):
            if prompt.fill:
                await chat.send(await prompt.fill(arguments), follow_up=follow_up, typed=typed)
            else:
                await chat.run_shared(name, chat.composer.field.expanded(arguments))
            return
        if name not in ALIASES and name not in COMMANDS:
            hint = did_you_mean(name, [*COMMANDS, *own]) + " /help lists the commands."
            if arguments:
                chat.composer.restore(typed)
                hint += " With a space before it, this is sent as a message."
            raise UsageError(f"There is no /{name}.{hint}")
    command = COMMANDS[name := ALIASES.get(name, name)]
    if needs_more(name) and not arguments:
        raise UsageError(f"Write /{name} {command.arguments}.")
    if arguments and not command.arguments:
        raise UsageError(f"/{name} takes nothing after it.")
    if command.needs_session:
        if chat.link.is_new and not chat.sending:
            raise UsageError(f"/{name} needs a session. Send a message first.")
        await chat.link.open()
    text = chat.composer.field.expanded(arguments)
    if not command.module:
        await chat.run_shared(name, text)
        return
    module = import_module(f"hames.ui.tui.commands.{command.module}")
    action = getattr(module, f"{name}_", None) or getattr(module, name)
    await action(chat, text)
