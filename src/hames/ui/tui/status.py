"""The lines around the prompt: what the agent is doing, its children, the queue, the status."""

import time
from collections.abc import Mapping
from pathlib import Path

from rich.style import Style

from hames.host import Standing
from hames.host.result import AT_WORK
from hames.models import Usage
from hames.ui.story import gist_of
from hames.ui.terminal import count, span
from hames.ui.tui.ink import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    GOOD,
    PLAIN,
    WARNING,
    Line,
    column,
    cut,
    ink,
    joined,
    length,
    spread,
)
from hames.ui.tui.link import Link
from hames.version import __version__
from hames.wire.text import one_line

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {
    "working": ("●", ACCENT),
    "waiting": ("◐", ACCENT),
    "queued": ("○", DIM),
    "done": ("✓", GOOD),
    "new": ("·", DIM),
    "interrupted": ("■", DIM),
    "paused": ("■", WARNING),
    "unfinished": ("■", WARNING),
    "blocked": ("!", WARNING),
    "limit": ("!", WARNING),
}
_TIPS = {
    "/": "commands, skills and your prompt templates",
    "@": "attach a file",
    "!": "run a shell command",
    "ctrl+t": "all sessions and their agents",
    "/help": "every key",
}


def mark(status: str) -> tuple[str, Style]:
    return _MARKS.get(status, ("✗", BAD))


def cost(usage: Usage) -> str:
    """Nothing, where the price is unknown."""
    if usage.cost is None or not usage.tokens:
        return ""
    return "<$0.01" if 0 < usage.cost < 0.005 else f"${usage.cost:,.2f}"


def age(since: float) -> str:
    seconds = max(time.time() - since, 0)
    return "now" if seconds < 60 else "1m" if seconds < 90 else span(seconds)


def short_path(path: Path | str, env: Mapping[str, str]) -> str:
    home = env.get("HOME", "").rstrip("/")
    return f"~{str(path)[len(home) :]}" if home and Path(path).is_relative_to(home) else str(path)


def welcome(link: Link, width: int) -> list[Line]:
    title = [ink("  hames", BOLD + ACCENT), ink(f" {__version__}", DIM)]
    lines = [[], title, [ink(f"  {short_path(link.cwd, link.env)}", DIM)], []]
    lines += [[ink(f"  {key:<8}"), ink(what, DIM)] for key, what in _TIPS.items()]
    return [cut(line, width) for line in lines]


def activity(link: Link, since: float) -> Line:
    now, story = time.time(), link.story
    doing = link.standing.activity if link.standing else "starting"
    last = story.blocks[-1] if story.blocks else None
    if last and last.status == "writing":
        doing = {"reply": "writing", "cell": "writing a cell"}.get(last.kind, "thinking")
    elif story.cell:
        doing = "running a cell"
    elif doing == "waiting":
        doing = "waiting for agents" if working_children(link) else "waiting for a job"
    elif doing not in ("starting", "compacting", "running gates", "queued"):
        doing = "thinking"
    doing = story.progress or doing.capitalize()
    minutes, seconds = divmod(int(now - since), 60)
    took = span(now - since) if minutes >= 90 else f"{minutes}m " * bool(minutes) + f"{seconds}s"
    spinner = _SPINNER[int(now * 8) % len(_SPINNER)]
    return [ink(f"{spinner} ", ACCENT), ink(doing), ink(f"  {took} · esc interrupts", DIM)]


def working_children(link: Link) -> list[Standing]:
    return [each for each in link.standings[1:] if each.status in AT_WORK]


def children(link: Link, width: int, room: int) -> list[Line]:
    busy = working_children(link)
    shown = sorted(busy, key=lambda each: each.status == "queued")
    shown = shown if len(shown) <= room else shown[: room - 1]
    names = min(max((length([ink(each.name)]) for each in shown), default=0), 20)
    lines = []
    for each in shown:
        glyph, style = mark(each.status)
        left = [ink(f"  {glyph} ", style), column(each.name, names), ink("  ")]
        left.append(ink(gist_of(each.activity), DIM))
        spent = f"{count(each.total.tokens)} {cost(each.total):>7}".rstrip()
        lines.append(spread(left, [ink(spent, DIM)], min(width, 110)))
    if more := len(busy) - len(shown):
        lines.append([ink(f"  … and {more:,} more · ctrl+t shows all", DIM)])
    return lines


def queued(texts: list[tuple[str, str]], width: int, room: int) -> list[Line]:
    """`texts` are of when each message will be read, and what it says."""
    lines = [[ink(f"  … and {len(texts) - room} more · /queue", DIM)]] * (len(texts) > room)
    for index, (when, text) in enumerate(texts[-room:], 1):
        right = [ink("↑ edits", DIM)] * (index == min(len(texts), room) and when != "sending")
        left = [ink("↳ ", ACCENT), ink(f"{when}  ", DIM), ink(one_line(text, 300))]
        lines.append(spread(left, right, width))
    return lines


def status_line(link: Link, width: int) -> Line:
    """Each part has a rank. On a narrow terminal the lowest go first."""
    me, settings = link.standing, link.settings
    model = (me.model if me else "") or link.model or "no model: /login"
    sandbox, thinking = (me.sandbox, me.thinking) if me else (settings.sandbox, settings.thinking)
    name = (me.name if me else link.opening.name) or ""
    left: list[tuple[int, Line]] = [
        (9 if me and me.parent else 3, [ink(f"↳ {name}" if me and me.parent else name, BOLD)]),
        (8, [ink(one_line(model if width >= 110 else model.rpartition("/")[2], 48), DIM)]),
        (2, [ink(thinking or "", DIM)]),
        (9, [ink("no sandbox", WARNING)]) if sandbox == "off" else (4, [ink(sandbox, DIM)]),
        (0, [ink(short_path(link.cwd, link.env), DIM)]),
    ]
    right: list[tuple[int, Line]] = []
    if me:
        agents, spent = len(working_children(link)), cost(me.total)
        goal = me.goal.status if me.goal and me.goal.status != "complete" else ""
        right = [
            (3, [ink(goal and f"goal {goal}", WARNING if goal == "blocked" else PLAIN)]),
            (2, [ink(f"{me.jobs} job{'s' * (me.jobs > 1)}" * bool(me.jobs), DIM)]),
            (5, [ink(f"{agents:,} agent{'s' * (agents > 1)}" * bool(agents), ACCENT)]),
            (6, _fill(me, width)),
            (1 if spent else 7, [ink(f"{count(me.total.tokens)} tokens", DIM)]),
            (7, [ink(spent)]),
        ]
    for floor in range(10):
        sides = [
            joined(part for rank, part in side if rank >= floor and length(part))
            for side in (left, right)
        ]
        if sum(map(length, sides)) + 2 <= width:
            break
    return spread(sides[0], sides[1], width)


def _fill(standing: Standing, width: int) -> Line:
    if not standing.context:
        return []
    share = min(standing.context[0] / max(standing.context[1], 1), 1)
    style, full = WARNING if share >= 0.7 else DIM, round(share * 8)
    bar = [ink("━" * full, style + Style(dim=False)), ink("─" * (8 - full) + " ", DIM)]
    return [ink("context ", DIM), *(bar if width >= 110 else []), ink(f"{share:.0%}", style)]
