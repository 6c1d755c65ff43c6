"""Detect that a model is in a loop, tell it so, and end the run if it goes on.

A turn is its cells with their results. A loop is the same turn, or the same few, again and again.
Turns in which no call could run are all alike, whatever was wrong with each.
"""

import re
from collections import deque

import msgspec

from hames.agent import Hames, Session
from hames.agent.gist import gist_of
from hames.agent.hooks import Delivery
from hames.agent.policy import Looping, on_repeat
from hames.agent.prompt_style import style_of
from hames.base.parsing import regex
from hames.journal import Event
from hames.journal import events as e
from hames.models import Call
from hames.wire.text import code_in, one_line

_LONGEST_CYCLE = 6  # turns
_SHORTEST_SLEEP, _LONG_CELL = 0.04, 20.0  # seconds

_WAITS = regex(r"sleep|(?<!a)wait|watch|poll|\.join\(\)|\.result\(\)", re.I)
_STEPS = regex(r"\b(?:a?next|step|advance|tick|pop|popleft|append|readline)\(|[+-]=")
_COMMENT = regex(r"^#.*\n", re.M)
# What differs between two runs of one cell: its number, addresses, and a test runner's time.
_INCIDENTAL = regex(r"(?:<cell |history\.output\(| at 0x)[0-9a-f]+| in \d+\.\d+s\b")


def setup(hames: Hames) -> None:
    hames.before_delivery(lambda session, delivery: session.part(_Repeats).delivered(delivery))
    hames.on_event.of(e.Replied, e.CellEnded, e.Ended, e.Resumed)(
        lambda session, event: session.part(_Repeats).follow(event)
    )
    hames.before_step(lambda session: session.part(_Repeats).judge())


class _Cell(msgspec.Struct, frozen=True):
    key: int  # the same for equal code with an equal result; 0 if it could not run
    text: str  # its code, or else why it could not run
    waited: bool = False
    is_ok: bool = False

    @property
    def about(self) -> str:
        if self.key:
            return one_line(gist_of(self.text), 60)
        return one_line(self.text, 200).rstrip(".")

    @property
    def steps(self) -> bool:
        """Whether it seems to poll, or to move something on, such as an iterator or a game."""
        return self.is_ok and bool(_STEPS.search(self.text) or _WAITS.search(self.text))


class _Turn(msgspec.Struct, frozen=True):
    key: list[int]
    cells: list[_Cell]


class _Repeats:
    """Follows the runs of one session."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._calls: dict[str, Call] = {}  # of the last reply
        self._cells: list[_Cell] = []  # of the turn under way
        self._turns: deque[_Turn] = deque(maxlen=_LONGEST_CYCLE)  # the latest first
        self._streaks = [0] * _LONGEST_CYCLE  # at n: turns in a row that equal the one n+1 before
        self._remarked = 0  # the round of the last remark on this loop

    async def delivered(self, delivery: Delivery) -> None:
        """Start counting again after news or a wake-up, but not after a tick in mid-turn."""
        news = any(message.source not in ("host", "schedule") for message in delivery.messages)
        if news or not self._session.view.mid_turn:
            self._forget()

    def follow(self, event: Event) -> None:
        session = self._session
        if isinstance(event, e.Replied):
            self._calls = {call.id: call for call in event.message.calls}
        elif isinstance(event, e.CellEnded) and (call := self._calls.pop(event.call, None)):
            timed_out = event.status != "ok" and event.seconds >= session.settings.cell_timeout
            self._cells.append(_cell(call, event, 0 if timed_out else event.seconds))
        elif isinstance(event, e.Ended | e.Resumed):
            self._cells = []
            self._forget()

    def judge(self) -> None:
        """Once a turn's cells have all run: remark on a loop, or raise Looping."""
        if self._cells and not self._session.view.open:
            turn, self._cells = self._cells, []
            self._add(turn)

    def _forget(self) -> None:
        self._turns.clear()
        self._streaks = [0] * _LONGEST_CYCLE
        self._remarked = 0

    def _add(self, turn: list[_Cell]) -> None:
        if any(cell.waited for cell in turn):
            self._forget()
            return
        key = [cell.key for cell in turn if cell.key]
        for back, earlier in enumerate(self._turns):
            self._streaks[back] = self._streaks[back] + 1 if earlier.key == key else 0
        self._turns.appendleft(_Turn(key, turn))
        if not any(self._streaks):
            self._remarked = 0
            return
        rounds, back = max((n // (back + 1) + 1, -back) for back, n in enumerate(self._streaks))
        if rounds < self._remarked:
            self._remarked = 0
        cycle = list(self._turns)[: 1 - back]
        self._react([cell for each in reversed(cycle) for cell in each.cells], rounds)

    def _react(self, cycle: list[_Cell], rounds: int) -> None:
        session, most = self._session, self._session.settings.max_repeats
        runs = any(cell.key for cell in cycle)
        pending = session.awaits_others
        in_doubt = runs and (pending or any(cell.steps for cell in cycle))
        lean = style_of(session).lean
        reaction = on_repeat(rounds, self._remarked, most, in_doubt=in_doubt, lean=lean)
        if reaction == "stop":
            raise Looping(
                f"The model is in a loop, and went on when it was told: {_named(cycle, rounds)} "
                f"(max_repeats={most}). Send it a hint, or try another model."
            )
        if reaction == "remark":
            # A small model takes a hint for an order, and sleeps for ever.
            advice = _advice(runs, pending, hint_at_waiting=not lean or bool(self._remarked))
            self._remarked = rounds
            ending = " If this goes on, the run will be ended." if most else ""
            session.tell(f"You are in a loop: {_named(cycle, rounds)}. {advice}{ending}")


def _cell(call: Call, result: e.CellEnded, seconds: float) -> _Cell:
    if not result.cell:
        return _Cell(0, result.text)
    code = _COMMENT.sub("", code_in(call.arguments)).strip()
    key = hash((call.name, code, _INCIDENTAL.sub("", result.text), result.images))
    slept = seconds >= _SHORTEST_SLEEP and bool(_WAITS.search(code))
    waited = slept or (seconds >= _LONG_CELL and result.status == "ok")
    return _Cell(key, code, waited, result.status == "ok")


def _named(cycle: list[_Cell], rounds: int) -> str:
    cells = list(dict.fromkeys(f"`{cell.about}`" for cell in cycle if cell.key))
    if not cells:
        return f"{rounds} turns in a row had only calls that cannot run ({cycle[-1].about})"
    what = "the same cell" if len(cells) == 1 else "the same cells"
    return f"{what} ran {rounds} times in a row with the same result ({', '.join(cells[:6])})"


def _advice(runs: bool, pending: bool, *, hint_at_waiting: bool) -> str:
    if not runs:
        return "Call a tool that you have, with the arguments that it describes."
    if pending:
        return "To wait for a job or a child, end your turn: you are woken when it ends."
    advice = (
        "Repeating it changes nothing. If its output is the answer, give that. If not, try another "
        "way, or end your turn and say what stops you."
    )
    waiting = " If you are waiting for something, sleep in the cell between looks."
    return advice + waiting * hint_at_waiting
