"""One model turn: the request, and what to do about a reply that cannot be used."""

import re
import time

from hames.agent import calls, kernels
from hames.agent.budget import LimitReached
from hames.agent.prompt import system_prompt
from hames.agent.session import Session
from hames.agent.step import used_tokens
from hames.agent.tools import tools_for
from hames.config import HamesError
from hames.journal import events as e
from hames.journal import text_tokens
from hames.models import Assistant, ModelError, Reply, Request

SMALLEST_WINDOW = 2000

_QUOTED = re.compile(r"(?<!`)`[^`\n]+`")  # an answer may well talk about such tags
_TAGGED_CALL = re.compile(
    r"(<tool_call>|<function[=_ ]|<invoke |\[TOOL_CALLS\]|<\|python_tag\|>|tool.calls?.begin"
    r'|<\|tool_call|to=functions\.|<ipython|"(name|tool)":\s*"ipython")(?=[\s\S]{0,300}?'
    r'(ipython|"code"|=code))'
)


class UnusableReply(HamesError):
    pass


async def learn_window(session: Session) -> None:
    """A small first request need not wait for the model to be looked up."""
    size = used_tokens(session.view) + 1000 * len(session.state.inbox)
    facts = await session.tree.models.describe(session.settings, session.endpoint, size)
    session.window = min(facts.context_window, session.state.window or facts.context_window)


async def ask(session: Session) -> bool:
    """Returns whether a reply was journaled."""
    view, settings, began = session.view, session.settings, time.monotonic()
    session.activity = "thinking"
    kernels.warm_up(session)
    request = Request(
        session=session.id,
        purpose="turn",
        system=system_prompt(settings),
        messages=view.messages,
        tools=tools_for(settings),
        thinking=session.thinking,
        room=max(session.window - used_tokens(view), 256),
    )
    _record_equipment(session.tree.root, request)
    try:
        reply = await calls.call(session, session.endpoint, request)
    except calls.SettingsChanged:
        return False
    except ModelError as error:
        if error.kind != "overflow":
            raise
        _overflowed(session, str(error), error.window)
        return False
    seconds = round(time.monotonic() - began, 3)
    _notice_silent_cap(session, reply)
    session.record(
        e.Replied(reply.message, reply.usage, reply.model, reply.stop, seconds, reply.id)
    )
    _review(session, reply)
    return True


def correct(session: Session, request: str, failure: str) -> None:
    """Ask the model to mend its reply, or give up with `failure` once it has had its chances."""
    if session.state.corrections >= session.settings.corrections:
        raise UnusableReply(f"{failure} (corrections={session.settings.corrections} is used up).")
    session.tell(request, corrects=True)


def _record_equipment(root: Session, request: Request) -> None:
    """With this, the journals hold all that each request said."""
    old, now = root.state.equipped, (request.system, request.tools, root.settings.tool_mode)
    if not old or (old.system, old.tools, old.tool_mode) != now:
        root.record(e.Equipped(*now))


def _review(session: Session, reply: Reply) -> None:
    message, state = reply.message, session.state
    if reply.stop == "refusal":
        raise UnusableReply(f"{reply.model} refused to go on. {message.text}".strip())
    if message.calls:
        return
    if reply.stop == "length":
        usage, capped = reply.usage, session.settings.max_output_tokens
        if usage.output_tokens < 256 and usage.tokens > 2 * SMALLEST_WINDOW and not capped:
            _overflowed(session, "The reply was cut off at once.", usage.tokens)
        correct(
            session,
            "Your reply was cut off by the length limit, and nothing in it ran. Go on with the "
            "task in smaller steps. If that was your final answer, give it again, but shorter.",
            "The model's replies keep being cut off. Raise max_output_tokens or the context window",
        )
    elif reply.stop == "lost_call":
        correct(
            session,
            "Your reply announced a tool call, but none arrived, so nothing ran. Make the call "
            "again. If you meant to finish, give your final answer.",
            "The server keeps announcing tool calls that it does not send. Check its tool call "
            "parser, or try --tool-mode text",
        )
    elif session.settings.tool_mode == "native" and _TAGGED_CALL.search(
        _QUOTED.sub("", f"{message.text}\n{message.reasoning}")
    ):
        correct(
            session,
            "That looks like a tool call written out as text, so nothing ran. Make it a real call "
            "of the tool. If you meant to finish, give your answer without it.",
            "The model writes its tool calls as text. Try --tool-mode text",
        )
    elif not (message.text.strip() or state.answered or state.inbox or _waits(session)):
        correct(
            session,
            "Your reply was empty. Go on with the task, or give your final answer.",
            "The model keeps sending empty replies",
        )


def _waits(session: Session) -> bool:
    return bool(session.working) or any(job.wakes for job in session.state.jobs.values())


def _overflowed(session: Session, cause: str, stated: int | None) -> None:
    """Each refusal shrinks the window that we assume, so the attempts are bounded."""
    if not session.settings.compaction:
        raise LimitReached(f"The context is full, and compaction is off. {cause}")
    guess = max(min(session.window, used_tokens(session.view)) * 3 // 4, session.window // 16)
    window = stated if stated and stated < session.window else guess
    if window < SMALLEST_WINDOW:
        raise HamesError(
            f"The context does not fit even after compaction. {cause} Use a model with a larger "
            "window, raise the server's limit, or shorten AGENTS.md."
        )
    session.record(e.CompactionAsked(window=window))


def _notice_silent_cap(session: Session, reply: Reply) -> None:
    """Some local servers cut the input to a small window and say nothing."""
    read, sent = reply.usage.input_tokens, session.view.estimate + 1000
    at_a_round_size = any(0 <= size - read <= size // 50 for size in (2048, 4096, 8192, 16384))
    if session.told_of_cap or read < 1000 or read > sent * (0.7 if at_a_round_size else 0.35):
        return
    replies = (m for m in session.view.messages if isinstance(m, Assistant))
    sent -= sum(text_tokens(m.reasoning) for m in replies)  # servers may leave it out
    if read < sent * (0.7 if at_a_round_size else 0.35) and read <= 32768:
        session.told_of_cap = True
        session.notice(
            f"The server counted {read} input tokens, of about {sent * 3 // 4} sent. It probably "
            "has a small context window and silently drops the rest, so the model loses track. "
            "Raise the server's window (Ollama: OLLAMA_CONTEXT_LENGTH; llama.cpp: --ctx-size), or "
            "state it with --context-window.",
            "warning",
        )
