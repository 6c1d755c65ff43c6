"""Deliver a child's answer to its parent exactly once."""

from typing import Any

from hames.agent import Session
from hames.config import HamesError
from hames.journal import events as e


class ChildFailed(HamesError):
    pass


def report(child: Session) -> None:
    """Put the child's last outcome in its parent's inbox, unless it has been there already."""
    parent, outcome = child.parent, child.state.outcome
    if not parent or not outcome or outcome.paused or child.state.removed:
        return
    if parent.state.reported.get(child.id, 0) >= outcome.seq:
        return
    text = outcome.text
    if outcome.answer and outcome.answer.file:
        text += f"\nIts value is {outcome.answer.preview}. To get it: "
        text += f"await (await rlm.get({child.name!r})).result()"
    verb = "answered" if outcome.status == "done" else f"ended without an answer ({outcome.status})"
    for_user = child.state.start.for_user and child.state.asked_by == "user"
    whose = ", which the user started for themselves," if for_user else ""
    parent.receive(
        "answer",
        text.strip(),
        id=_report_id(child),
        delivery="passive" if for_user else "follow_up",
        sender=child.id,
        label=f"Child {child.name!r}{whose} {verb}",
        answer_seq=outcome.seq,
    )


async def wait_for(parent: Session, child: Session) -> None:
    """Wait for the child to rest, without holding a slot that it may need."""
    with parent.runner.waiting_for_agents():
        while child.runner.task:
            parent.runner.give_slot()
            async with parent.tree.hooks.working(parent, "wait"):
                await child.runner.rested.wait()


async def result(parent: Session, child: Session) -> dict[str, Any]:
    """Wait for the child to rest. An answer that a cell takes does not come as a message too."""
    asking = parent.state.running
    await wait_for(parent, child)
    outcome = child.state.outcome
    if child.state.removed or outcome is None:
        raise ChildFailed(f"Child {child.name!r} was deleted.")
    # A background task that outlived its cell shows the model nothing, so the message stands.
    if asking and parent.state.running is asking and _report_id(child) in parent.state.inbox:
        parent.record(e.Withdrawn(_report_id(child)))
    if outcome.status != "done":
        remedy = "" if outcome.status == "limit" else "Its .send(text) makes it go on. "
        raise ChildFailed(
            f"Child {child.name!r} ended without an answer ({outcome.status}): {outcome.text} "
            f"{remedy}Other children's .result() can be asked again."
        )
    outcome = child.journal.unredacted(e.Ended) or outcome
    return {
        "text": outcome.text,
        "answer": outcome.answer,
        "checked": outcome.checked,
        "read_only": child.always_read_only and not parent.always_read_only,
    }


def _report_id(child: Session) -> str:
    assert child.state.outcome
    return f"{child.id}-{child.state.outcome.seq}"
