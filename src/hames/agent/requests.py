"""The requests that every kernel can make. `session` is the one that asks."""

import asyncio
from contextvars import ContextVar
from typing import Any

from hames.agent import kernels, packages
from hames.agent.cells import CellMedia
from hames.agent.operations import Table
from hames.agent.session import Hames, Session
from hames.base.waiting import is_interruption
from hames.config import HamesError, UsageError
from hames.journal import events as e
from hames.kernel.output import LiveOutput
from hames.sandbox import with_explanation
from hames.wire.messages import LIVE_PIECE
from hames.wire.text import clip, one_line

requests = Table[Session]()
caller = ContextVar[Session]("caller")  # of the offered function that is running
_IMAGES_PER_CELL = 8
_LIVE_PIECES = 20  # of a cell's output, which a client that joins late is sent
_MOST_STREAMS = 1000  # commands of one cell whose output is shown at once


def setup(hames: Hames) -> None:
    hames.requests |= requests
    hames.requests.add("packages.install")(packages.install)


@requests.add("progress")
async def _progress(session: Session, text: str) -> None:
    session.runner.describe(one_line(text))
    session.show("progress", one_line(text))


@requests.add("output.limit")
async def _output_limit(session: Session) -> int:
    return session.text_limit


@requests.add("edited")
async def _edited(session: Session, diff: str) -> None:
    if len(diffs := session.part(CellMedia).diffs) < 50:
        diffs.append(clip(diff, 25_000))


@requests.add("attach_image")
async def _attach_image(session: Session, data: bytes) -> str:
    from hames.models import prepare_image

    if len(images := session.part(CellMedia).images) >= _IMAGES_PER_CELL:
        raise UsageError(f"One cell can attach at most {_IMAGES_PER_CELL} images.")
    image, notice = await asyncio.to_thread(prepare_image, data)
    images.append(image)
    return notice


@requests.add("function")
async def _function(session: Session, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function that an extension or the embedding program offers."""
    function = session.tree.hooks.functions[name]
    caller.set(session)  # each request is a task of its own
    try:
        return await function(*args, **kwargs)
    except (Exception, asyncio.CancelledError) as error:
        if is_interruption(error):
            raise
        raise HamesError(f"{name} raised {type(error).__name__}: {error}") from None


@requests.add("command.output")
async def _command_output(session: Session, cell: int, pid: int, data: bytes, gap: bool) -> None:
    """Show the user what a command is writing. The model sees only what the cell prints."""
    streams = session.part(CellMedia).streams
    if not _is_running(session, cell) or len(streams) >= _MOST_STREAMS:
        return
    stream = streams.setdefault(pid, LiveOutput(session.tree.redactor))
    if text := stream.text(data[-LIVE_PIECE:], after_gap=gap or len(data) > LIVE_PIECE):
        session.show("output", text)
        del session.live["output"][:-_LIVE_PIECES]


@requests.add("command.ended")
async def _command_ended(session: Session, cell: int, pid: int, command: str, code: int) -> None:
    if _is_running(session, cell):
        media = session.part(CellMedia)
        media.streams.pop(pid, None)
        if code:
            shown = clip(session.tree.redactor.text(command), 500)
            media.failed.append(e.FailedCommand(shown.strip(), code))


def _is_running(session: Session, cell: int) -> bool:
    return bool(session.state.running and session.state.running.cell == cell)


@requests.add("job.started")
async def _job_started(session: Session, id: int, command: str, wakes: bool) -> None:
    session.record(e.JobStarted(id, clip(command, 2000), wakes))


@requests.add("job.ended")
async def _job_ended(session: Session, id: int, code: int, tail: str, tell: bool) -> None:
    if job := session.state.jobs.get(id):
        if tell:
            tail = with_explanation(session.kernel.policy, tail.rstrip()) if code else tail
            session.receive(
                "job",
                tail[-2000:].strip() or "(no output)",
                id=f"job-{id}",
                sender=str(id),
                label=f"jobs[{id}] `{one_line(job.command)}` ended with exit code {code}. "
                "The end of its output:",
                delivery="steer" if job.wakes else "passive",
            )
        session.record(e.JobEnded(id, code))
        session.tree.wake(session)


@requests.add("job.earlier")
async def _earlier_job(session: Session, id: int, kill: bool) -> Any:
    """Look at, or kill, a job that runs in a retired kernel."""
    return await kernels.ask_about_job(session, "kill_job" if kill else "job", id)


@requests.add("job.seen")
async def _job_seen(session: Session, id: int) -> None:
    if f"job-{id}" in session.state.inbox:
        session.record(e.Withdrawn(f"job-{id}"))
