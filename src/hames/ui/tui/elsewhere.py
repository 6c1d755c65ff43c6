"""What happens out of the user's sight: in other sessions, and in this one while they were away."""

import asyncio
import contextlib
import os
import time

from msgspec.structs import replace

from hames import host
from hames.config import HamesError
from hames.host.accounts import Account, News
from hames.journal.catalog import Row
from hames.journal.catalog.rows import NEEDS_PERSON
from hames.ui.accounts import account_facts
from hames.ui.story import Block
from hames.ui.terminal import span
from hames.ui.tui import forms, labels
from hames.ui.tui.chat_screen import ChatScreen
from hames.ui.tui.link import Link
from hames.wire.text import counted, first_few, one_line

_SECONDS, _SECONDS_AT_MOST = 2.0, 20.0  # between two looks
_LISTED = 5  # sessions in the news


class Elsewhere:
    """`rung` has the ids of the questions that the bell has announced."""

    def __init__(self, chat: ChatScreen, rung: set[str]) -> None:
        self._chat, self._rung = chat, rung
        self.notices: list[tuple[str, str]] = []  # a status and a line, for each other session
        self.news: Block | None = None  # for below the welcome
        self._asking: list[Row] = []
        self._ended: list[Row] = []
        self._told: set[str] = set()  # the endings that need no notice any more
        self._live: set[str] = set()
        self._stamp = ""

    async def follow(self, *, with_news: bool) -> None:
        """Look for as long as the UI runs. While no other session has a host, the desk rests."""
        chat = self._chat
        if chat.link.home.sessions.is_dir():
            with contextlib.suppress(HamesError):
                await self._catch_up(with_news)
        pause = _SECONDS
        while True:
            await asyncio.sleep(pause)
            try:
                await chat.link.read_branch()
                pause = min(max(await self._look() * 20, _SECONDS), _SECONDS_AT_MOST)
            except (HamesError, OSError):  # nobody asked, so nobody is told
                pause = _SECONDS_AT_MOST

    async def arrive(self, link: Link) -> None:
        """The chat has come to a session. If that has a past, say how it stands."""
        self._show()
        await link.read_branch()
        if not (link.opening.resume and link.client and link.status_now and link.status_now.title):
            return
        story = link.story
        with contextlib.suppress(HamesError):
            account = await link.desk.get(Account, "account", root=link.root, session=link.session)
            if story is link.story:
                link.show(_account(account, link))
            await self._mark_seen(link)

    def run_ended(self) -> None:
        chat = self._chat
        me = chat.link.status_now
        if not chat.app.app_focus or (me and me.status in NEEDS_PERSON):
            chat.app.bell()
        chat.start(self._mark_seen(chat.link))

    def dismiss(self) -> None:
        """The user has seen how the other sessions ended."""
        self._told |= {_ending(row) for row in self._ended}
        self._show()

    async def _mark_seen(self, link: Link) -> None:
        if link.client and link.session == link.root:
            with contextlib.suppress(HamesError):
                await link.desk.call("seen", root=link.root)

    async def _catch_up(self, with_news: bool) -> None:
        began = time.time()
        if not with_news:
            await asyncio.sleep(_SECONDS)  # the desk has the user's own request to serve
        news = await self._fetch(mark=with_news)
        self._told |= {_ending(row) for row in news.ended if with_news or row.updated < began}
        self._rung |= {each.id for row in self._asking for each in row.questions}
        link = self._chat.link
        block = _news(replace(news, ended=self._ended), link) if with_news else None
        self._show()
        if block:
            if link.is_new and not link.story.blocks:
                self.news = block
            else:
                link.show(block)
            self._chat.redraw()

    async def _look(self) -> float:
        """Return how long the desk took to read the sessions."""
        link = self._chat.link
        own = [link.root] if link.client else []
        live = set(await asyncio.to_thread(host.live_roots, link.home)).difference(own)
        if not (live or self._live or self.notices):
            return 0
        began = time.monotonic()
        stamp = await link.desk.call("sessions.stamp", joined=own, opened=[])
        if (stamp, live) == (self._stamp, self._live):
            return time.monotonic() - began
        began = time.monotonic()  # the first stamp may have had to start the desk
        await self._fetch(mark=False)
        self._stamp, self._live = stamp, live
        calls = {each.id for row in self._asking for each in row.questions}
        calls |= {_ending(row) for row in self._ended if row.status != "done" or _has_plan(row)}
        if calls - self._rung - self._told:
            self._rung |= calls
            self._chat.app.bell()
        self._show()
        return time.monotonic() - began

    async def _fetch(self, *, mark: bool) -> News:
        link = self._chat.link
        news = await link.desk.get(News, "news", cwd=os.path.abspath(link.project), mark=mark)
        self._asking, self._ended = self._others(news.asking), self._others(news.ended)
        return news

    def _others(self, rows: list[Row]) -> list[Row]:
        link = self._chat.link
        own = link.root if link.client else link.opening.resume
        return [row for row in rows if row.id != own and _ending(row) not in self._told]

    def _show(self) -> None:
        self._asking, self._ended = self._others(self._asking), self._others(self._ended)
        notices = [(row.status, _line(row)) for row in (*self._asking, *self._ended)]
        if notices != self.notices:
            self.notices = notices
            self._chat.redraw()


def _ending(row: Row) -> str:
    return f"{row.id} {row.status} {row.ended or row.updated}"


def _has_plan(row: Row) -> bool:
    return row.plan == "proposed"


def _line(row: Row) -> str:
    name = one_line(row.name or row.title, 30)
    if row.questions:
        return f"{name} {forms.in_short(row.questions[0])}"
    status = "has a plan" if _has_plan(row) else row.status.replace("_", " ")
    return f"{name} · {status} · {one_line(labels.without_markdown(row.detail), 200)}".rstrip(" ·")


def _news(news: News, link: Link) -> Block | None:
    """Those that ask are left out: they have their line above the prompt."""
    lines = [f"{labels.mark(row.status)[0]} {_line(row)}" for row in news.ended[:_LISTED]]
    if more := len(news.ended) - len(lines) + news.more:
        lines.append(f"  and {more:,} more")
    for folder in dict.fromkeys(each.cwd for each in news.proposals):
        waiting = [one_line(each.summary) for each in news.proposals if each.cwd == folder]
        is_here = folder == os.path.abspath(link.project)
        where = "" if is_here else f" in {labels.short_path(folder, link.env)}"
        what = f"{counted(len(waiting), 'proposal')} for /harness{where}"
        lines.append(f"? {what}: {first_few(waiting, 3)}")
    if not lines:
        return None
    return Block(
        "list", "\n".join(lines), "Since you last looked", hint="ctrl+t shows all sessions"
    )


def _account(account: Account, link: Link) -> Block:
    """The outcome and the open questions are left out, since the chat shows them anyway."""
    me = link.status_now
    assert me
    lines = account_facts(account)
    if account.plan and account.plan.status == "proposed" and not account.questions:
        lines.append("Its plan waits for you: /plan accept, or say what to change.")
    if account.worktree and account.worktree.status == "made":
        lines.append("Its work is in a worktree. /merge brings it into your files.")
    status = "waits for your answer" if me.status == "asking" else me.status.replace("_", " ")
    ended = 0 if link.story.under_way else link.story.ended
    ago = f", {span(time.time() - ended)} ago" if ended else ""
    hint = "/diff shows the changes" if account.changed else ""
    return Block("summary", "\n".join(lines), f"This session: {status}{ago}", hint=hint)
