"""The user's own `!command`. A second `!` keeps it from the model, and `^` leaves the sandbox."""

import asyncio
import re

from hames.config import UsageError
from hames.ui.story import Block
from hames.ui.tui import forms
from hames.ui.tui.chat import Chat
from hames.ui.tui.choice import Choice
from hames.wire.text import one_line

_TYPED = re.compile(r"!(!?)(\^?)(.*)", re.S)


async def run(chat: Chat, text: str) -> None:
    typed = _TYPED.fullmatch(text)
    assert typed
    private, outside, command = bool(typed[1]), bool(typed[2]), typed[3].strip()
    if not command:
        raise UsageError(f"Write a command after {text.strip()}.")
    await chat.require_model()
    link = chat.link
    if await _execute(chat, command, private=private, outside=outside):
        again = f"!{typed[1]}^{one_line(command, 200)}"
        chat.note(f"The sandbox is the likely cause. To run it outside: {again}", "warning")
        await asyncio.sleep(chat.typeahead.time_to_pause + 0.05)
        if chat.link is link and chat.is_unused:
            chat.start_holding_keys(_offer(chat, command, private))


async def _offer(chat: Chat, command: str, private: bool) -> None:
    dialog = Choice(forms.for_refused_command(command, str(chat.link.cwd)), chat.typeahead)
    picked = await dialog.show(unasked=True)
    if picked == 0:
        await _execute(chat, command, private=private, outside=True)
    elif isinstance(picked, str):
        chat.composer.restore(picked)


async def _execute(chat: Chat, command: str, *, private: bool, outside: bool) -> bool:
    """Return whether the sandbox refused it."""
    facts = ["outside the sandbox"] * outside + ["not for the model"] * private
    cell = Block("cell", "", one_line(f"! {command}", 300), hint=", ".join(facts))
    await chat.link.open()  # opening replaces `link.story`
    story = chat.link.story
    story.command = cell
    try:
        ran = await chat.run_for_user(
            cell, "shell", command=command, outside=outside, private=private
        )
    finally:
        story.command = None
    code, output = ran["exit_code"], ran["output"]
    cell.status = "timeout" if code is None else f"exit {code}" if code else "ok"
    is_refused = bool(code and ran["refused"])
    # The note at the end of a refusal tells the model what to do.
    cell.detail = re.sub(r"\n\[[^\n]*\]\Z", "", output) if is_refused else output
    return is_refused
