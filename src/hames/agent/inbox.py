"""Move messages from the inbox into the context, and wait for more."""

import time
from collections.abc import Sequence

from hames.agent import kernels
from hames.agent.hooks import Delivery
from hames.agent.policy import message_limit
from hames.agent.prompt import preface
from hames.agent.session import Session
from hames.base.waiting import wait_until_set
from hames.journal import events as e
from hames.wire.text import one_line

_REPLACES = "The date and instructions in the notes just above replace those of earlier notes."


async def deliver(session: Session, messages: Sequence[e.Received]) -> None:
    if session.state.cells and not session.kernel.is_live:
        # The model should know what is left before it writes its next cell.
        await session.runner.take_slot()
        await kernels.ensure(session)
        if news := kernels.take_news(session):
            session.tell(news, "passive")
        return
    if session.state.cells and session.state.cell_inputs != len(session.state.inputs):
        session.kernel.inputs = 0  # a `context` from the snapshot would hide the new ones
    delivery = Delivery(messages, [message.id for message in messages])
    for hook in session.tree.hooks.before_delivery:
        await hook(session, delivery)
    # The date and the instruction files may have changed. Then the new preface is added.
    old = session.view.preface
    tick = any(message.source == "schedule" for message in messages)
    if (delivery.requests or tick or not session.view.messages) and (
        new := preface(session)
    ) != old:
        session.record(e.Prefaced(new))
        if tick and old:
            delivery.ids.insert(0, session.tell(_REPLACES, "passive"))
    limit = message_limit(session.settings, session.window)
    session.record(e.Delivered(tuple(delivery.ids), limit, tagged=True))


async def wait(session: Session, until: float | None) -> None:
    """Sleep until something happens. Remind the model now and then of jobs that still run."""
    session.runner.give_slot()
    jobs = [job for job in session.state.jobs.values() if job.wakes]
    reminder = None
    if jobs and until is None and not session.questions:
        # The wait doubles with the job's age, so a long one costs few turns.
        age = session.state.updated - min(job.time for job in jobs)
        until = reminder = session.state.updated + max(session.settings.job_reminder, age)
    seconds = None if until is None else until - time.time()
    poked = await wait_until_set(session.runner.poked, seconds)
    if reminder and not poked:
        listed = "; ".join(
            f"jobs[{job.id}] `{one_line(job.command)}` for {time.time() - job.time:.0f} s"
            for job in jobs
        )
        session.tell(
            f"Still running: {listed}. End your turn to keep waiting. If it is stuck, or your work "
            "does not need it, .kill() it."
        )
