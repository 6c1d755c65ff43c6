"""Messages between relatives. The host names the sender, and limits whom it can address."""

import asyncio
from typing import Any, Literal

from hames.agent import Session
from hames.base.waiting import wait_until_set
from hames.config import UsageError
from hames.features.family import worktrees
from hames.features.family.children import attached_notes, check_working
from hames.wire.schema import Schema
from hames.wire.text import did_you_mean

Role = Literal["parent", "child", "sibling"]


def inbox_signal(session: Session) -> asyncio.Event:
    """Set when the session's inbox may have room again."""
    return asyncio.Event()


def relatives(session: Session, role: Role | None = None) -> dict[Session, Role]:
    found: dict[Session, Role] = {}
    if role in (None, "child"):
        found |= dict.fromkeys(session.children.values(), "child")
    if session.parent and role in (None, "sibling"):
        found |= {
            each: "sibling" for each in session.parent.children.values() if each is not session
        }
    if session.parent and role in (None, "parent"):
        found[session.parent] = "parent"
    return found


def find(session: Session, to: str | None, role: Role | None = None) -> Session:
    """A relative by name or id. With neither name nor role, the parent."""
    if role in (None, "child") and to in session.children:
        return session.children[to]
    if to in (None, "parent") and role is None:
        role = "parent"
    family = list(relatives(session, role))
    named = to and not (role == "parent" and to == "parent")
    matches = [each for each in family if to in (each.id, each.state.name)] if named else family
    if len(matches) == 1:
        return matches[0]
    names = [each.name for each in family]
    if not matches:
        what = f"{role or 'parent, child or sibling'}{f' named {to!r}' if named else ''}"
        known = f" You can reach: {', '.join(names[:30])}." if names else ""
        raise UsageError(f"You have no {what}.{did_you_mean(to or '', names)}{known}")
    raise UsageError(f"That could be any of {', '.join(names[:30])}. Give a role and a name.")


async def send(
    sender: Session,
    receiver: Session,
    text: str,
    delivery: Literal["steer", "follow_up"],
    returns: Schema | None = None,
) -> dict[str, Any]:
    """Put a message in the receiver's journal. A full inbox makes the sender wait."""
    if not text.strip():
        raise UsageError("The message is empty.")
    from_parent = receiver.parent is sender
    await _wait_for_room(sender, receiver)
    conflicts = await worktrees.prepare(receiver) if from_parent else ""
    check_working(sender)
    if receiver.state.removed:
        raise UsageError(f"{receiver.name!r} was deleted, so your message was not read.")
    role = "parent" if from_parent else "child" if sender.parent is receiver else "sibling"
    schema_note = _schema_note(receiver, returns) if from_parent else ""
    id = receiver.receive(
        "agent",
        text,
        sender=sender.id,
        label="Message from your " + ("parent" if from_parent else f"{role} {sender.name!r}"),
        delivery=delivery,
        wakes_stopped=from_parent,
        returns=returns if from_parent else None,
        attached=f"{conflicts}\n{schema_note}".strip(),
    )
    return {"id": id, "to": receiver.name, "status": "held" if receiver.state.held else "queued"}


def _schema_note(child: Session, returns: Schema | None) -> str:
    if returns is None and child.state.returns and not child.runner.task:
        return "[Answer in plain text, or by the earlier schema if that suits this message.]"
    return attached_notes("", returns)


async def _wait_for_room(sender: Session, receiver: Session) -> None:
    """Wait while the receiver's inbox is full.

    A receiver that itself waits for agents cannot read, so that could deadlock. Then the sender is
    only slowed, in proportion to the excess.
    """
    inbox_moved = receiver.part(inbox_signal)
    with sender.runner.waiting_for_agents():
        while receiver.runner.halting:
            await receiver.runner.rested.wait()
        while (excess := _unread(receiver) - receiver.settings.inbox_limit) >= 0:
            sender.runner.give_slot()
            inbox_moved.clear()
            stuck = receiver.runner.waits or not receiver.runner.task
            await wait_until_set(inbox_moved, min(excess / 2000, 1) if stuck else 0.25)
            if stuck:
                return


def _unread(session: Session) -> int:
    return sum(message.source == "agent" for message in session.state.inbox.values())
