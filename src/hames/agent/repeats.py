"""Noticing that a model goes round in a loop, telling it so, and ending the run if it goes on.

A turn is its cells with their results. A loop is the same turn, or the same few, again and again.
Turns in which no call could run are all alike, whatever was wrong with each.
"""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from hames.agent.budget import LimitReached
from hames.agent.gist import gist_of
from hames.agent.manner import manner_of
from hames.agent.session import Session
from hames.journal import events as e
from hames.models import Call, ToolResult
from hames.wire.text import code_in, one_line

_LONGEST_CYCLE = 6  # turns
_FIRST_REMARK = 4  # rounds
_BENEFIT_OF_DOUBT = 10  # times as many rounds, where something may be moving unseen
_SHORTEST_SLEEP, _LONG_CELL = 0.04, 20.0  # seconds

_WAITS = re.compile(r"sleep|(?<!a)wait|watch|poll|\.join\(\)|\.result\(\)", re.I)
_STEPS = re.compile(r"\b(?:a?next|step|advance|tick|pop|popleft|append|readline)\(|[+-]=")
_COMMENT = re.compile(r"^#.*\n", re.M)
# What differs between two runs of one cell: its number, addresses, and a test runner's time.
_INCIDENTAL = re.compile(r"(?:<cell |history\.output\(| at 0x)[0-9a-f]+| in \d+\.\d+s\b")


class Looping(LimitReached):
    pass


@dataclass(frozen=True, slots=True)
class _Cell:
    key: int  # the same for equal code with an equal result; 0 if it could not run
    about: str
    waited: bool
    steps: bool  # it looks as if it polls, or moves something on, such as an iterator or a game


class Repeats:
    """Follows one run of one session."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._cells: list[_Cell] = []  # of the turn under way
        self._turns: deque[list[_Cell]] = deque(maxlen=_LONGEST_CYCLE)  # the latest first
        self._streaks = [0] * _LONGEST_CYCLE  # at n: turns in a row that equal the one n+1 before
        self._remarked = 0  # the round of the last remark on this loop

    def delivered(self, messages: Sequence[e.Received]) -> None:
        """News is a reason to look again, and so is being woken. A tick in mid-turn is none."""
        news = any(message.source not in ("host", "schedule") for message in messages)
        if news or not self._session.view.mid_turn:
            self._forget()

    def called(self, call: Call, ran: bool, seconds: float) -> None:
        """Take note of a call that has just got its result. Raises Looping."""
        view = self._session.view
        if isinstance(result := view.messages[-1], ToolResult):
            timed_out = result.is_error and seconds >= self._session.settings.cell_timeout
            self._cells.append(_cell(call, result, ran, 0 if timed_out else seconds))
        if not view.open:
            turn, self._cells = self._cells, []
            self._add(turn)

    def _forget(self) -> None:
        self._turns.clear()
        self._streaks, self._remarked = [0] * _LONGEST_CYCLE, 0

    def _add(self, turn: list[_Cell]) -> None:
        if any(cell.waited for cell in turn):
            self._forget()
            return
        for back, earlier in enumerate(self._turns):
            self._streaks[back] = self._streaks[back] + 1 if _key(earlier) == _key(turn) else 0
        self._turns.appendleft(turn)
        rounds, back = max((n // (back + 1) + 1, -back) for back, n in enumerate(self._streaks))
        if rounds < self._remarked:
            self._remarked = 0
        cycle = list(self._turns)[: 1 - back]
        self._judge([cell for each in reversed(cycle) for cell in each], rounds)

    def _judge(self, cycle: list[_Cell], rounds: int) -> None:
        session, most = self._session, self._session.settings.max_repeats
        runs = any(cell.key for cell in cycle)
        pending = bool(session.working) or any(job.wakes for job in session.state.jobs.values())
        doubt = runs and (pending or any(cell.steps for cell in cycle))
        factor = _BENEFIT_OF_DOUBT if doubt else 1
        if most and self._remarked and rounds > self._remarked and rounds >= most * factor:
            raise Looping(
                f"The model is in a loop, and went on when it was told: {_named(cycle, rounds)} "
                f"(max_repeats={most}). Send it a hint, or try another model."
            )
        first = max(min(_FIRST_REMARK, (most or _FIRST_REMARK * 2) // 2), 2)
        first = 2 if manner_of(session).lean else first  # each round makes its next one likelier
        if rounds >= max(first * factor, self._remarked * 2):
            self._remarked = rounds
            ending = " If this goes on, the run will be ended." if most else ""
            session.tell(
                f"You are in a loop: {_named(cycle, rounds)}. {_advice(runs, pending)}{ending}"
            )


def _cell(call: Call, result: ToolResult, ran: bool, seconds: float) -> _Cell:
    if not ran:
        return _Cell(0, one_line(result.text, 200).rstrip("."), waited=False, steps=False)
    code = _COMMENT.sub("", code_in(call.arguments)).strip()
    key = hash((call.name, code, _INCIDENTAL.sub("", result.text), result.images))
    slept = seconds >= _SHORTEST_SLEEP and bool(_WAITS.search(code))
    waited = slept or (seconds >= _LONG_CELL and not result.is_error)
    steps = not result.is_error and bool(_STEPS.search(code) or _WAITS.search(code))
    return _Cell(key, one_line(gist_of(code), 60), waited, steps)


def _key(turn: list[_Cell]) -> list[int]:
    return [cell.key for cell in turn if cell.key]


def _named(cycle: list[_Cell], rounds: int) -> str:
    cells = list(dict.fromkeys(f"`{cell.about}`" for cell in cycle if cell.key))
    if not cells:
        return f"{rounds} turns in a row had only calls that cannot run ({cycle[-1].about})"
    what = "the same cell" if len(cells) == 1 else "the same cells"
    return f"{what} ran {rounds} times in a row with the same result ({', '.join(cells[:6])})"


def _advice(runs: bool, pending: bool) -> str:
    if not runs:
        return "Call a tool that you have, with the arguments that it describes."
    if pending:
        return "To wait for a job or a child, end your turn: you are woken when it ends."
    return (
        "Repeating it changes nothing. Try another way, or end your turn and say what stops you. "
        "If you are waiting for something, sleep in the cell between looks."
    )
