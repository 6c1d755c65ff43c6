"""The status line below the prompt, and the welcome of a chat that is still empty."""

from rich.style import Style

from hames.host import Standing
from hames.ui.terminal import count
from hames.ui.tui.ink import (
    ACCENT,
    BOLD,
    DIM,
    PLAIN,
    ROW_WIDTH,
    WARNING,
    Line,
    cut,
    ink,
    joined,
    length,
    spread,
)
from hames.ui.tui.labels import cost, short_path
from hames.ui.tui.link import Link
from hames.version import __version__
from hames.wire.text import one_line

_TIPS = {
    "/": "commands, skills and your prompt templates",
    "@": "attach a file",
    "!": "run a shell command",
    "ctrl+t": "all sessions and their agents",
    "?": "every key",
}


def welcome(link: Link, width: int) -> list[Line]:
    title = [ink("  hames", BOLD + ACCENT), ink(f" {__version__}", DIM)]
    lines = [[], title, [ink(f"  {short_path(link.cwd, link.env)}", DIM)], []]
    lines += [[ink(f"  {key:<8}"), ink(what, DIM)] for key, what in _TIPS.items()]
    return [cut(line, width) for line in lines]


def status_line(link: Link, width: int) -> Line:
    """Each part has a rank. On a narrow terminal the lowest go first."""
    me, settings = link.standing, link.settings
    model = link.model_now or "no model: /login"
    sandbox, thinking = (me.sandbox, me.thinking) if me else (settings.sandbox, settings.thinking)
    name = (me.name if me else link.opening.name) or ""
    autonomous = me.autonomous if me else settings.unattended
    wide = width >= ROW_WIDTH
    confined = ink(f"{sandbox} sandbox" if wide else sandbox, DIM)
    left: list[tuple[int, Line]] = [
        (9 if me and me.parent else 3, [ink(f"↳ {name}" if me and me.parent else name, BOLD)]),
        (8, [ink(one_line(model if wide else model.rpartition("/")[2], 48), DIM)]),
        (2, [ink(thinking or "", DIM)]),
        (9, [ink("no sandbox", WARNING)]) if sandbox == "off" else (4, [confined]),
        (7, [ink("autonomous" * autonomous)]),
        (0, [ink(short_path(link.cwd, link.env), DIM)]),
    ]
    right: list[tuple[int, Line]] = []
    if me:
        agents, spent = len(link.working_children), cost(me.total)
        goal = me.goal.status if me.goal and me.goal.status != "complete" else ""
        right = [
            (3, [ink(goal and f"goal {goal}", WARNING if goal == "blocked" else PLAIN)]),
            (2, [ink(_some(me.jobs, "job"), DIM)]),
            (5, [ink(_some(agents, "agent"), ACCENT)]),
            (6, _fill(me, with_bar=wide)),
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


def _some(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number > 1)}" if number else ""


def _fill(standing: Standing, with_bar: bool) -> Line:
    if not standing.context:
        return []
    share = min(standing.context[0] / max(standing.context[1], 1), 1)
    style, full = WARNING if share >= 0.7 else DIM, round(share * 8)
    bar = [ink("━" * full, style + Style(dim=False)), ink("─" * (8 - full) + " ", DIM)]
    return [ink("context ", DIM), *(bar if with_bar else []), ink(f"{share:.0%}", style)]
