"""The one place that decides what a session does next. It is a pure function."""

from dataclasses import dataclass
from typing import Literal

from hames.config import Settings
from hames.journal import BYTES_PER_TOKEN, State, View, text_tokens
from hames.journal.events import Received

Action = Literal[
    "run_cell", "abandon_calls", "deliver", "compact", "ask", "wait", "check", "finish", "rest"
]

_OVERHEAD = 1500  # tokens of base prompt and tool schema


@dataclass(frozen=True, slots=True)
class Facts:
    """What the journal cannot know."""

    now: float
    window: int
    children: int  # at work
    asked: bool  # this loop got the last reply itself, so none of its calls has been tried


@dataclass(frozen=True, slots=True)
class Step:
    action: Action
    messages: tuple[Received, ...] = ()
    until: float | None = None


def next_step(state: State, view: View, settings: Settings, facts: Facts) -> Step:
    if view.open:
        return Step("run_cell" if facts.asked else "abandon_calls")
    if state.compaction:
        return Step("compact")
    if state.held or state.removed:
        return Step("rest")

    mid_turn = state.active and view.mid_turn
    due, later = _due(state, view, settings, facts, mid_turn)
    if due or mid_turn:
        needed = used_tokens(view) + sum(_cost(message, settings, facts) for message in due)
        full = needed > facts.window * settings.compact_at
        if full and settings.compaction and view.fresh > 2:
            return Step("compact")
        return Step("deliver", due) if due else Step("ask")

    if later or (state.active and (facts.children or any(j.wakes for j in state.jobs.values()))):
        return Step("wait", until=later)
    if not state.active:
        return Step("rest")
    if state.start.parent is None and not settled(state, settings):
        return Step("check")
    return Step("finish")


def settled(state: State, settings: Settings) -> bool:
    """Whether the gates and the goal let the root's run end."""
    if state.goal and state.goal.status in ("active", "blocked"):
        return state.goal.status == "blocked"
    return state.checked or not (settings.gates or settings.protect)


def used_tokens(view: View) -> int:
    """The provider's count, unless it is implausibly low."""
    return max(view.measured, view.estimate * 3 // 4 + _OVERHEAD)


def message_limit(settings: Settings, window: int) -> int:
    """Characters of one message that the model is shown."""
    return min(4 * settings.output_limit, window * BYTES_PER_TOKEN // 4)


def _due(
    state: State, view: View, settings: Settings, facts: Facts, mid_turn: bool
) -> tuple[tuple[Received, ...], float | None]:
    """The messages to deliver now; or else the time at which some will be due."""
    inbox = state.inbox.values()
    passive = [m for m in inbox if m.delivery == "passive"]
    waking = [
        m for m in inbox if m.delivery == "steer" or (m.delivery != "passive" and not mid_turn)
    ]
    if not waking and not mid_turn:
        return (), None
    if waking and facts.children and all(m.source == "answer" for m in waking):
        later = waking[0].time + settings.answer_delay  # so that many answers are one wake-up
        if facts.now < later:
            return (), later

    # A third of the window at a time: the model must get to read them before a compaction.
    due: list[Received] = []
    unanswered = view.unanswered if mid_turn else 0
    room = facts.window // 3 - unanswered
    for message in waking + passive:
        cost = _cost(message, settings, facts)
        if message.source == "user" or (room >= cost or not (due or unanswered)):
            due.append(message)
            room -= cost
        else:
            room = 0  # nothing overtakes it but the user
    return tuple(sorted(due, key=lambda m: m.delivery != "passive")), None


def _cost(message: Received, settings: Settings, facts: Facts) -> int:
    shown = message.text[: message_limit(settings, facts.window)]
    return text_tokens(f"{message.label}{shown}{message.attached}")
