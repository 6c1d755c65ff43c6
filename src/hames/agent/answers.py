"""How a run ends, and how a child's answer reaches its parent exactly once."""

from typing import Any

from msgspec.structs import replace

from hames.agent import checker, recording, replies
from hames.agent.explanation import explanation
from hames.agent.session import Session
from hames.config import HamesError
from hames.journal import events as e
from hames.wire.messages import Answer
from hames.wire.schema import demand


class ChildFailed(HamesError):
    pass


async def finish(session: Session) -> None:
    """The turn is over and nothing is pending. The answer stands if it has the right shape."""
    state, text = session.state, session.view.last_text
    if reply := session.journal.unredacted(e.Replied):  # a parent's cell may write the answer
        text = reply.message.text
    if state.goal and state.goal.status == "blocked":
        why = f"The goal is blocked. {state.goal.reason}".strip()
        end(session, e.Ended("blocked", f"{text}\n\n{why}".strip()))
    elif state.answered:
        end(session, e.Ended("done", text, state.answered.answer, state.answered.checked))
    elif state.returns:
        try:
            value = await checker.parse_answer(session.tree, text, state.returns)
        except ValueError as problem:
            if state.insist:
                replies.correct(
                    session,
                    f"Your answer does not fit: {problem}. {demand(state.returns)}",
                    f"The answer does not fit the schema that was asked for: {problem}",
                )
            else:
                end(session, _in_words(session, text))
        else:
            end(session, e.Ended("done", text, Answer(data=value), checked=True))
    else:
        end(session, _in_words(session, text))


def _in_words(session: Session, text: str) -> e.Ended:
    """A word to a sibling does not replace the value that the parent asked for."""
    last = session.journal.unredacted(e.Ended) or session.state.outcome
    if last and last.answer and not session.state.asked:
        return e.Ended("done", text, last.answer, last.checked)
    return e.Ended("done", text)


def end(session: Session, ending: e.Ended) -> None:
    if ending.status in ("limit", "gate_failed", "blocked") and not ending.paused:
        said = explanation(session, ending.text)
        ending = replace(ending, text=f"{ending.text}\n\n{said}".strip())
    session.record(ending)
    report(session)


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
    parent.receive(
        "answer",
        text.strip(),
        id=_report_id(child),
        delivery="follow_up",
        sender=child.id,
        label=f"Child {child.name!r} {verb}",
        answer_seq=outcome.seq,
    )


async def wait_for(parent: Session, child: Session) -> None:
    """Wait for the child to rest, without holding a slot that it may need."""
    asking = parent.state.running
    parent.waits += 1
    try:
        while child.task:
            parent.give_slot()
            async with recording.waiting(parent, asking.cell if asking else 0):
                await child.rested.wait()
    finally:
        parent.waits -= 1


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
        "read_only": child.read_only and not parent.read_only,
    }


def _report_id(child: Session) -> str:
    assert child.state.outcome
    return f"{child.id}-{child.state.outcome.seq}"
