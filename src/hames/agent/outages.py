"""Wait for a provider that is down, rate-limited or unreachable."""

import asyncio
import time

from hames.agent.session import Session
from hames.journal import catalog
from hames.models import Outage

_WAITING = "Waiting for the provider."
_REMINDER = 600.0  # seconds between the notices of one outage
_POLL_SECONDS = 1.0


def should_wait(session: Session) -> bool:
    """Whether the session waits for its provider, and does not give up.

    A side call that outlives its run never waits, as no time limit would end it.
    """
    tree = session.tree
    if not (session.runner.task or session.state.active):
        return False
    if session.settings.wait_for_provider is not None:
        return session.settings.wait_for_provider
    wake_record = catalog.wake_record_of(tree.home, tree.root.id)
    return tree.unattended or bool(tree.root.state.schedules or (wake_record and wake_record.valid))


async def wait(session: Session, outage: Outage) -> None:
    """Sleep until the next try, or until the settings change. Calls that wait share a notice."""
    said = session.state.retrying
    fresh = said and said.text.startswith(_WAITING) and time.time() - said.time < _REMINDER
    if not fresh:
        pace = f"Trying again about every {max(outage.wait, 1):.0f} s."
        session.notice(f"{_WAITING} {outage.cause} {pace}", "retry")
    settings = session.settings
    end = time.monotonic() + outage.wait
    while session.settings is settings and (left := end - time.monotonic()) > 0:
        await asyncio.sleep(min(left, _POLL_SECONDS))
