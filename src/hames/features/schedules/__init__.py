"""Heartbeats and schedules: what users and agents can ask. `ticks` sends their prompts."""

from typing import Any

from hames.agent import Hames, Session, recover
from hames.agent.operations import Table, Trait
from hames.config import UsageError
from hames.features.schedules import ticks, timing
from hames.wire.text import one_line

operations = Table[Session]()
requests = Table[Session]()


def setup(hames: Hames) -> None:
    ticks.setup(hames)
    hames.operations |= operations
    hames.requests |= requests
    hames.command(_heartbeat, "heartbeat", "[INTERVAL TEXT]")


async def _heartbeat(session: Session, text: str) -> str:
    """Send a prompt regularly"""
    known = [each.event for each in session.state.schedules.values()]
    if not text and known:
        return "\n".join(f"{each.id} ({each.when}): {one_line(each.text)}" for each in known)
    interval, prompt = timing.split_interval(text)
    await _add_schedule(session, prompt, f"every {interval}", heartbeat=True)
    replaced = (each for each in known if each.id not in session.state.schedules)
    return "\n".join(f"It replaces: {one_line(each.text)}" for each in replaced)


@operations.add("schedule.add", Trait.REPEATABLE | Trait.STARTS_HOST | Trait.DURABLE | Trait.HAS_ID)
async def _add_schedule(
    session: Session,
    text: str,
    when: str,
    id: str = "",
    timezone: str | None = None,
    delivery: ticks.Delivery = "follow_up",
    heartbeat: bool = False,
) -> dict[str, Any]:
    """Add a schedule. A new heartbeat replaces the user's old one in this session."""
    added = ticks.add(
        session, text, when, id=id, timezone=timezone, delivery=delivery, heartbeat=heartbeat
    )
    for old in [each.event for each in session.state.schedules.values()] if heartbeat else ():
        if old.heartbeat and old.owner == "user" and old.id != added["id"]:
            ticks.cancel(session, old.id)
    recover(session.tree)
    return added


@operations.add("schedule.list", Trait.QUERY)
async def _list_schedules(session: Session, descendants: bool = False) -> list[dict[str, Any]]:
    return [
        ticks.describe(each.id, schedule)
        for each in (session.subtree() if descendants else [session])
        for schedule in each.state.schedules.values()
    ]


@operations.add("schedule.update", Trait.REPEATABLE | Trait.STARTS_HOST)
async def _update_schedule(
    session: Session,
    id: str,
    text: str | None = None,
    when: str | None = None,
    paused: bool | None = None,
) -> dict[str, Any]:
    updated = ticks.update(session, id, text=text, when=when, paused=paused)
    if not updated["paused"]:
        recover(session.tree)
    return updated


@operations.add("schedule.cancel")
async def _cancel_schedule(session: Session, id: str) -> str:
    return ticks.cancel(session, id)


# The agent's own heartbeats. It can see the user's, but not change them.


@requests.add("heartbeat.create")
async def _create(
    session: Session, instruction: str, interval: str, delivery: ticks.Delivery = "follow_up"
) -> dict[str, Any]:
    return ticks.add(
        session, instruction, interval, owner="agent", delivery=delivery, heartbeat=True
    )


@requests.add("heartbeat.list")
async def _list(session: Session) -> list[dict[str, Any]]:
    return [ticks.describe(session.id, schedule) for schedule in session.state.schedules.values()]


@requests.add("heartbeat.update")
async def _update(
    session: Session, id: str, instruction: str | None, interval: str | None, paused: bool | None
) -> dict[str, Any]:
    return ticks.update(session, _own(session, id), text=instruction, when=interval, paused=paused)


@requests.add("heartbeat.delete")
async def _delete(session: Session, id: str) -> None:
    ticks.cancel(session, _own(session, id))


def _own(session: Session, id: str) -> str:
    if (event := ticks.find(session, id)).owner != "agent":
        raise UsageError(f"{event.id} is the user's, so only the user can change or cancel it.")
    return event.id
