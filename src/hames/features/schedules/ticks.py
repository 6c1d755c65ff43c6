"""Heartbeats and schedules: prompts that enter a session's inbox at set times.

Once a tick's message is in the journal, the ticks up to its time count as sent, whatever happens to
the host. A session has at most one unread tick of a schedule; later ones merge into it.
"""

import asyncio
import contextlib
import datetime
import time
from typing import Any, Literal

import msgspec

from hames.agent import Hames, Session, Tree
from hames.base.waiting import wait_until_set
from hames.config import UsageError
from hames.features.schedules import timing
from hames.journal import Event, JournalError, new_id
from hames.journal import events as e
from hames.journal.state import Schedule
from hames.wire.text import encodable

Owner = Literal["user", "agent"]
Delivery = Literal["steer", "follow_up"]
_TEXT_LIMIT = 100_000
# Timers stand still while the machine sleeps, and ignore a clock that is set.
_POLL_SECONDS = 10.0


def setup(hames: Hames) -> None:
    @hames.on_open
    async def start(tree: Tree) -> None:
        tree.tasks.start(_tick_forever(tree), keeps_busy=False)

    @hames.on_event.of(e.Scheduled, e.Delivered, e.Resumed)
    def follow(session: Session, event: Event) -> None:
        if session.state.schedules:
            session.tree.part(_changed).set()


def _changed(tree: Tree) -> asyncio.Event:
    return asyncio.Event()


def add(
    session: Session,
    text: str,
    when: str,
    *,
    id: str = "",
    timezone: str | None = None,
    owner: Owner = "user",
    delivery: Delivery = "follow_up",
    heartbeat: bool = False,
) -> dict[str, Any]:
    """Add a schedule. A retry with the same id adds nothing."""
    if id not in session.state.schedules:
        if len(session.state.schedules) >= (most := session.settings.max_schedules):
            raise UsageError(f"This session has max_schedules={most} already. Cancel one first.")
        timezone = timing.local_zone(session.tree.env) if timezone is None else timezone
        when = timing.normal(when, timezone, time.time())
        id = id or new_id()
        session.record(e.Scheduled(id, _checked(text), when, timezone, owner, delivery, heartbeat))
    return describe(session.id, session.state.schedules[id])


def update(
    session: Session,
    id: str,
    *,
    text: str | None = None,
    when: str | None = None,
    paused: bool | None = None,
) -> dict[str, Any]:
    """Change a schedule. An interval starts again from now."""
    old = find(session, id)
    new = msgspec.structs.replace(
        old,
        time=0.0,
        text=old.text if text is None else _checked(text),
        when=old.when if when is None else timing.normal(when, old.timezone, time.time()),
        paused=old.paused if paused is None else paused,
    )
    session.record(new)
    if new.paused:
        _withdraw(session, new.id)
    return describe(session.id, session.state.schedules[new.id])


def cancel(session: Session, id: str) -> str:
    session.record(e.Unscheduled(id := find(session, id).id))
    _withdraw(session, id)
    return id


def pause_all(top: Session) -> int:
    """Pause all schedules, so that no tick undoes a stop. Returns how many were paused."""
    running = [
        (session, id)
        for session in top.subtree()
        for id, schedule in session.state.schedules.items()
        if not schedule.event.paused
    ]
    for session, id in running:
        update(session, id, paused=True)
    return len(running)


def find(session: Session, id: str) -> e.Scheduled:
    known = session.state.schedules
    found = [id] if id in known else [each for each in known if id and each.startswith(id)]
    if len(found) != 1:
        listed = f"It has {', '.join(known)}." if known else "It has none."
        raise UsageError(f"{id!r} does not name one schedule of this session. {listed}")
    return known[found[0]].event


def describe(session: str, schedule: Schedule) -> dict[str, Any]:
    """A schedule as plain data. `next` is in seconds since 1970."""
    fields = ("id", "text", "when", "timezone", "owner", "delivery", "heartbeat", "paused")
    described = {name: getattr(schedule.event, name) for name in fields}
    return described | {"session": session, "next": _next(schedule)}


def next_wake(tree: Tree) -> float | None:
    ticks = (_next(schedule) for _, schedule in _running(tree))
    return min(filter(None, ticks), default=None)


def _next(schedule: Schedule) -> float | None:
    with contextlib.suppress(UsageError, ValueError):  # its zone is not on this machine
        return None if schedule.event.paused else timing.next_tick(schedule)
    return None


def _checked(text: str) -> str:
    if not text.strip() or len(text) > _TEXT_LIMIT:
        raise UsageError(f"A scheduled prompt has 1 to {_TEXT_LIMIT:,} characters.")
    return encodable(text)


def _running(tree: Tree) -> list[tuple[Session, Schedule]]:
    return [
        (session, schedule)
        for session in tree.sessions.values()
        for schedule in session.state.schedules.values()
        if not _held(session, schedule.event)
    ]


def _held(session: Session, event: e.Scheduled) -> bool:
    above = (each for each in session.lineage() if each is not session)
    return session.state.holds_back(event) or any(each.state.held for each in above)


async def _tick_forever(tree: Tree) -> None:
    """Send the ticks that are due, once the tree's unfinished work has been recovered."""
    changed = tree.part(_changed)
    while True:
        changed.clear()
        ticking = tree.recovered and not (tree.broken or tree.closing)
        try:
            for session, schedule in _running(tree) if ticking else ():
                _tick(session, schedule)
        except JournalError as error:
            tree.halt_all(error)
        wait = None
        if any(session.state.schedules for session in tree.sessions.values()):
            wake = next_wake(tree) or time.time() + _POLL_SECONDS
            wait = min(max(wake - time.time(), 0.01 if ticking else 0.25), _POLL_SECONDS)
        await wait_until_set(changed, wait)


def _tick(session: Session, schedule: Schedule) -> None:
    event = schedule.event
    now = time.time()
    if (first := _next(schedule)) and first <= now and not session.runner.halting:
        due = timing.ticks_due(schedule, now)
        # Withdrawn first: a crash in between loses only the count, as the new ticks are still due.
        count = due + _withdraw(session, event.id)
        label = (
            f"{'Heartbeat' if event.heartbeat else 'Scheduled prompt'} {event.id} ({event.when})"
        )
        if count > 1:
            about = "at least " if due == timing.MOST_COUNTED else ""
            label += f"; {about}{count - 1:,} missed, and merged into this one"
        if session.state.requests.failure and session.state.ended_by_provider:
            session.record(e.Resumed())  # the task comes first, now that the provider may be back
        session.receive(
            "schedule",
            event.text,
            id=f"tick-{session.state.lines}-{count}",
            time=now,
            sender=event.id,
            label=label,
            delivery=event.delivery,
            wakes_stopped=True,
            attached=_own_date(event, now),
        )
    if event.when.startswith("at ") and schedule.claimed != event.time:
        session.record(e.Unscheduled(event.id))


def _own_date(event: e.Scheduled, now: float) -> str:
    """A note on the date in the schedule's zone, if it differs from the preface's."""
    with contextlib.suppress(UsageError):
        there = datetime.datetime.fromtimestamp(now, timing.zone(event.timezone)).date()
        if event.timezone and there != datetime.date.fromtimestamp(now):
            return f"[In this schedule's time zone, {event.timezone}, today is {there}.]"
    return ""


def _withdraw(session: Session, id: str) -> int:
    """Take back a schedule's unread message. Returns the ticks that it stood for."""
    unread = [
        m.id for m in session.state.inbox.values() if (m.source, m.sender) == ("schedule", id)
    ]
    for message in unread:
        session.record(e.Withdrawn(message))
    return sum(int(message.rpartition("-")[2]) for message in unread)
