"""Run one model turn, and learn the context window's size from its reply."""

import time

from msgspec.structs import replace

from hames.agent import calls, kernels, replies
from hames.agent.policy import SMALLEST_WINDOW, LimitReached, used_tokens, window_after_overflow
from hames.agent.prompt import system_prompt
from hames.agent.prompt_style import style_of, switch_to_text
from hames.agent.session import Session
from hames.agent.tools import tools_for
from hames.config import HamesError
from hames.journal import events as e
from hames.journal import text_tokens
from hames.models import Assistant, Garbled, ModelError, NoTools, Reply, Request

_SILENT_CAP = "silent cap"
_LARGE_WINDOW = 100_000  # often a default, or the model's own where its server allows less


async def learn_window(session: Session) -> None:
    """Set `session.window`. A small first request does not wait for the model's lookup."""
    size = used_tokens(session.view) + 1000 * len(session.state.inbox)
    facts = await session.tree.models.describe(session.settings, session.endpoint, size)
    session.window = min(facts.context_window, session.state.window or facts.context_window)


async def ask(session: Session) -> bool:
    """Ask the model. Returns whether a reply was journaled."""
    view, settings = session.view, session.settings
    began = time.monotonic()
    kernels.warm_up(session)
    style = style_of(session)
    request = Request(
        session=session.id,
        purpose="turn",
        system=system_prompt(settings, style),
        messages=view.messages,
        tools=tools_for(settings),
        thinking=session.thinking,
        room=max(session.window - used_tokens(view), 256),
        as_text=style.as_text,
        must_call=session.state.must_call and not session.endpoint.official,
    )
    _record_prompt_and_tools(session, request)
    try:
        reply = await calls.call(session, session.endpoint, request)
    except calls.SettingsChanged:
        return False
    except ModelError as error:
        if isinstance(error, NoTools | Garbled) and switch_to_text(
            session, f"The server cannot take {session.endpoint.name}'s tool calls."
        ):
            return False
        if error.kind != "overflow":
            raise
        _overflowed(session, str(error), error.window)
        return False
    seconds = round(time.monotonic() - began, 3)
    _notice_silent_cap(session, reply)
    reply, tried = replies.read_calls(reply, request)
    session.record(
        e.Replied(
            reply.message, reply.usage, reply.model, reply.stop, seconds, reply.id, reply.version
        )
    )
    usage, capped = reply.usage, settings.max_output_tokens
    at_once = usage.output_tokens < 256 and usage.tokens > 2 * SMALLEST_WINDOW and not capped
    # With room left in a window that is known, the cap is the server's own.
    may_be_full = session.window >= _LARGE_WINDOW or usage.tokens > session.window * 0.9
    if reply.stop == "length" and at_once and may_be_full:
        _overflowed(session, "The reply was cut off at once.", usage.tokens)
    await replies.review(session, reply, tried)
    return True


def _record_prompt_and_tools(session: Session, request: Request) -> None:
    """Journal the base prompt and tools when they change. A child like the root needs none."""
    now = e.Equipped(request.system, request.tools, "text" if request.as_text else "native")
    root = session.tree.root
    like_root = not session.state.equipped and style_of(session) == style_of(root)
    owner = root if like_root else session
    if not owner.state.equipped or replace(owner.state.equipped, seq=-1, time=0.0) != now:
        owner.record(now)


def _overflowed(session: Session, cause: str, stated: int | None) -> None:
    if not session.settings.compaction:
        raise LimitReached(f"The context is full, and compaction is off. {cause}")
    if not (window := window_after_overflow(session.window, used_tokens(session.view), stated)):
        raise HamesError(
            f"The context does not fit even after compaction. {cause} Use a model with a larger "
            "window, raise the server's limit, or shorten AGENTS.md."
        )
    session.record(e.CompactionAsked(window=window))


def _notice_silent_cap(session: Session, reply: Reply) -> None:
    """Warn if the server seems to cut the input silently, as some local ones do."""
    read = reply.usage.input_tokens
    sent = session.view.estimate + 1000
    if _SILENT_CAP in session.noticed or not 1000 <= read <= min(sent * 0.7, 32768):
        return
    at_a_round_size = any(0 <= size - read <= size // 50 for size in (2048, 4096, 8192, 16384))
    replies = (m for m in session.view.messages if isinstance(m, Assistant))
    sent -= sum(text_tokens(m.reasoning) for m in replies)  # servers may leave it out
    if read < sent * (0.7 if at_a_round_size else 0.35):
        session.noticed.add(_SILENT_CAP)
        session.notice(
            f"The server counted {read} input tokens, of about {sent * 3 // 4} sent. It probably "
            "has a small context window and silently drops the rest, so the model loses track. "
            "Raise the server's window (Ollama: OLLAMA_CONTEXT_LENGTH; llama.cpp: --ctx-size), or "
            "state it with --context-window.",
            "warning",
        )
