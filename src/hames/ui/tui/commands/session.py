"""Commands that act on the current session."""

import asyncio
import os
import time
from collections.abc import Sequence

import msgspec

from hames.config import UsageError
from hames.host import SessionStatus
from hames.host.result import AT_WORK
from hames.journal import Event, State
from hames.ui.html import target_of, write
from hames.ui.html.record import Agent, agent_of, subtree
from hames.ui.markup import table
from hames.ui.story import Block
from hames.ui.terminal import count, span
from hames.ui.tui import slash
from hames.ui.tui.chat import Chat
from hames.ui.tui.dialogs import Confirm
from hames.ui.tui.lines import DIM, column, styled
from hames.ui.tui.link import Link
from hames.ui.tui.picker import Picker, Row
from hames.ui.tui.prompts import prompts
from hames.wire.messages import Variable
from hames.wire.text import decimals, dollars, one_line, size

KEYS = {
    "enter": "send; while it works, steer its next step",
    "tab": "complete; while it works, queue a follow-up",
    "ctrl+j, shift+enter": "a new line; so does \\ before enter",
    "esc": "interrupt; twice when idle, open /tree",
    "up, down, ctrl+r": "earlier prompts; up also edits a queued one",
    "@, !": "attach a file; run a shell command",
    "!!, !^": "a command kept from the model; outside the sandbox",
    "ctrl+y": "answer an open question",
    "ctrl+v": "attach the clipboard's image",
    "ctrl+g": "write the prompt in $EDITOR",
    "ctrl+o, click": "unfold all cells and reasoning, or one",
    "pgup, pgdn, home, end": "scroll; drag with the mouse to copy",
    "ctrl+t, left": "the Agents View",
    "ctrl+c": "clear the prompt, or else interrupt",
    "ctrl+d, ctrl+c twice": "quit; the work goes on in the background",
}
_ROWS = 60  # of a table


def _show_table(
    chat: Chat, title: str, head: Sequence[str], rows: Sequence[Sequence[object]], numbers: int
) -> None:
    text = table(head, rows[:_ROWS], numbers)
    if len(rows) > _ROWS:
        text += f"\n… and {len(rows) - _ROWS:,} more"
    chat.link.show(Block("aside", text, title))


async def help_(chat: Chat, word: str) -> None:
    own = await prompts(chat.link)
    entries = [("", key, about) for key, about in KEYS.items()]
    entries += [
        (f"/{name} ", f"/{name} {command.arguments}", command.about)
        for name, command in slash.COMMANDS.items()
    ]
    entries += [(f"/{name} ", f"/{name}", prompt.about) for name, prompt in own.items()]
    wide = 24 if chat.app.size.width < 100 else 36
    rows = [
        Row(typed, [column(name, wide), styled(f" {about}", DIM)]) for typed, name, about in entries
    ]
    picker = Picker(
        "Keys and commands", rows, {"enter": "put it in the prompt"}, search=word, tall=True
    )
    if (picked := await chat.ask(picker)) and picked[1]:
        chat.composer.field.put(picked[1])


async def name(chat: Chat, text: str) -> None:
    link = chat.link
    text = one_line(text, 200)
    if link.is_new and not chat.sending:
        await link.desk.call("name.check", name=text)
        link.opening = msgspec.structs.replace(link.opening, name=text)
    else:
        if (await link.open()).root == link.session:
            await link.desk.call("name.check", name=text, root=link.session)
        await link.call("rename", name=text)
    chat.note(f"This session is now named {text}.")


async def usage(chat: Chat, _: str) -> None:
    statuses = await chat.link.get(list[SessionStatus], "status")
    depths = dict[str, int]()
    rows = []
    digits = max(decimals(each.usage.cost) for each in statuses)
    for each in statuses:
        depths[each.id] = depth = depths.get(each.parent or "", -1) + 1
        own, total = each.usage, each.total
        rows.append(
            (
                "· " * depth + (each.name or "root"),
                each.turns,
                count(own.tokens),
                f"{own.cache_read_tokens / max(own.input_tokens, 1):.0%}",
                dollars(own.cost, digits),
                dollars(total.cost, digits),
                span(each.seconds + (time.time() - each.updated) * (each.status in AT_WORK)),
            )
        )
    head = ("Agent", "Turns", "Tokens", "Cached", "Own cost", "Tree", "Time")
    me = statuses[0]
    title = f"Usage: {count(me.total.tokens)} tokens"
    if me.context:
        title += f"; the context holds {count(me.context[0])} of {count(me.context[1])}"
    _show_table(chat, title, head, rows, numbers=6)


async def vars_(chat: Chat, _: str) -> None:
    found = sorted(await chat.link.get(list[Variable], "variables"), key=lambda each: -each.size)
    rows = [
        (
            each.name,
            each.type + (" (on disk)" if each.stored else ""),
            "" if each.length is None else f"{each.length:,}",
            size(each.size),
            each.used or "",
        )
        for each in found
    ]
    if rows:
        title = f"Variables: about {size(sum(each.size for each in found))}"
        _show_table(chat, title, ("Name", "Type", "Length", "Size", "Last cell"), rows, numbers=3)
    else:
        chat.note("The kernel has no variables.")


async def btw(chat: Chat, question: str) -> None:
    block = Block("aside", "", f"By the way: {one_line(question, 300)}")
    block.text = await chat.run_for_user(block, "aside", question=question)
    block.status = ""


async def queue(chat: Chat, _: str) -> None:
    rows = [
        Row(
            each, [styled(one_line(each.text, 300))], [styled(each.delivery.replace("_", "-"), DIM)]
        )
        for each in chat.link.queue
    ]
    if not rows:
        raise UsageError("No message is queued.")
    if picked := await chat.ask_without_typeahead(
        Picker("Queued messages", rows, {"enter": "edit", "d": "drop"})
    ):
        await chat.unqueue(picked[1], edit=picked[0] == "enter")


async def continue_(chat: Chat, _: str) -> None:
    await chat.link.call("resume")


async def stop(chat: Chat, _: str) -> None:
    await chat.link.call("stop")
    chat.flash("Stopped.")


async def copy(chat: Chat, _: str) -> None:
    if not (answer := chat.link.story.answer):
        raise UsageError("There is no answer to copy yet.")
    chat.app.copy_to_clipboard(answer)


async def export(chat: Chat, file: str) -> None:
    link = chat.link
    file = file.strip("\"'")
    markdown = None
    if file == "-":
        command = f"hames export {link.session or 'SESSION'} -o -"
        raise UsageError(f"Name a file. Only `{command}` writes to standard output.")
    if file.lower() in ("html", "md", "markdown"):
        file, markdown = "", file.lower() != "html"
    target = target_of(file, link.project)
    question = Confirm(f"{file} exists", "The export would take its place.", "overwrite")
    if os.path.isfile(target) and not await chat.ask(question):
        return
    path = await asyncio.to_thread(write, await _record(link), target, markdown)
    shown = path.relative_to(link.project) if path.is_relative_to(link.project) else path
    chat.note(f"Wrote {shown}", "good")


async def _record(link: Link) -> list[Agent]:
    desk = link.desk
    root = link.root
    everyone = []
    now = time.time() if link.has_host else None
    for id, state in await desk.all(list[tuple[str, State]], "states", root=root):
        events = await desk.all(list[Event], "events", root=root, session=id)
        everyone.append(await asyncio.to_thread(agent_of, id, state, events, now))
    return subtree(everyone, root, link.session)
