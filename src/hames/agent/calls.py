"""Make model calls. Each is checked against the budget and charged to its session."""

import contextlib
import os
import time
from typing import Literal

from msgspec.structs import replace

from hames.agent import budget, outages
from hames.agent.session import Session
from hames.config import HamesError, Thinking
from hames.journal import events as e
from hames.journal import text_tokens
from hames.models import Endpoint, ModelError, Outage, Purpose, Reply, Request, Usage, User
from hames.wire.text import one_line


class SettingsChanged(Exception):
    """The settings changed during an outage, so the request must be built again."""


class IncompleteReply(HamesError):
    """A side call's reply was cut off or refused."""

    def __init__(self, reply: Reply) -> None:
        began = one_line(reply.message.text, 200)
        super().__init__(f"The reply {reply.flaw}." + (f" It began: {began}" if began else ""))
        self.reply = reply


class _Watcher:
    def __init__(self, session: Session, purpose: Purpose, for_user: bool) -> None:
        self.session, self.purpose = session, purpose
        self.counted = False
        self.in_outage = False  # then its tries are not reported one by one
        self.from_cell = purpose == "llm" and not for_user

    def admit(self) -> None:
        session = self.session
        if session.runner.halting or (self.from_cell and session.state.held):
            raise HamesError("This session has been stopped.")
        first_try = self.purpose == "turn" and not self.counted
        budget.admit(session, turn=first_try)
        if first_try:
            self.counted = True
            session.count(Usage(), turns=1)

    def uncount(self) -> None:
        self.session.count(Usage(), turns=-self.counted)
        self.counted = False

    def delta(self, kind: Literal["text", "reasoning", "code"], text: str) -> None:
        if self.purpose == "turn":
            self.session.show(kind, text)

    def retrying(self, error: ModelError, wait: float) -> None:
        self.void()
        if not self.in_outage:
            self.session.notice(f"{error} Trying again in {wait:.1f} s.", "retry")

    def void(self) -> None:
        if self.purpose == "turn":
            self.session.show("void", "")

    def notice(self, text: str) -> None:
        self.session.notice(text, "warning", once=self.in_outage)

    def wasted(self, model: str, usage: Usage) -> None:
        self.session.record(e.Charged(self.purpose, model, usage))


async def call(
    session: Session, endpoint: Endpoint, request: Request, *, for_user: bool = False
) -> Reply:
    """Call the model, waiting out outages. The caller journals the reply, which charges it."""
    watcher = _Watcher(session, request.purpose, for_user)
    request = replace(request, id=os.urandom(8).hex())
    settings = session.settings
    while True:
        effective = replace(settings, retries=0) if watcher.in_outage else settings
        try:
            return await session.tree.models.call(effective, endpoint, request, watcher)
        except ModelError as error:
            watcher.uncount()  # no turn took place; one that is cancelled in flight still counts
            if for_user or not (isinstance(error, Outage) and outages.should_wait(session)):
                raise
            watcher.in_outage = True
            watcher.void()
            await outages.wait(session, error)
        if session.settings is not settings:
            raise SettingsChanged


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
    """Make one plain call outside the conversation: no tools, no history.

    Raises IncompleteReply for a reply that was cut off or refused.
    """
    tree = session.tree
    reply = None
    prompt = tree.redactor.text(prompt)
    system = tree.redactor.text(system)
    size = text_tokens(system + prompt)
    while reply is None:
        endpoint = side_endpoint(session, model)
        await budget.require_price(session, endpoint)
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
        with contextlib.suppress(SettingsChanged):
            reply = await call(session, endpoint, request, for_user=for_user)
    seconds = round(time.monotonic() - began, 3)
    text = reply.message.text + (f"\n[The reply {reply.flaw}.]" if reply.flaw else "")
    texts = (system, prompt, text) if session.settings.keep_side_calls else ("",) * 3
    session.record(
        e.Charged(purpose, reply.model, reply.usage, *texts, reply.id, seconds, reply.version)
    )
    if reply.flaw:
        raise IncompleteReply(reply)
    return reply
