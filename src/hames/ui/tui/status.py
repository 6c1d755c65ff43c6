"""The status line below the prompt, the terminal's title, and the welcome of an empty chat."""

from rich.style import Style

from hames.host import SessionStatus
from hames.ui.story import Block
from hames.ui.terminal import count, escape_controls
from hames.ui.tui import blocks
from hames.ui.tui.labels import cost, short_path
from hames.ui.tui.lines import (
    ACCENT,
    BOLD,
    DIM,
    PLAIN,
    ROW_WIDTH,
    WARNING,
    StyledLine,
    cut,
    joined,
    length,
    spread,
    styled,
)
from hames.ui.tui.link import Link
from hames.version import __version__
from hames.wire.text import counted, one_line

_TIPS = {
    "/": "commands, skills and your prompt templates",
    "@": "attach a file",
    "!": "run a shell command",
    "ctrl+t": "all sessions and their agents",
    "?": "every key",
}


def title(link: Link) -> str:
    me = link.status_now
    name = (me.name or me.title if me else "") or link.project.name
    mark = "? " if link.questions else "● " * link.busy
    return escape_controls(one_line(f"{mark}hames · {name}", 60))


def welcome(link: Link, news: Block | None, width: int, height: int) -> list[StyledLine]:
    name = [styled("  hames", BOLD + ACCENT), styled(f" {__version__}", DIM)]
    lines = [[], name, [styled(f"  {short_path(link.project, link.env)}", DIM)], []]
    tips = [[styled(f"  {key:<8}"), styled(what, DIM)] for key, what in _TIPS.items()]
    told = blocks.draw(news, width, False) if news else []
    has_room = not told or len(lines + tips + told) < height
    lines += [*tips, [], *told] if has_room else told
    return [cut(line, width) for line in lines]


def status_line(link: Link, width: int) -> StyledLine:
    """Draw the status line. A narrow terminal drops the parts of lowest rank first."""
    me, settings = link.status_now, link.settings
    model = link.model_now or "no model: /login"
    sandbox, thinking = (me.sandbox, me.thinking) if me else (settings.sandbox, settings.thinking)
    sandbox = "read-only" if link.is_planning else sandbox
    name = (me.name if me else link.opening.name) or ""
    autonomous = me.autonomous if me else settings.unattended
    in_worktree = bool(me.worktree) if me else "worktree" in link.opening.modes
    branch = "" if in_worktree and not me else link.branch
    wide = width >= ROW_WIDTH
    confined = styled(f"{sandbox} sandbox" if wide else sandbox, DIM)
    left: list[tuple[int, StyledLine]] = [
        (9 if me and me.parent else 3, [styled(f"↳ {name}" if me and me.parent else name, BOLD)]),
        (8, [styled(one_line(model if wide else model.rpartition("/")[2], 48), DIM)]),
        (2, [styled(thinking or "", DIM)]),
        (9, [styled("no sandbox", WARNING)]) if sandbox == "off" else (4, [confined]),
        (7, [styled("autonomous" * autonomous)]),
        (9, [styled("planning" * link.is_planning, ACCENT)]),
        (9, [styled("worktree" * in_worktree, ACCENT)]),
        (0, [styled(short_path(link.project, link.env), DIM)]),
        (1 if in_worktree else 3, [styled(branch and f"on {one_line(branch, 30)}", DIM)]),
    ]
    right: list[tuple[int, StyledLine]] = []
    if me:
        agents = len(link.working_children)
        spent = cost(me.total)
        goal = me.goal.status if me.goal and me.goal.status != "complete" else ""
        right = [
            (9, [styled("? asking" * bool(link.questions), BOLD + WARNING)]),
            (3, [styled(goal and f"goal {goal}", WARNING if goal == "blocked" else PLAIN)]),
            (2, [styled(_some(me.jobs, "job"), DIM)]),
            (5, [styled(_some(agents, "agent"), ACCENT)]),
            (6, _fill(me, with_bar=wide)),
            (1 if spent else 7, [styled(f"{count(me.total.tokens)} tokens", DIM)]),
            (7, [styled(spent)]),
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
    return counted(number, noun) if number else ""


def _fill(status_now: SessionStatus, with_bar: bool) -> StyledLine:
    if not status_now.context:
        return []
    share = min(status_now.context[0] / max(status_now.context[1], 1), 1)
    style = WARNING if share >= 0.7 else DIM
    full = round(share * 8)
    bar = [styled("━" * full, style + Style(dim=False)), styled("─" * (8 - full) + " ", DIM)]
    return [styled("context ", DIM), *(bar if with_bar else []), styled(f"{share:.0%}", style)]
