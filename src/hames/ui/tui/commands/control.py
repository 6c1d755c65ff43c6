"""Commands that decide what the agent may do: answers, grants, plans and merges."""

import re

from hames.agent.hooks import Response
from hames.config import UsageError
from hames.journal.questions import PLAN
from hames.journal.tasks import progress_of
from hames.ui.story import Block
from hames.ui.tui import labels
from hames.ui.tui.chat import Chat


async def answer(chat: Chat, _: str) -> None:
    await chat.asking.answer()


async def allow(chat: Chat, text: str) -> None:
    await chat.require_model()
    await chat.run_shared("allow", text)


async def plan(chat: Chat, text: str) -> None:
    link = chat.link
    question = next((each for each in link.questions if each.topic == PLAN), None)
    if question and not text:
        await chat.asking.answer(question)
    elif link.is_new and not chat.sending and text.lower() in ("accept", "reject"):
        raise UsageError("There is no plan yet. /plan TASK asks for one.")
    else:
        await chat.require_model()
        await chat.run_shared("plan", text)


async def tasks(chat: Chat, _: str) -> None:
    await chat.link.refresh()
    if not (listed := chat.link.statuses[0].tasks):
        raise UsageError("The agent has no task list.")
    text = "\n".join(f"{labels.task_mark(each)[0]} {each.text}" for each in listed)
    chat.link.show(Block("summary", text, progress_of(listed).partition(" Now:")[0]))


async def merge(chat: Chat, text: str) -> None:
    link = chat.link
    said = (await link.get(Response, "command", name="merge", text=text)).text
    said = re.sub(
        f"hames merge {link.root}( --)?", lambda found: "/merge" + " " * bool(found[1]), said
    )
    chat.note(said, "warning" if said.startswith("Nothing was merged") else "good")
