"""Collect what an export shows of each agent: its transcript, its spend and its timeline."""

import bisect
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from hames.config import Home, UsageError
from hames.journal import Event, Folder, State, children_of, load, read, totals_of
from hames.journal import events as e
from hames.journal.catalog import is_open
from hames.journal.reading import current_branch
from hames.models import Usage
from hames.ui.story import Block, Story
from hames.ui.terminal import count, span
from hames.wire.text import dollars, one_line

SPEND = ("Turns", "Input", "Cached", "Output", "Own cost", "With children", "Time")


class TimeSpan(NamedTuple):
    kind: str  # "run", "model" or "cell"; the parts of a run outside the other two are waiting
    start: float
    end: float


@dataclass
class Agent:
    id: str
    state: State
    blocks: list[Block]
    time_spans: list[TimeSpan]
    depth: int = 0
    total: Usage = field(default_factory=Usage)

    @property
    def name(self) -> str:
        return self.state.name or (self.id if self.state.start.parent else "root")

    @property
    def title(self) -> str:
        return self.state.name or one_line(self.state.title, 90) or f"Session {self.id}"

    @property
    def status(self) -> str:
        return "deleted" if self.state.removed else self.state.status.replace("_", " ")

    @property
    def spend(self) -> tuple[str, ...]:
        own = self.state.usage
        tokens = map(count, (own.input_tokens, own.cache_read_tokens, own.output_tokens))
        costs = map(dollars, (own.cost, self.total.cost))
        return (str(self.state.turns), *tokens, *costs, span(self.state.seconds))


def read_tree(home: Home, root: str, session: str | None = None) -> list[Agent]:
    """Read a session and its descendants, each parent before its children."""
    paths = Folder.of(home, root).journals()
    now = time.time() if is_open(home, root) else None
    found = [agent_of(path.stem, load(path).state, list(read(path)), now) for path in paths]
    return subtree(found, root, session)


def subtree(everyone: list[Agent], root: str, session: str | None) -> list[Agent]:
    agents = {agent.id: agent for agent in everyone}
    if (top := session or root) not in agents:
        raise UsageError(f"There is no session {top}. `hames list` shows them.")
    states = {id: agent.state for id, agent in agents.items()}
    family, totals = children_of(states, root), totals_of(states, root)

    def walk(agent: Agent, depth: int) -> Iterator[Agent]:
        agent.depth = depth
        agent.total = totals[agent.id]
        yield agent
        for child in (agents[id] for id in family.pop(agent.id, [])):
            yield from walk(child, depth + 1)

    return list(walk(agents[top], 0))


def facts(agents: list[Agent]) -> dict[str, str]:
    top = agents[0]
    return {
        "Status": top.status,
        "Model": top.state.model or "none",
        "Started": moment(top.state.start.time),
        "At work": span(top.state.seconds),
        "Agents": str(len(agents)),
        "Tokens": count(top.total.tokens),
        "Cost": dollars(top.total.cost),
    }


def moment(time: float, form: str = "%Y-%m-%d %H:%M UTC") -> str:
    return datetime.fromtimestamp(time, UTC).strftime(form)


class Axis:
    """Maps time to the range 0 to 1, shortening the pauses in which no agent worked."""

    def __init__(self, agents: list[Agent]) -> None:
        busy: list[list[float]] = []
        for start, end in sorted(each[1:] for agent in agents for each in agent.time_spans):
            if busy and start <= busy[-1][1]:
                busy[-1][1] = max(busy[-1][1], end)
            else:
                busy.append([start, end])
        self.worked = sum(end - start for start, end in busy)
        gap = self.worked / max(50, 5 * len(busy))
        self.starts = [start for start, _ in busy]
        self._offsets = []
        length = 0.0
        for start, end in busy:
            self._offsets.append(length)
            length += end - start + gap
        self._length = max(length - gap, 1e-9)

    def at(self, time: float) -> float:
        index = max(bisect.bisect_right(self.starts, time) - 1, 0)
        return min((self._offsets[index] + time - self.starts[index]) / self._length, 1.0)


def agent_of(id: str, state: State, events: list[Event], now: float | None = None) -> Agent:
    """Build one agent's record. Pass `now` if the tree has a live host, to extend an open run."""
    story = Story([*current_branch(reversed(events), state)][::-1])
    time_spans = _time_spans(events, now)
    if time_spans and time_spans[-1].end == now:
        state = replace(state, seconds=state.seconds + max(time_spans[-1].end - state.updated, 0))
    return Agent(id, state, story.blocks, time_spans)


def _time_spans(events: list[Event], now: float | None) -> list[TimeSpan]:
    found: list[TimeSpan] = []
    began = None
    last = 0.0
    # The kind and start of the current step. No event marks its end if it is cut off.
    under_way: tuple[str, float] | None = None

    def run(began: float, end: float) -> list[TimeSpan]:
        cut_off = [TimeSpan(*under_way, end)] if under_way and under_way[1] < end else []
        return [*cut_off, TimeSpan("run", began, end)]

    for event in events:
        match event:
            case e.Forked():  # the work above was another session's
                found = []
                began = None
                under_way = None
            case e.Replied() | e.CellEnded():
                kind = "model" if isinstance(event, e.Replied) else "cell"
                found.append(TimeSpan(kind, event.time - event.seconds, event.time))
                began = found[-1].start if began is None else began
                under_way = ("model", event.time) if kind == "cell" else None
            case e.CellStarted():
                under_way = ("cell", event.time)
            case e.Delivered() | e.Resumed():
                began = event.time if began is None else began
                under_way = ("model", event.time) if isinstance(event, e.Delivered) else None
            case e.Ended() | e.Opened() if began is not None:
                if isinstance(event, e.Ended) and event.status not in ("interrupted", "error"):
                    under_way = None
                found += run(began, event.time if isinstance(event, e.Ended) else last)
                began = under_way = None
        last = event.time
    return found + ([] if began is None else run(began, max(now or last, last)))
