"""Start and delete children."""

import asyncio
import itertools
from functools import partial

from hames.agent import Session, budget, loop
from hames.config import HamesError, Thinking, UsageError
from hames.features.contracts import Children
from hames.features.family import worktrees
from hames.journal import Journal, new_id
from hames.journal import events as e
from hames.sandbox import available
from hames.version import __version__
from hames.wire.messages import Input
from hames.wire.schema import Schema, demand
from hames.wire.text import one_line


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
    """Start a child. All checks come first, because it exists as soon as its journal does."""
    tree = parent.tree
    id = new_id()
    _check_spawn(parent, task, name, workspace)
    await budget.require_price(
        parent, tree.endpoint(model) if model else parent.endpoint, caps.max_cost
    )
    worktree = tree.folder.worktree(id)
    try:
        cwd = parent.cwd
        if workspace == "worktree":
            from hames.workspace import create_worktree

            create = partial(create_worktree, cwd, worktree, tree.hidden, tree.home)
            cwd = await tree.tasks.in_thread(create)
        missing = await worktrees.what_is_missing(worktree) if workspace == "worktree" else ""
        _check_spawn(parent, task, name, workspace)  # others may have come in between
        first = e.Received(
            new_id(),
            "agent",
            task,
            sender=parent.id,
            wakes_stopped=True,
            attached=f"{attached_notes(about if context else '', returns)}\n{missing}".strip(),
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
            from hames.workspace import remove_worktree

            await asyncio.to_thread(remove_worktree, worktree)
        raise
    child = tree.adopt(journal, parent)
    tree.publish(id, journal.state.start)
    tree.publish(id, journal.state.inbox[first.id])
    tree.syncer.note(journal.path)
    tree.wake(child)
    return child


class UsersChildren(Children):
    async def start_for_user(self, role: str, model: str | None = None) -> Session:
        tree, root = self.tree, self.tree.root
        if not available(tree.settings):
            raise UsageError(f"This machine has no sandbox to keep a {role} read-only.")
        await budget.require_price(root, tree.endpoint(model))
        budget.admit(root, turn=True)
        taken = {child.name for child in root.children.values()}
        start = e.Started(
            version=e.VERSION,
            id=new_id(),
            cwd=str(root.cwd),
            hames=__version__,
            name=next(name for n in itertools.count(1) if (name := f"{role}-{n}") not in taken),
            parent=root.id,
            model=model,
            workspace="read-only",
            for_user=True,
        )
        journal = Journal.create(tree.folder.journal(start.id), tree.redactor, start)
        child = tree.adopt(journal, root)
        tree.publish(child.id, journal.state.start)
        return child


def attached_notes(about: str, returns: Schema | None) -> str:
    notes = [f"[`context` is {about}]" if about else "", f"[{demand(returns)}]" if returns else ""]
    return "\n".join(filter(None, notes))


def _check_spawn(parent: Session, task: str, name: str | None, workspace: str) -> None:
    settings = parent.settings
    check_working(parent)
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
        refusal = "You are read-only, so your children cannot have worktrees."
        raise UsageError(parent.with_reason(refusal))
    if workspace == "read-only" and not available(settings):
        raise UsageError("This machine has no sandbox to keep a child read-only. Use a worktree.")
    budget.admit(parent, turn=False)


def check_working(session: Session) -> None:
    if session.runner.halting or session.state.held or session.state.removed:
        raise HamesError("This session has been stopped.")


async def delete(child: Session) -> None:
    """Delete a child and its descendants, and tell the senders of their unread messages."""
    parent = child.parent
    assert parent
    deleted = list(child.subtree())
    waiting = set(parent.state.inbox)
    while any(each.runner.task for each in deleted) or any(each.kernel.current for each in deleted):
        await loop.stop(child, "It was deleted.")
        deleted = list(child.subtree())
    for session in reversed(deleted):
        unread = list(session.state.inbox.values())
        session.record(e.Removed())
        session.tree.sessions.pop(session.id, None)
        for message in unread:
            sender = session.tree.sessions.get(message.sender)
            if sender and sender not in deleted and message.source == "agent" and message.label:
                sender.tell(
                    f"{session.name!r} was deleted, so your message to it was not read: "
                    f"{one_line(message.text, 200)}"
                )
    parent.children.pop(child.id, None)
    for message in list(parent.state.inbox.values()):
        if (message.sender, message.source) == (child.id, "answer") and message.id not in waiting:
            parent.record(e.Withdrawn(message.id))  # the parent knows that it stopped the child
    for session in deleted:
        if session.state.start.workspace == "worktree":
            await worktrees.remove(session)
