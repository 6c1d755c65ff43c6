"""The user's view of the tree's background jobs: list them, read a log, stop one."""

import re
import time
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hames.agent import Hames, Session, kernels
from hames.agent.operations import Trait
from hames.base.parsing import regex
from hames.config import HamesError, UsageError
from hames.journal import events as e
from hames.kernel import Capture
from hames.wire.messages import JobState
from hames.wire.text import one_line

_ENDED_LISTED = 10  # of each session
_TYPED = regex(r"(?:(stop|kill|log|show)\s+)?(?:(.+):)?([0-9]{1,9})", re.I)
_HELP = "/jobs NUMBER shows the end of a job's log, and /jobs stop NUMBER stops it."


class Job(Struct):
    session: str  # the id of the agent that started it, to which `jobs.log` and `jobs.stop` go
    agent: str  # that agent's name; empty for the root
    id: int
    command: str
    started: float
    wakes: bool  # its agent waits for it. A server does not
    ended: float | None = None
    exit_code: int | None = None  # None while it runs, and if it died with its kernel


class JobLog(Struct):
    text: str  # the end of its output, without colours and secrets
    cut: bool  # there was more before
    exit_code: int | None


class _Jobs:
    """A session's running jobs, and the last ones that ended under this host."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.running = {id: self._job(event) for id, event in session.state.jobs.items()}
        self.ended: list[Job] = []
        self.stopping: set[int] = set()

    def _job(self, event: e.JobStarted) -> Job:
        session = self._session
        agent = session.name if session.parent else ""
        return Job(session.id, agent, event.id, event.command, event.time, event.wakes)

    def follow(self, event: e.JobStarted | e.JobEnded) -> None:
        if isinstance(event, e.JobStarted):
            self.running[event.id] = self._job(event)
        elif job := self.running.pop(event.id, None):
            job.ended, job.exit_code = event.time, event.exit_code
            self.ended = [*self.ended, job][-_ENDED_LISTED:]
            if job.id in self.stopping:  # now, or a run that waits for it would end unaware
                self._session.tell(
                    f"The user has stopped jobs[{job.id}] `{one_line(job.command)}`.",
                    "steer" if job.wakes and self._session.state.active else "passive",
                )

    def find(self, id: int) -> Job:
        for job in (*self.running.values(), *self.ended):
            if job.id == id:
                return job
        raise UsageError(f"There is no job {id}. /jobs lists them.")


def setup(hames: Hames) -> None:
    hames.operations.add("jobs", Trait.QUERY)(_list)
    hames.operations.add("jobs.log", Trait.QUERY)(_log)
    hames.operations.add("jobs.stop", Trait.DURABLE)(_stop)
    hames.command(_command, "jobs", "[NUMBER|stop NUMBER]")

    @hames.on_event.of(e.JobStarted, e.JobEnded)
    def follow(session: Session, event: e.JobStarted | e.JobEnded) -> None:
        session.part(_Jobs).follow(event)


async def _list(session: Session) -> list[Job]:
    """The jobs of the whole tree: those that run, and then those that ended lately."""
    everyone = [each.part(_Jobs) for each in session.tree.root.subtree() if each.state.last_job]
    running = [job for jobs in everyone for job in jobs.running.values()]
    return running + [job for jobs in everyone for job in reversed(jobs.ended)]


async def _log(
    session: Session, id: int, limit: Annotated[int, Meta(ge=1, le=1_000_000)] = 100_000
) -> JobLog:
    """The last `limit` characters of a job's output. The model does not learn of this."""
    session.part(_Jobs).find(id)
    asked = limit + 10_000  # so that a secret at the cut is still whole when it is redacted
    state = _state(session, await kernels.ask_about_job(session, "job", id, last=asked))
    capture = Capture(8 * asked, session.tree.redactor)
    capture.feed(state.output[-asked:].encode())
    text = capture.text()
    if cut := len(state.output) > limit:
        text = text[-limit:].partition("\n")[2] or text[-limit:]
    return JobLog(text, cut, state.exit_code)


async def _stop(session: Session, id: int) -> bool:
    """End a job and all that it started, and tell its agent. False if it had ended already."""
    jobs = session.part(_Jobs)
    if jobs.find(id).ended:
        return False
    if not session.kernel.running:  # it died with an earlier host
        kernels.forget_jobs(session, wake=False, ids=[id])
        return False
    jobs.stopping.add(id)  # it stays there, since a kernel that is late still does as it is asked
    _state(session, await kernels.ask_about_job(session, "kill_job", id))
    return True


def _state(session: Session, answer: Any) -> JobState:
    try:
        return msgspec.convert(answer, JobState)
    except msgspec.ValidationError:
        raise HamesError(
            "The job's kernel has ended, or does not answer, and it alone has the job and its "
            f"log. `hames stop {session.id}` ends all that it runs."
        ) from None


async def _command(session: Session, text: str) -> str:
    """List the background jobs, show one's log, or stop one"""
    if text.lower() in ("", "list"):
        rows = [_row(session, job) for job in await _list(session)]
        return "\n".join([*rows, _HELP]) if rows else "There are no jobs."
    if not (typed := _TYPED.fullmatch(text)):
        raise UsageError(_HELP)
    owner, id = _named(session, typed[2]) if typed[2] else session, int(typed[3])
    job = owner.part(_Jobs).find(id)
    if (typed[1] or "").lower() in ("stop", "kill"):
        if await _stop(owner, id):
            return f"Stopped `{one_line(job.command)}`. The agent is told."
        return f"`{one_line(job.command)}` has ended already."
    log = await _log(owner, id, 8000)
    shown = ["[…]"] * log.cut + [log.text.rstrip() or "(no output)"]
    return "\n".join([_row(session, job), *shown])


def _all_named(session: Session, name: str) -> list[Session]:
    return [each for each in session.tree.sessions.values() if name in (each.id, each.name)]


def _named(session: Session, name: str) -> Session:
    if len(found := _all_named(session, name)) != 1:
        raise UsageError(f"{name!r} does not name one agent. /jobs lists the jobs.")
    return found[0]


def _row(viewer: Session, job: Job) -> str:
    owner = job.agent if len(_all_named(viewer, job.agent)) == 1 else job.session
    number = f"{job.id}" if job.session == viewer.id else f"{owner}:{job.id}"
    if job.ended:
        status = "lost" if job.exit_code is None else f"exit {job.exit_code}"
    else:
        minutes, seconds = divmod(round(time.time() - job.started), 60)
        status = f"running for {minutes}:{seconds:02}"
    return f"{number}  {status}  {one_line(job.command, 200)}"
