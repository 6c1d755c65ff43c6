"""Short labels for a status, a cost, an age or a path."""

import re
import time
from collections.abc import Mapping
from pathlib import Path

from rich.style import Style

from hames.journal.events import Task
from hames.models import Usage
from hames.ui.terminal import span
from hames.ui.tui.lines import ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, WARNING

_MARKS = {
    "asking": ("?", BOLD + WARNING),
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
_TASK_MARKS = {"pending": ("☐", PLAIN), "doing": ("▸", BOLD), "done": ("☑", DIM)}


def mark(status: str) -> tuple[str, Style]:
    return _MARKS.get(status, ("✗", BAD))


def task_mark(task: Task) -> tuple[str, Style]:
    return _TASK_MARKS[task.status]


def cost(usage: Usage) -> str:
    """Format a cost, or return "" if the price is unknown."""
    if usage.cost is None or not usage.tokens:
        return ""
    return "<$0.01" if 0 < usage.cost < 0.005 else f"${usage.cost:,.2f}"


def age(since: float) -> str:
    seconds = time.time() - since
    return "now" if seconds < 60 else "1m" if seconds < 90 else span(seconds)


def without_markdown(markdown: str) -> str:
    """Strip Markdown marks, to show a reply on one line."""
    headed = re.sub(r"(?m)^#+ (.*\w)[ *`]*\n(?=\s*\S)", r"\1: ", markdown[:1000])
    return re.sub(r"(?m)^#+ |\*\*|`", "", headed)


def short_path(path: Path | str, env: Mapping[str, str]) -> str:
    home = env.get("HOME", "").rstrip("/")
    return f"~{str(path)[len(home) :]}" if home and Path(path).is_relative_to(home) else str(path)
