"""Commands that keep an agent working: goals, gates and heartbeats."""

import re
import time

from hames.config import UsageError
from hames.ui.terminal import count, span
from hames.ui.tui.chat import Chat
from hames.ui.tui.lines import DIM, styled
from hames.ui.tui.picker import Picker, Row
from hames.wire.text import one_line

# None of these words may become a goal, and start paid work on it.
_GOAL_QUESTIONS = ("", "status", "show", "help", "?")
_GOAL_CHANGES = {
    **dict.fromkeys(("pause", "stop"), "paused"),
    **dict.fromkeys(("resume", "continue", "on"), "active"),
    **dict.fromkeys(("clear", "drop", "cancel", "off", "none", "reset"), "dropped"),
}
_INTERVAL = re.compile(
    r"(?:every +)?((?:[\d.]+ ?(?:s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?))+)\s+(.+)",
    re.S | re.I,
)


async def goal(chat: Chat, text: str) -> None:
    link = chat.link
    change = _GOAL_CHANGES.get(text.lower())
    if not link.is_new and (await link.open()).root != link.session:
        raise UsageError("The goal is the root agent's. Go there with ctrl+t, or send a message.")
    if not change and text.lower() not in _GOAL_QUESTIONS:
        await link.call("goal", text=text)
        await chat.send("Work on the goal.")
    elif link.is_new or not (now := await link.call("goal")):
        chat.note("There is no goal. /goal TEXT sets one.")
    elif change:
        await link.call("goal", status=change)
        if change == "active" and not link.busy:
            await chat.send("Work on the goal.")
    else:
        budget = f" of {count(now['max_tokens'])}" if now["max_tokens"] else ""
        spent = f"{count(now['tokens_used'])}{budget} tokens"
        chat.note(f"Goal {now['status']}, {spent}: {now['text']}\n{now['reason']}".strip())


async def autonomous(chat: Chat, text: str) -> None:
    word, _, command = text.partition(" ")
    now = await chat.link.settings_now()
    on = now.unattended
    gates = list(now.gates)
    match word.lower(), command.strip():
        case "gate", gate if gate:
            on = True
            gates = list(dict.fromkeys([*gates, gate]))
            await chat.link.configure(autonomous=True, gates=gates)
        case "on", "":
            on = True
            await chat.link.configure(autonomous=True)
        case "off", "":
            on = False
            gates = []
            await chat.link.configure(autonomous=False, gates=[])
        case "" | "status", "":
            pass
        case _:
            raise UsageError("Write /autonomous on, /autonomous off or /autonomous gate COMMAND.")
    listed = f"Gates: {'; '.join(gates)}" if gates else "/autonomous gate COMMAND adds a gate."
    chat.note(f"Autonomous mode is {'on' if on else 'off'}. {listed}")


async def heartbeat(chat: Chat, text: str) -> None:
    link = chat.link
    if found := _INTERVAL.fullmatch(text):
        before = await link.call("schedule.list")
        await link.call("schedule.add", text=found[2], when=f"every {found[1]}", heartbeat=True)
        for old in before:
            if old["heartbeat"] and old["owner"] == "user":
                chat.note(f"It replaces: {one_line(old['text'])}")
        return
    if text:
        raise UsageError("Give an interval and a prompt, as in /heartbeat 10m Check the build.")
    rows = []
    for each in [] if link.is_new else await link.call("schedule.list"):
        due = f"in {span(max(each['next'] - time.time(), 0))}" if each["next"] else "paused"
        right = [styled(f"{each['when']} · {due} · by the {each['owner']}", DIM)]
        rows.append(Row(each, [styled(one_line(each["text"], 200))], right))
    if not rows:
        raise UsageError("There is no heartbeat. Start one as in /heartbeat 10m Check the build.")
    keys = {"p": "pause or resume", "d": "delete"}
    if picked := await chat.ask_without_typeahead(Picker("Heartbeats and schedules", rows, keys)):
        client = await link.open()
        (key, each) = picked
        if key == "d":
            await client.call("schedule.cancel", each["session"], id=each["id"])
        else:
            paused = not each["paused"]
            await client.call("schedule.update", each["session"], id=each["id"], paused=paused)
        done = "Deleted" if key == "d" else "Resumed" if each["paused"] else "Paused"
        chat.note(f"{done}: {one_line(each['text'])}")
