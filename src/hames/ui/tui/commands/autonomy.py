"""Commands that keep an agent working: goals, gates and heartbeats."""

import time

from msgspec.structs import replace

from hames.config import UsageError
from hames.features.autonomy.command import changes_for, described
from hames.features.autonomy.goals import NO_GOAL, is_new_goal
from hames.features.schedules.timing import split_interval
from hames.ui.terminal import span
from hames.ui.tui.chat import Chat
from hames.ui.tui.lines import DIM, styled
from hames.ui.tui.picker import Picker, Row
from hames.wire.text import one_line


async def goal(chat: Chat, text: str) -> None:
    if chat.link.is_new and not is_new_goal(text):  # no reason to start a session
        chat.note(NO_GOAL)
    else:
        await chat.run_shared("goal", text)


async def autonomous(chat: Chat, text: str) -> None:
    """Like the shared command, but it needs no host while the session is new."""
    now = await chat.link.settings_now()
    if changes := changes_for(text, now):
        await chat.link.configure(**changes)
    chat.note(described(replace(now, **changes)))


async def heartbeat(chat: Chat, text: str) -> None:
    link = chat.link
    if text:
        split_interval(text)  # a mistake is no reason to start a session
        await chat.run_shared("heartbeat", text)
        return
    rows = []
    for each in [] if link.is_new else await link.call("schedule.list"):
        due = f"in {span(each['next'] - time.time())}" if each["next"] else "paused"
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
