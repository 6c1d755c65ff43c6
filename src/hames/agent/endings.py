"""End a run: with its answer, or because an objection cannot be met."""

from msgspec.structs import replace

from hames.agent import checker, policy, replies
from hames.agent.explanation import explanation
from hames.agent.policy import Objection
from hames.agent.session import Session
from hames.journal import events as e
from hames.wire.messages import Answer
from hames.wire.schema import demand


async def may_finish(session: Session) -> bool:
    """Ask the hooks. If one objects, the root is sent on or its run is ended."""
    for hook in () if session.parent else session.tree.hooks.before_finish:
        if objection := await hook(session):
            if isinstance(objection, str):
                mark = f" {session.view.work}"
                stalled, unmet = mark == session.state.mark, f"A hook objects: {objection}"
                objection = Objection(objection, mark=mark, stalled=stalled, unmet=unmet)
            _apply_objection(session, objection)
            return False
        if session.questions:  # the hook has asked the user
            return False
    return True


def _apply_objection(root: Session, objection: Objection) -> None:
    if objection.blocked:
        end(root, e.Ended("blocked", f"{_last_text(root)}\n\n{objection.advice}".strip()))
    elif reason := policy.reason_to_give_up(root.state, root.settings, objection):
        if objection.on_giving_up:
            objection.on_giving_up(reason)
        end(root, policy.ending_after(objection, reason))
    else:
        root.record(e.Continued(objection.mark, objection.stalled))
        root.tell(f"{objection.failure}\n\n{objection.advice}".strip())


def _last_text(session: Session) -> str:
    """The last reply with its secrets, since a parent's cell may write it to a file."""
    reply = session.journal.unredacted(e.Replied)
    return reply.message.text if reply else session.view.last_text


async def finish(session: Session) -> None:
    """End the run with its answer, or ask for a correction if that does not fit the schema."""
    state = session.state
    text = _last_text(session)
    if state.answered:
        end(session, e.Ended("done", text, state.answered.answer, state.answered.checked))
    elif state.returns:
        try:
            value = await checker.parse_answer(session.tree, text, state.returns)
        except ValueError as problem:
            if state.schema_required:
                replies.correct(
                    session,
                    f"Your answer does not fit: {problem}. {demand(state.returns)}",
                    f"The answer does not fit the schema that was asked for: {problem}",
                )
            else:
                end(session, _text_ending(session, text))
        else:
            end(session, e.Ended("done", text, Answer(data=value), checked=True))
    else:
        end(session, _text_ending(session, text))


def _text_ending(session: Session, text: str) -> e.Ended:
    """End with text. Unless the parent asked again, the earlier value is kept."""
    last = session.journal.unredacted(e.Ended) or session.state.outcome
    if last and last.answer and not session.state.asked:
        return e.Ended("done", text, last.answer, last.checked)
    return e.Ended("done", text)


def end(session: Session, ending: e.Ended) -> None:
    if ending.status in ("limit", "gate_failed", "blocked") and not ending.paused:
        said = explanation(session, ending.text)
        ending = replace(ending, text=f"{ending.text}\n\n{said}".strip())
    requests = session.state.requests
    if ending.status == "done" and not requests.has_task:
        since = f"It has since answered only a scheduled prompt: {ending.text}"
        if failed := requests.failure:
            ending = e.Ended(failed.status, f"{failed.text}\n\n{since}", failure=failed.failure)
        elif requests.was_interrupted and requests.answers_a_tick:
            ending = replace(ending, text=f"Its task was interrupted. {since}")
    if ending.status == "error" and not requests.has_task and (why := session.state.blocked):
        ending = replace(ending, text=f"{ending.text}\n\nIts task is still blocked. {why}")
    if session.state.compaction and ending.status == "interrupted" and not ending.paused:
        session.notice("The context has not been compacted.")
    session.record(ending)
