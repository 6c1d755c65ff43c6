"""Decide what a session does next, and whether its run goes on. All functions are pure."""

from collections.abc import Callable
from typing import Literal

import msgspec

from hames.config import HamesError, Settings
from hames.journal import BYTES_PER_TOKEN, State, View, text_tokens
from hames.journal.events import Caps, Ended, Received, Status
from hames.models import ModelError, Usage

Action = Literal["run_cell", "abandon_calls", "deliver", "compact", "ask", "wait", "finish", "rest"]

SMALLEST_WINDOW = 2000
_OVERHEAD = 1500  # tokens of base prompt and tool schema
_FIRST_REMARK = 4  # rounds of a loop
_BENEFIT_OF_DOUBT = 10  # times as many rounds, where something may be moving unseen


class LimitReached(HamesError):
    exit_code = 3


class Looping(LimitReached):
    pass


class UnusableReply(HamesError):
    pass


class Facts(msgspec.Struct, frozen=True):
    """The inputs of `next_step` that are not in the journal."""

    now: float
    window: int
    children: int  # at work
    asked: bool  # this loop got the last reply itself, so none of its calls has been tried
    asking: bool = False  # it has a question for the user


class Step(msgspec.Struct, frozen=True):
    action: Action
    messages: tuple[Received, ...] = ()
    until: float | None = None


class Objection(msgspec.Struct, frozen=True):
    """A reason why the root's run may not end as done."""

    advice: str  # for the model, if it is continued
    failure: str = ""  # the output of a check that failed
    blocked: bool = False  # only a person can get it further; then `advice` is for them
    mark: str = ""  # stays the same when a turn achieves nothing
    stalled: bool = False
    on_giving_up: Callable[[str], None] | None = None  # gets the reason
    unmet: str = ""  # for the user, if the run is given up


def next_step(state: State, view: View, settings: Settings, facts: Facts) -> Step:
    if view.open:
        return Step("run_cell" if facts.asked else "abandon_calls")
    if state.compaction:
        return Step("compact")
    if state.held or state.removed:
        return Step("rest")
    if facts.asking:
        return Step("wait")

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
    return Step("finish" if state.active else "rest")


def reason_to_give_up(state: State, settings: Settings, objection: Objection) -> str:
    """Why the run should end despite the objection; empty if it should continue."""
    retries = settings.gate_retries
    if objection.stalled and state.stalls + 1 >= settings.max_stalls:
        return f"{state.stalls + 1} turns in a row made no progress (max_stalls)."
    if state.continuations >= settings.max_continuations:
        return f"The agent was continued {state.continuations} times (max_continuations)."
    if objection.failure and retries is not None and state.gate_failures > retries:
        return f"The gates failed {state.gate_failures} times (gate_retries)."
    return ""


def ending_after(objection: Objection, reason: str) -> Ended:
    """The ending of a run that gives up for this reason."""
    status: Status = "blocked" if objection.stalled else "limit"
    status = "gate_failed" if objection.failure else status
    return Ended(status, f"{reason}\n{objection.failure or objection.unmet}".strip())


def ending_for(error: BaseException) -> Ended | None:
    """The ending of a run whose loop raised this error. None for a fault in hames."""
    if isinstance(error, LimitReached):
        return Ended("limit", str(error), failure="loop" if isinstance(error, Looping) else "")
    if isinstance(error, ModelError):
        everyone = " All agents are paused until you resume." if error.kind == "quota" else ""
        return Ended("error", f"{error}{everyone}", failure=error.kind)
    if isinstance(error, HamesError | OSError):
        blame = "model" if isinstance(error, UnusableReply) else "machine"
        return Ended("error", str(error), failure=blame)
    return None


def spent_cap(caps: Caps, used: Usage, turns: int | None) -> tuple[str, float, float] | None:
    """The first cap that is reached: its setting, its value, and the amount used.

    `turns` is None for a side call. An unknown cost is over any cap.
    """
    amounts = (
        ("max_turns", caps.max_turns, turns),
        ("max_tokens", caps.max_tokens, used.tokens),
        ("max_fresh_tokens", caps.max_fresh_tokens, used.tokens - used.cache_read_tokens),
        ("max_cost", caps.max_cost, float("inf") if used.cost is None else used.cost),
    )
    for setting, cap, amount in amounts:
        if cap is not None and amount is not None and amount >= cap:
            return setting, cap, amount
    return None


def may_correct(state: State, settings: Settings) -> bool:
    """Whether the model gets another chance to correct an unusable reply."""
    return state.corrections < settings.corrections


def window_after_overflow(window: int, used: int, stated: int | None) -> int | None:
    """The window to assume once a request was too long. None if it is too small to go on with.

    Each overflow shrinks it, so the attempts are bounded.
    """
    guess = max(min(window, used) * 3 // 4, window // 16)
    smaller = stated if stated and stated < window else guess
    return smaller if smaller >= SMALLEST_WINDOW else None


def on_repeat(
    rounds: int, remarked_at: int, most: int | None, *, in_doubt: bool, lean: bool
) -> Literal["go_on", "remark", "stop"]:
    """Decide what to do after `rounds` repeats of the same turns. A remark precedes any stop."""
    factor = _BENEFIT_OF_DOUBT if in_doubt else 1
    if most and remarked_at and rounds > remarked_at and rounds >= most * factor:
        return "stop"
    first = max(min(_FIRST_REMARK, (most or _FIRST_REMARK * 2) // 2), 2)
    if lean:  # for a small model, each round makes the next one likelier
        first = 2
    return "remark" if rounds >= max(first * factor, remarked_at * 2) else "go_on"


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
