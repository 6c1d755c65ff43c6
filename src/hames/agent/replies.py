"""Handle a reply that makes no call but may not be an answer either."""

from msgspec.structs import replace

from hames.agent.policy import UnusableReply, may_correct
from hames.agent.prompt_style import style_of, switch_to_text
from hames.agent.session import Session
from hames.agent.tools import language_of
from hames.journal import events as e
from hames.journal import new_id
from hames.models import Call, Reply, Request
from hames.models.adapter import encode
from hames.models.text_mode import meant_to_run
from hames.models.written_calls import find_written_call

_MOST_FAILED_CALLS = 3  # in one session, before native calls are given up


def read_calls(reply: Reply, request: Request) -> tuple[Reply, e.Concern]:
    """Make real calls of those that were written as text, and drop any guess at their result.

    Returns the reply to journal, and "call" or "code" if it tried a call that cannot be run.
    """
    message = reply.message
    if message.calls or reply.stop == "refusal":
        return reply, ""
    if written := find_written_call(message.text, request.tools):
        usable = written.calls if reply.stop != "length" else []
        calls = tuple(Call(f"call_{new_id()}", n, encode(given).decode()) for n, given in usable)
        text = message.text[: written.start if calls else written.end].rstrip()
        message = replace(message, text=text, calls=calls, replay=())
        return replace(reply, message=message, stop="end" if calls else reply.stop), "call"
    if not message.text.strip() and find_written_call(message.reasoning, request.tools):
        return reply, "call"
    if not request.as_text and (end := meant_to_run(message.text, request.tools[0].name)):
        return replace(reply, message=replace(message, text=message.text[:end], replay=())), "code"
    return reply, ""


async def review(session: Session, reply: Reply, tried: e.Concern) -> None:
    """Put a correction or a question in the inbox, unless the reply stands as it is."""
    message, state = reply.message, session.state
    if reply.stop == "refusal":
        raise UnusableReply(f"{reply.refusal} {message.text}".strip())
    if message.calls:
        return
    if reply.stop == "length":
        shorter = "Use less code, without comments" if "```" in message.text else "Be brief"
        correct(
            session,
            "Your reply was cut off by the length limit, and nothing in it ran. Go on with the "
            "task in smaller steps. If that was your final answer, give it again, but shorter."
            if not style_of(session).lean
            else f"Your reply was too long, so it was cut off and nothing in it ran. {shorter}.",
            "The model's replies keep being cut off. Raise max_output_tokens or the context window",
        )
    elif reply.stop == "lost_call":
        _failed_call(
            session,
            "Your reply announced a tool call, but none arrived, so nothing ran.",
            "The server keeps announcing tool calls that it does not send.",
        )
    elif tried == "call":
        _failed_call(
            session,
            "That looks like a tool call written out as text, so nothing ran.",
            "The model keeps writing its tool calls as text.",
            concern="call",
        )
    elif tried == "code":
        _failed_call(
            session,
            "Code in a reply is not run, so nothing ran. If it is only for show, say so after it.",
            "The model keeps writing its cells into its replies.",
        )
    elif not (state.answered or state.inbox or session.awaits_others):
        if message.text.strip():
            for hook in session.tree.hooks.on_answer:
                await hook(session, message.text)
        else:
            correct(
                session,
                "Your reply was empty. Go on with the task, or give your final answer.",
                "The model keeps sending empty replies",
            )


def correct(session: Session, request: str, failure: str, concern: e.Concern = "") -> None:
    """Ask the model to fix its reply, or give up with `failure` once it has had its chances."""
    if not may_correct(session.state, session.settings):
        raise UnusableReply(f"{failure} (corrections={session.settings.corrections} is used up).")
    session.tell(request, corrects=True, concern=concern)


def _failed_call(session: Session, told: str, cause: str, concern: e.Concern = "code") -> None:
    state = session.state
    again = state.corrections and state.failed_calls
    if again or state.failed_calls + 1 >= _MOST_FAILED_CALLS:
        switch_to_text(session, cause)
    if style_of(session).as_text:
        how = f"Write the code in a fenced {language_of(session.settings)} block, and stop there."
        remedy = ""
    else:
        how = "Make a real call of the tool. If you meant to finish, give your final answer."
        remedy = " Check the server's tool call parser, or try --tool-mode text"
    correct(session, f"{told} {how}", f"{cause}{remedy}".rstrip("."), concern)
