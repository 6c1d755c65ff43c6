"""Children and the messages between relatives. The host sets the sender and the reach."""

import asyncio
import contextlib
from typing import Any, Literal

from hames.agent import budget, loop, worktrees
from hames.agent.session import Session
from hames.config import HamesError, Thinking, UsageError
from hames.journal import Journal, new_id
from hames.journal import events as e
from hames.sandbox import available
from hames.version import __version__
from hames.wire.messages import Input
from hames.wire.schema import Schema, demand
from hames.wire.text import did_you_mean, one_line
from hames.workspace import create_worktree, remove_worktree

Role = Literal["parent", "child", "sibling"]


async def spawn(
    parent: Session,
    task: str,
    *,
    name: str | None = None,
    model: str | None = None,
    thinking: Thinking | None = None,
    workspace: e.Workspace = "shared",
    caps: e.Caps = e.Caps(),  # noqa: B008 (frozen)
    returns: Schema | None = None,
    context: str | None = None,
    about: str = "",
) -> Session:
    """A child exists once its journal does, with its task in it. All checks come before that."""
    tree, id = parent.tree, new_id()
    _check_spawn(parent, task, name, workspace)
    await budget.require_price(
        parent, tree.endpoint(model) if model else parent.endpoint, caps.max_cost
    )
    worktree = tree.folder.worktree(id)
    try:
        cwd = parent.cwd
        if workspace == "worktree":
            work = asyncio.to_thread(create_worktree, cwd, worktree, tree.hidden)
            making = tree.own(work, report=False)
            try:
                cwd = await asyncio.shield(making)
            finally:
                await asyncio.wait([making])
        missing = await worktrees.what_is_missing(worktree) if workspace == "worktree" else ""
        _check_spawn(parent, task, name, workspace)  # others may have come in between
        first = e.Received(
            new_id(),
            "agent",
            task,
            sender=parent.id,
            rouses=True,
            attached=f"{_attached(about if context else '', returns)}\n{missing}".strip(),
            inputs=(Input("context", context, "pickle"),) if context else (),
            returns=returns,
        )
        start = e.Started(
            version=e.VERSION,
            id=id,
            cwd=str(cwd),
            hames=__version__,
            name=name or f"child-{id[:6]}",
            parent=parent.id,
            model=model,
            thinking=thinking,
            workspace=workspace,
            caps=caps,
        )
        journal = Journal.create(tree.folder.journal(id), tree.redactor, start, first)
    except BaseException:
        if worktree.exists():
            await asyncio.to_thread(remove_worktree, worktree)
        raise
    child = tree.adopt(journal, parent)
    tree.publish(id, journal.state.start)
    tree.publish(id, journal.state.inbox[first.id])
    tree.syncer.note(journal.path)
    loop.wake(child)
    return child


def _attached(about: str, returns: Schema | None) -> str:
    notes = [f"[`context` is {about}]" if about else "", f"[{demand(returns)}]" if returns else ""]
    return "\n".join(filter(None, notes))


def _check_spawn(parent: Session, task: str, name: str | None, workspace: str) -> None:
    settings = parent.settings
    _check_working(parent)
    if not task.strip():
        raise UsageError("The task is empty. Tell the child all that it needs to know.")
    if parent.depth >= settings.max_depth:
        raise UsageError(
            f"A child would be too deep: --max-depth is {settings.max_depth}. Do this part "
            "yourself, or use llm()."
        )
    if len(parent.tree.sessions) > settings.max_children:
        raise UsageError(
            f"This tree holds max_children={settings.max_children} children. Reuse one with "
            ".send(), or delete some."
        )
    if name is not None and (name != one_line(name, 200) or name in ("", "parent")):
        raise UsageError("A name is one line of at most 200 characters, and not 'parent'.")
    if name and any(name == each.state.name for each in parent.children.values()):
        raise UsageError(
            f"You already have a child named {name!r}. Choose another name, or send that one "
            f"more work: await (await rlm.get({name!r})).send(text)."
        )
    if workspace == "worktree" and (parent.read_only or settings.sandbox == "read-only"):
        raise UsageError("You are read-only, so your children cannot have worktrees.")
    if workspace == "read-only" and not available(settings):
        raise UsageError("This machine has no sandbox to keep a child read-only. Use a worktree.")
    budget.admit(parent, turn=False)


def _check_working(session: Session) -> None:
    if session.halting or session.state.held or session.state.removed:
        raise HamesError("This session has been stopped.")


def rename(session: Session, name: str) -> None:
    if not name or name != one_line(name, 200):
        raise UsageError("A name is one line of 1 to 200 characters.")
    siblings = session.parent.children.values() if session.parent else ()
    if any(each.state.name == name and each is not session for each in siblings):
        raise UsageError(f"A sibling is named {name!r} already. Choose another name.")
    session.record(e.Renamed(name))


async def delete(child: Session) -> None:
    """Whoever sent it a message that it has not read is told so."""
    parent = child.parent
    assert parent
    doomed, waiting = list(child.subtree()), set(parent.state.inbox)
    while any(each.task for each in doomed) or any(each.kernel for each in doomed):
        await loop.stop(child, "It was deleted.")
        doomed = list(child.subtree())
    for session in reversed(doomed):
        unread = list(session.state.inbox.values())
        session.record(e.Removed())
        session.tree.sessions.pop(session.id, None)
        for message in unread:
            sender = session.tree.sessions.get(message.sender)
            if sender and sender not in doomed and message.source == "agent" and message.label:
                sender.tell(
                    f"{session.name!r} was deleted, so your message to it was not read: "
                    f"{one_line(message.text, 200)}"
                )
    parent.children.pop(child.id, None)
    for message in list(parent.state.inbox.values()):
        if (message.sender, message.source) == (child.id, "answer") and message.id not in waiting:
            parent.record(e.Withdrawn(message.id))  # that it was stopped is no news
    for session in doomed:
        if session.state.start.workspace == "worktree":
            await worktrees.remove(session)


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
    """Returns once the message is in the receiver's journal. A full inbox makes the sender wait."""
    if not text.strip():
        raise UsageError("The message is empty.")
    from_parent = receiver.parent is sender
    await _wait_for_room(sender, receiver)
    conflicts = await worktrees.prepare(receiver) if from_parent else ""
    _check_working(sender)
    if receiver.state.removed:
        raise UsageError(f"{receiver.name!r} was deleted, so your message was not read.")
    role = "parent" if from_parent else "child" if sender.parent is receiver else "sibling"
    terms = _follow_up_terms(receiver, returns) if from_parent else ""
    id = receiver.receive(
        "agent",
        text,
        sender=sender.id,
        label="Message from your " + ("parent" if from_parent else f"{role} {sender.name!r}"),
        delivery=delivery,
        rouses=from_parent,
        returns=returns if from_parent else None,
        attached=f"{conflicts}\n{terms}".strip(),
    )
    return {"id": id, "to": receiver.name, "status": "held" if receiver.state.held else "queued"}


def _follow_up_terms(child: Session, returns: Schema | None) -> str:
    if returns is None and child.state.returns and not child.task:
        return "[Answer in plain text, or by the earlier schema if that suits this message.]"
    return _attached("", returns)


async def _wait_for_room(sender: Session, receiver: Session) -> None:
    """A receiver that itself waits for agents cannot read, so waiting for it could deadlock.

    Then the sender is only slowed, the more the fuller the inbox is.
    """
    sender.waits += 1
    try:
        while receiver.halting:
            await receiver.rested.wait()
        while (excess := _unread(receiver) - receiver.settings.inbox_limit) >= 0:
            sender.give_slot()
            receiver.inbox_moved.clear()
            stuck = receiver.waits or not receiver.task
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(excess / 2000, 1) if stuck else 0.25):
                    await receiver.inbox_moved.wait()
            if stuck:
                return
    finally:
        sender.waits -= 1


def _unread(session: Session) -> int:
    return sum(message.source == "agent" for message in session.state.inbox.values())
