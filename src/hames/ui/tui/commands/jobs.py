"""`/jobs`: the background jobs of all agents, with their logs."""

import asyncio
import time
from functools import lru_cache

from hames.config import HamesError
from hames.features.jobs import Job, JobLog
from hames.ui.terminal import span
from hames.ui.tui.chat import Chat
from hames.ui.tui.dialogs import Confirm
from hames.ui.tui.lines import ACCENT, BAD, DIM, GOOD, StyledLine, column, styled
from hames.ui.tui.pager import Line, Page, Pager
from hames.ui.tui.picker import Drawing, Picker, Row
from hames.wire.text import one_line


async def jobs(chat: Chat, text: str) -> None:
    if text:
        await chat.run_shared("jobs", text)
    elif found := await chat.link.get(list[Job], "jobs"):
        await chat.ask_without_typeahead(_Jobs(chat, found))
    else:
        chat.note("There are no jobs.")


class _Jobs(Picker):
    list_share = 1 / 3

    def __init__(self, chat: Chat, found: list[Job]) -> None:
        keys = {"enter": "whole log", "s": "stop"}
        super().__init__("Jobs", [*map(_row, found)], keys, preview=self._preview_of)
        self._link, self._typeahead = chat.link, chat.typeahead

    def on_mount(self) -> None:
        self.run_worker(self._follow())

    def act(self, key: str) -> None:
        if job := self.chosen:
            pager = Pager(lambda: self._whole_log(job), at_end=True)
            work = self._stop(job) if key == "s" else self._typeahead.ask(pager)
            self.run_worker(self._typeahead.hold_during(work))

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self.is_active and any(not row.value.ended for row in self.rows):
                await self._list_again()

    async def _list_again(self) -> None:
        try:
            found = await (await self._link.open()).get(list[Job], "jobs")
        except HamesError as error:
            self.tell(str(error), BAD)
            return
        chosen = self.chosen and (self.chosen.session, self.chosen.id)
        self.rows = [*map(_row, found)]
        self.refilter()
        places = [(row.value.session, row.value.id) for row in self.shown]
        self.move(places.index(chosen) - self.cursor if chosen in places else 0)

    async def _stop(self, job: Job) -> None:
        name = one_line(job.command, 50)
        about = "This ends the job and all that it started. Its agent is told."
        if job.ended:
            self.news = [styled(f"{name} has ended already.", DIM)]
        elif await self._typeahead.ask(Confirm(f"Stop {name}", about, "stop")):
            try:
                await (await self._link.open()).call("jobs.stop", job.session, id=job.id)
                self.news = [styled(f"Stopped {name}.", GOOD)]
            except HamesError as error:
                self.news = [styled(str(error), BAD)]
        await self._list_again()

    async def _log_of(self, job: Job, **limit: int) -> JobLog:
        client = await self._link.open()
        return await client.get(JobLog, "jobs.log", job.session, id=job.id, **limit)

    async def _preview_of(self, job: Job) -> Drawing:
        lines = _lines(await self._log_of(job, limit=8000))

        @lru_cache(1)
        def draw(width: int, height: int) -> list[StyledLine]:
            return [row for line in lines[-height:] for row in line.rows(width)][-height:]

        return draw

    async def _whole_log(self, job: Job) -> Page:
        log = await self._log_of(job)
        state = "running" if log.exit_code is None else f"exit {log.exit_code}"
        return Page(f"{one_line(job.command, 50)} · {state}", _lines(log), log.exit_code is None)


def _row(job: Job) -> Row:
    if not job.ended:
        state = column("● running", 12, ACCENT)
    elif job.exit_code == 0:
        state = column("✓ done", 12, GOOD)
    else:
        state = column("✗ lost" if job.exit_code is None else f"✗ exit {job.exit_code}", 12, BAD)
    took = span((job.ended or time.time()) - job.started)
    right = [styled(f"{one_line(job.agent, 20)} {took:>4}", DIM)]
    return Row(job, [state, styled(one_line(job.command, 300))], right, job.agent)


def _lines(log: JobLog) -> list[Line]:
    if not log.text.strip():
        return [Line("No output.", DIM)]
    # As on a terminal, a progress bar shows only its last state.
    texts = (line.rstrip("\r").rpartition("\r")[2] for line in log.text.rstrip().split("\n"))
    return [Line("…", DIM)] * log.cut + [*map(Line, texts)]
