"""The lines above the prompt: the work, its tasks and children, the queue, and who asks."""

import time
from collections.abc import Mapping
from functools import lru_cache

from hames.journal.events import Task
from hames.ui.terminal import count, span
from hames.ui.tui.forms import in_short
from hames.ui.tui.labels import cost, mark, task_mark
from hames.ui.tui.lines import ACCENT, DIM, ROW_WIDTH, StyledLine, column, length, spread, styled
from hames.ui.tui.link import Link
from hames.wire.text import one_line

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_QUEUED = 3  # messages that are shown
_OTHERS = 2  # sessions that are shown
# Any other activity is a model call, or describes a cell that has just ended.
_OWN_WORK = (
    "starting",
    "queued",
    "compacting",
    "finishing",
    "running gates",
    "checking that the tests ran",
)
_READ_WHEN = {"steer": "next step", "follow_up": "afterwards"}


def activity(link: Link, since: float) -> StyledLine:
    now = time.time()
    minutes, seconds = divmod(int(now - since), 60)
    took = f"{minutes}m {seconds}s" if minutes else f"{seconds}s"
    took = span(now - since) if minutes >= 90 else took
    spinner = _SPINNER[int(now * 8) % len(_SPINNER)]
    doing = link.story.progress or _doing(link).capitalize()
    return [styled(f"{spinner} ", ACCENT), styled(doing), styled(f"  {took} · esc interrupts", DIM)]


def _doing(link: Link) -> str:
    story = link.story
    doing = link.status_now.activity if link.status_now else "starting"
    if draft := story.draft:
        return {"reply": "writing", "cell": "writing a cell"}.get(draft.kind, "thinking")
    if link.status_now and link.status_now.outage:
        return "waiting for the provider"
    if story.cell:
        return "running a cell"
    if doing == "waiting":
        return "waiting for agents" if link.working_children else "waiting for a job"
    return doing if doing in _OWN_WORK else "thinking"


def tasks(link: Link, width: int, room: int) -> list[StyledLine]:
    """Draw the task list, while some of it is to do. At rest, one line is enough."""
    listed = link.status_now.tasks if link.status_now else ()
    if all(each.status == "done" for each in listed):
        return []
    return task_list(listed, width, room if link.busy else 1)


@lru_cache(2)
def task_list(listed: tuple[Task, ...], width: int, room: int) -> list[StyledLine]:
    """Draw the tasks around the current one."""
    statuses = [each.status for each in listed]
    now = next((statuses.index(each) for each in ("doing", "pending") if each in statuses), 0)
    start = max(min(now - (room > 2), len(listed) - room), 0)
    progress = f"{statuses.count('done')} of {len(listed)} done" + " · /tasks" * (
        len(listed) > room
    )
    lines: list[StyledLine] = []
    for each in listed[start : start + room]:
        glyph, style = task_mark(each)
        right = [] if lines else [styled(progress, DIM)]
        lines.append(
            spread([styled(f"  {glyph} {each.text}", style)], right, min(width, ROW_WIDTH))
        )
    return lines


def calls(link: Link, others: list[tuple[str, str]], width: int) -> list[StyledLine]:
    """Draw who needs the user: in this tree, and in `others`, which has a status and a line."""
    lines = []
    for question in link.questions[:1]:
        text = f"{link.name_of(question.asker)} {in_short(question)}"
        lines.append(_call("asking", text, len(link.questions) - 1, "ctrl+y answers", width))
    for number, (status, text) in enumerate(others[:_OTHERS], 1):
        more = len(others) - number if number == _OTHERS else 0
        lines.append(_call(status, text, more, "other session · ctrl+t", width))
    return lines


def _call(status: str, text: str, more: int, hint: str, width: int) -> StyledLine:
    glyph, style = mark(status)
    right = [styled(f"{more:,} more · " * bool(more) + hint, DIM)]
    return spread([styled(f"{glyph} ", style), styled(text)], right, min(width, ROW_WIDTH))


def children(link: Link, width: int, room: int) -> list[StyledLine]:
    busy = link.working_children
    shown = sorted(busy, key=lambda each: (each.status != "asking", each.status == "queued"))
    shown = shown if len(shown) <= room else shown[: room - 1]
    names = min(max((length([styled(each.name)]) for each in shown), default=0), 20)
    lines = []
    for each in shown:
        glyph, style = mark(each.status)
        left = [styled(f"  {glyph} ", style), column(each.name, names), styled("  ")]
        left.append(styled("asks you" if each.questions else each.activity, DIM))
        spent = f"{count(each.total.tokens)} {cost(each.total):>7}".rstrip()
        lines.append(spread(left, [styled(spent, DIM)], min(width, ROW_WIDTH)))
    if more := len(busy) - len(shown):
        lines.append([styled(f"  … and {more:,} more · ctrl+t shows all", DIM)])
    return lines


def queued(link: Link, sending: Mapping[str, str], width: int) -> list[StyledLine]:
    """Draw the queued messages. `sending` holds, by id, those that the host has not confirmed."""
    if not link.client:
        return [_message("sending", text, "", width) for text in sending.values() if text]
    if link.busy and not link.story.under_way:  # it is read at once, and would only flicker
        return []
    waiting = [each for each in link.queue if each.id not in sending]
    lines = []
    if (more := len(waiting) - _QUEUED) > 0:
        lines.append([styled(f"  … and {more} more · /queue", DIM)])
    for each in waiting[-_QUEUED:]:
        when = _READ_WHEN.get(each.delivery, "") if link.busy else "held"
        lines.append(_message(when, each.text, "↑ edits" if each is waiting[-1] else "", width))
    return lines


def _message(when: str, text: str, hint: str, width: int) -> StyledLine:
    left = [styled("↳ ", ACCENT), styled(f"{when}  ", DIM), styled(one_line(text, 300))]
    return spread(left, [styled(hint, DIM)], min(width, ROW_WIDTH))
