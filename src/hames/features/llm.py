"""`llm()` in the kernel: a plain model call, with no tools and no session."""

import asyncio
from typing import Any

from hames.agent import Hames, Session, budget, calls, checker, loop
from hames.config import HamesError, Thinking, UsageError
from hames.config.redaction import REDACTED
from hames.models import ModelError
from hames.wire.schema import Schema, demand
from hames.wire.text import clip, one_line


def setup(hames: Hames) -> None:
    hames.requests.add("llm.check")(_llm_check)
    hames.requests.add("llm")(_llm)


def _slots(session: Session) -> asyncio.Semaphore:
    return asyncio.Semaphore(session.settings.llm_concurrency)


async def _llm_check(session: Session, model: str | None, thinking: Thinking | None) -> None:
    if not session.settings.llm:
        raise UsageError("llm is switched off in this session.")
    await budget.require_price(session, calls.side_endpoint(session, model))


async def _llm(
    session: Session,
    prompt: str,
    schema: Schema | None,
    system: str,
    model: str | None,
    thinking: Thinking | None,
) -> Any:
    await _llm_check(session, model, thinking)
    asked = prompt = f"{prompt}\n\n{demand(schema)}" if schema else prompt
    for _ in range(session.settings.corrections + 1):
        try:
            async with session.part(_slots):
                reply = await calls.side_call(
                    session, "llm", asked, system=system, model=model, thinking=thinking
                )
        except calls.IncompleteReply as error:
            remedy = "Ask for less at once." if error.reply.stop == "length" else ""
            raise HamesError(f"{error}\n{remedy}".strip()) from None
        except ModelError as error:
            if error.kind == "quota":
                loop.fail(session, error)
            if error.kind == "overflow":
                raise HamesError(f"The prompt is too long; split it. {error}") from None
            raise
        text = _unmasked(session, f"{system}\n{prompt}", reply.message.text)
        try:
            return await checker.parse_answer(session.tree, text, schema) if schema else text
        except checker.TooCostly as error:
            raise HamesError(f"The reply may not fit returns=: {error}.") from None
        except ValueError as error:
            problem = str(error)
        asked = f"{prompt}\n\nThis answer did not fit ({problem}):\n{clip(text, 1000)}\nTry again."
    raise HamesError(f"The reply does not fit returns=, {problem}. It was: {one_line(text, 200)}")


def _unmasked(session: Session, prompt: str, reply: str) -> str:
    """Put the secret that the cell's prompt held back into the reply."""
    if REDACTED not in reply or not (hidden := session.tree.redactor.secrets_in(prompt)):
        return reply
    if len(hidden) == 1 and REDACTED not in prompt:
        return reply.replace(REDACTED, hidden[0])
    raise UsageError(
        f"hames sent this prompt with {REDACTED} for its secrets, and cannot tell which one the "
        "reply repeats. Put placeholders of your own in the prompt, and swap them back after."
    )
