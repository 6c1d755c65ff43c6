"""Moving messages from the inbox into the context, and waiting for more."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from hames.agent import kernels, rewind
from hames.agent.manner import manner_of
from hames.agent.prompt import preface
from hames.agent.session import Session
from hames.agent.step import message_limit
from hames.agent.surroundings import describe
from hames.journal import events as e
from hames.wire.text import one_line

_REPLACES = "The date and instructions in the notes just above replace those of earlier notes."


async def deliver(session: Session, messages: Sequence[e.Received]) -> None:
    if session.state.cells and not kernels.is_live(session):
        # The model should know what is left before it writes its next cell.
        await session.take_slot()
        await kernels.ensure(session)
        if news := kernels.take_news(session):
            session.tell(news, "passive")
        return
    if session.state.cells and session.state.cell_inputs != len(session.state.inputs):
        session.kernel_inputs = 0  # a `context` from the snapshot would hide the new ones
    requests = [message for message in messages if message.source == "user"]
    if requests and not session.parent:
        await session.tree.protection.before_request()
        rewind.checkpoint_soon(session, requests[0].text)
    # The date and the instruction files may have changed. Then the new preface is added.
    old, tick = session.view.preface, any(message.source == "schedule" for message in messages)
    ids = [message.id for message in messages]
    if (requests or tick or not session.view.messages) and (text := preface(session)) != old:
        session.record(e.Prefaced(text))
        if tick and old:
            ids.insert(0, session.receive("host", _REPLACES, label="hames", delivery="passive"))
    asked = "\n".join(message.text for message in messages if message.rouses)
    if asked and manner_of(session).lean and session.settings.previews:
        first = not session.state.turns
        before, after = await asyncio.to_thread(describe, session, asked, with_listing=first)
        if before:
            ids.insert(0, session.receive("host", before, label="hames", delivery="passive"))
        if after:
            ids.append(session.receive("host", after, label="hames", delivery="passive"))
    limit = message_limit(session.settings, session.window)
    session.record(e.Delivered(tuple(ids), limit, tagged=True))


async def wait(session: Session, until: float | None) -> None:
    """No model call until something happens. A job that never ends is brought up now and then."""
    session.give_slot()
    session.activity = "waiting"
    jobs = [job for job in session.state.jobs.values() if job.wakes]
    reminder = None
    if jobs and until is None:
        # The wait doubles with the job's age, so a long one costs few turns.
        age = session.state.updated - min(job.time for job in jobs)
        until = reminder = session.state.updated + max(session.settings.job_reminder, age)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if until is None else until - time.time()):
            await session.poked.wait()
            return
    if reminder:
        listed = "; ".join(
            f"jobs[{job.id}] `{one_line(job.command)}` for {time.time() - job.time:.0f} s"
            for job in jobs
        )
        session.tell(
            f"Still running: {listed}. End your turn to keep waiting. If it is stuck, or your work "
            "does not need it, .kill() it."
        )
