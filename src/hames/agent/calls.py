"""Every model call goes through here, to be admitted by the budget and charged to its session."""

import time
from typing import Literal

from hames.agent import budget
from hames.agent.session import Session
from hames.config import HamesError, Thinking
from hames.journal import events as e
from hames.journal import text_tokens
from hames.models import Endpoint, ModelError, Purpose, Reply, Request, Usage, User


class _Watcher:
    def __init__(self, session: Session, purpose: Purpose, for_user: bool) -> None:
        self.session, self.purpose = session, purpose
        self.counted = False
        self.from_cell = purpose == "llm" and not for_user

    def admit(self) -> None:
        session = self.session
        if session.halting or (self.from_cell and session.state.held):
            raise HamesError("This session has been stopped.")
        first_try = self.purpose == "turn" and not self.counted
        budget.admit(session, turn=first_try)
        if first_try:
            self.counted = True
            session.count(Usage(), turns=1)

    def delta(self, kind: Literal["text", "reasoning", "code"], text: str) -> None:
        if self.purpose == "turn":
            self.session.show(kind, text)

    def retrying(self, error: ModelError, wait: float) -> None:
        if self.purpose == "turn":
            self.session.show("void", "")
        self.session.notice(f"{error} Trying again in {wait:.1f} s.", "retry")

    def notice(self, text: str) -> None:
        self.session.notice(text, "warning")

    def wasted(self, model: str, usage: Usage) -> None:
        self.session.record(e.Charged(self.purpose, model, usage))


async def call(
    session: Session, endpoint: Endpoint, request: Request, *, for_user: bool = False
) -> Reply:
    """The caller journals the reply, which charges it."""
    watcher = _Watcher(session, request.purpose, for_user)
    try:
        return await session.tree.models.call(session.settings, endpoint, request, watcher)
    except ModelError:  # no turn took place; one that is cancelled in flight still counts
        session.count(Usage(), turns=-watcher.counted)
        raise


def side_endpoint(session: Session, model: str | None = None) -> Endpoint:
    name = model or session.settings.side_model
    return session.tree.endpoint(name) if name else session.endpoint


async def side_call(
    session: Session,
    purpose: Purpose,
    prompt: str,
    *,
    system: str = "",
    model: str | None = None,
    thinking: Thinking | None = None,
    for_user: bool = False,
) -> Reply:
    """One plain call outside the conversation: no tools, no history."""
    tree, endpoint = session.tree, side_endpoint(session, model)
    await budget.require_price(session, endpoint)
    prompt, system = tree.redactor.text(prompt), tree.redactor.text(system)
    size = text_tokens(system + prompt)
    window = (await tree.models.describe(session.settings, endpoint, size)).context_window
    request = Request(
        session=session.id,
        purpose=purpose,
        system=system,
        messages=[User(prompt)],
        thinking=thinking,
        room=max(window - size, 1024),
    )
    began = time.monotonic()
    reply = await call(session, endpoint, request, for_user=for_user)
    seconds = round(time.monotonic() - began, 3)
    texts = (system, prompt, reply.message.text) if session.settings.keep_side_calls else ("",) * 3
    session.record(e.Charged(purpose, reply.model, reply.usage, *texts, reply.id, seconds))
    return reply
