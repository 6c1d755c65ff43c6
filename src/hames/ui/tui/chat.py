"""The chat screen: a transcript, a prompt, and the lines between and below them."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.timer import Timer

from hames.agent import Opening
from hames.config import HamesError, UsageError
from hames.journal import events as e
from hames.journal import new_id
from hames.ui.story import Block
from hames.ui.terminal import inert
from hames.ui.tui import files, panel, slash, status
from hames.ui.tui.canvas import Canvas
from hames.ui.tui.composer import Composer
from hames.ui.tui.ink import ACCENT, BOLD, DIM, WARNING, Line, hints, ink, length, spread
from hames.ui.tui.link import Link
from hames.ui.tui.transcript import Transcript
from hames.ui.tui.typeahead import Typeahead
from hames.wire.text import one_line

T = TypeVar("T")
RunCommand = Callable[["Chat", str, str, bool], Coroutine[Any, Any, None]]

_FRAME = 1 / 30  # seconds between redraws while events pour in


class Chat(Screen[None], inherit_bindings=False):
    def __init__(self, link: Link, typeahead: Typeahead, run_command: RunCommand) -> None:
        super().__init__()
        self.link, self.typeahead = link, typeahead
        self._run_command = run_command
        self.composer = Composer(self)
        self.transcript = Transcript(self._scrolled, self._empty)
        self.panel = Canvas(self._panel, id="panel", fits=True)
        self.status = Canvas(self._status, id="status")
        self.sending: dict[str, str] = {}  # texts that the host has yet to confirm, by id
        self._since = 0.0  # when the present work began
        self._flash, self._title = "", ""
        self._due: asyncio.TimerHandle | None = None
        self._flash_timer: Timer | None = None
        self._paging = False
        self._errands: set[asyncio.Future[Any]] = set()

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self.panel
        with Horizontal(id="prompt"):
            yield Canvas(lambda *_: [[ink("❯", BOLD + ACCENT)]], id="caret")
            yield self.composer.field
        yield self.status

    def on_mount(self) -> None:
        self.link.changed = self.redraw_soon
        self.composer.field.focus()
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def on_screen_resume(self) -> None:
        self.redraw()

    def on_key(self, event: events.Key) -> None:
        """Only if a click has taken the focus from the prompt."""
        self.composer.field.focus()
        self.composer.field.post_message(events.Key(event.key, event.character))

    # What commands build on

    @property
    def working(self) -> bool:
        return self.link.busy or bool(self.sending)

    def do(self, work: Coroutine[Any, Any, object]) -> None:
        """Start some work. If it is refused, the reason joins the transcript."""

        async def guarded() -> None:
            try:
                await work
            except HamesError as error:
                self.note(str(error), "bad")
            except OSError as error:
                self.note(f"{error.filename or 'A system call failed'}: {error.strerror}.", "bad")

        self.run_worker(guarded())

    def act(self, work: Coroutine[Any, Any, object]) -> None:
        """The same for work that may change what the next keys mean, so they wait for it."""
        self.do(self.typeahead.first(work))
        self.redraw_soon(1 / 8)

    async def ask(self, screen: Screen[T]) -> T:
        return await self.typeahead.ask(screen)

    async def ask_seen(self, screen: Screen[T]) -> T:
        """For a list in which one key does something that should not be done unseen."""
        self.typeahead.void()
        return await self.ask(screen)

    async def errand(self, block: Block, op: str, /, **args: Any) -> Any:
        """A command of the user's own. `block` shows it running, and `esc` calls it off."""
        link, block.status, block.time = self.link, "running", time.time()
        link.show(block)
        try:
            await link.open()
            self._errands.add(call := asyncio.ensure_future(link.call(op, **args)))
            call.add_done_callback(self._errands.discard)
            self.typeahead.let_go()
            self.redraw()
            return await call
        except BaseException as error:
            block.status = "interrupted" if isinstance(error, asyncio.CancelledError) else "error"
            raise
        finally:
            block.seconds = time.time() - block.time
            self.redraw_soon()

    def note(self, text: str, tone: str = "") -> None:
        self.link.show(Block("note", text, status=tone))

    def flash(self, text: str) -> None:
        """A word in place of the status line, for a moment."""
        if self._flash_timer:
            self._flash_timer.stop()
        self._flash_timer = self.set_timer(2, lambda: self.flash("")) if text else None
        self._flash = text
        self.redraw()

    async def switch(self, opening: Opening, session: str | None = None) -> None:
        """Show another session. This one's work goes on in its host."""
        await self._all_sent()
        link = Link(self.link.desk, opening, session)
        if not link.is_new:
            await link.open()
        old, self.link, link.changed, self._since = self.link, link, self.redraw_soon, 0.0
        self.redraw()
        await old.close()
        self.point_out_unfinished()

    async def quit(self) -> None:
        await self._all_sent()
        self.app.exit()

    async def _all_sent(self) -> None:
        """A message may be on its way to a host that is still starting."""
        while self.sending:
            await asyncio.sleep(0.02)

    def point_out_unfinished(self) -> None:
        link = self.link
        if link.story.under_way and not link.busy:
            self.note("This session was cut off in mid-work. /continue takes it up.", "warning")

    # Input

    def submit(self, text: str, *, follow_up: bool = False) -> None:
        """After a space, `!` and `/` start no command."""
        self.transcript.pin = None
        if text.startswith("!") and (line := text[1:].strip()):
            self.act(self._shell(self.composer.field.expanded(line)))
        elif command := slash.TYPED.fullmatch(text):
            self.act(self._command(command[1].lower(), command[2] or "", follow_up))
        else:
            self.act(self.send(text.strip(), follow_up=follow_up, typed=text))

    async def _command(self, name: str, arguments: str = "", follow_up: bool = False) -> None:
        await self._run_command(self, name, arguments, follow_up)

    async def send(self, text: str, *, follow_up: bool = False, typed: str = "") -> None:
        """A message that the host does not take goes back to the prompt, as it was `typed`."""
        link, id = self.link, new_id()
        try:
            await self._require_model()
            self.sending[id] = text
            self.typeahead.let_go()
            self.redraw()
            attached = files.attachments(text, link.cwd, self.composer.field.pastes)
            delivery = "follow_up" if follow_up else "steer"
            await link.call("send", text=text, id=id, delivery=delivery, attachments=attached)
        except (HamesError, OSError):
            self.composer.restore(typed or text)
            raise
        else:
            await link.refresh()  # so that it never looks idle in between
        finally:
            self.sending.pop(id, None)
            self.redraw_soon()

    async def _require_model(self) -> None:
        link = self.link
        if link.is_new and not link.model:
            link.read_settings(link.opening.settings)  # `hames login` may have run meanwhile
        if link.is_new and not link.model:
            await self._command("login")
            if not link.model:
                raise UsageError("No model is set yet. /login chooses one.")

    async def unqueue(self, message: e.Received, *, edit: bool = True) -> None:
        if not await self.link.call("withdraw", id=message.id):
            self.flash("The agent has read it already.")
        elif edit:
            self.composer.restore_message(message.text)

    async def _shell(self, command: str) -> None:
        await self._require_model()
        cell = Block("cell", "", one_line(f"! {command}", 300))
        await self.link.open()  # which gives it a new story
        story = self.link.story
        story.command = cell
        try:
            ran = await self.errand(cell, "shell", command=command)
        finally:
            story.command = None
        code = ran["exit_code"]
        cell.status = "timeout" if code is None else f"exit {code}" if code else "ok"
        cell.detail = ran["output"]

    def key(self, key: str, *, empty: bool) -> bool:
        """The keys that are not about the prompt's text. Returns whether this was one."""
        page = max(self.transcript.size.height - 2, 1)
        scrolls = {"pageup": -page, "pagedown": page, "ctrl+up": -1, "ctrl+down": 1}
        if key in scrolls:
            self.transcript.scroll_lines(scrolls[key])
        elif key == "ctrl+end" or (key == "end" and empty):
            self.transcript.go(None)
        elif key == "ctrl+home" or (key == "home" and empty):
            self.do(self._to_the_start())
        elif key == "ctrl+o":
            self.transcript.toggle_verbose()
        elif key == "ctrl+t" or (key == "left" and empty):
            self.act(self._command("agents"))
        elif key == "question_mark" and empty:
            self.act(self._command("help"))
        elif key == "ctrl+l":
            self.refresh()
        elif key == "ctrl+z":
            self.app.action_suspend_process()
        elif key == "escape":
            self._escape(empty)
        elif key == "ctrl+c":
            self._ctrl_c()
        elif key == "ctrl+d" and empty:
            self.do(self.quit())
        else:
            return False
        return True

    def _interrupt(self) -> bool:
        """The user's own commands first, and the agent only if there are none."""
        if self._errands:
            for call in self._errands:
                call.cancel()
        elif self.working or self.link.story.under_way:
            self.do(self.link.call("interrupt"))
        else:
            return False
        return True

    def _escape(self, empty: bool) -> None:
        again = "Press esc again to go back to an earlier point."
        if self._interrupt():
            return
        if self.link.working_children:
            self.flash("Its agents are still at work. /stop ends them.")
        elif self.transcript.pin:
            self.transcript.go(None)
        elif empty and self._flash == again:
            self.flash("")
            self.act(self._command("tree"))
        elif empty and self.link.client:
            self.flash(again)

    def _ctrl_c(self) -> None:
        again = "Press ctrl+c again to quit."
        if self._flash == again:
            self.do(self.quit())
        else:
            self._interrupt()
        self.flash(again)

    # Scrolling back

    def _scrolled(self) -> None:
        self.panel.redraw()
        if self.transcript.near_top and not (self.link.exhausted or self._paging):
            self._paging = True
            self.do(self._page())

    async def _page(self) -> None:
        try:
            added = await self.link.earlier()
        finally:
            self._paging = False
        self.transcript.prepended(added)
        self._scrolled()

    async def _to_the_start(self) -> None:
        link = self.link
        while not link.exhausted and link is self.link:
            self.transcript.prepended(await link.earlier())
        self.transcript.go((0, 0))

    # Drawing

    @property
    def backdrop(self) -> list[Line]:
        return self.transcript.rows

    def redraw_soon(self, delay: float = _FRAME) -> None:
        loop = asyncio.get_running_loop()
        if self._due and self._due.when() > loop.time() + delay:
            self._due.cancel()
        elif self._due:
            return
        self._due = loop.call_later(delay, self.call_later, self.redraw)

    def redraw(self) -> None:
        """Nothing is scheduled while nothing happens, so an idle chat costs no CPU."""
        link = self.link
        if self._due:
            self._due.cancel()
        self._due = None
        if self.transcript.story is not link.story:
            self.transcript.show(link.story)
        working = self.working
        if self._since and not working and not self.app.app_focus:
            self.app.bell()
        self._since = (link.story.began or self._since or time.time()) if working else 0.0
        self._set_title()
        if not self.is_active:
            return
        for canvas in (self.transcript, self.panel, self.status):
            canvas.redraw()
        if working or self._errands or self.typeahead.blocked:
            self.redraw_soon(1 / 8)

    def _set_title(self) -> None:
        me = self.link.standing
        name = (me.name or me.title if me else "") or self.link.cwd.name
        title = inert(one_line(f"{'● ' * self.link.busy}hames · {name}", 60))
        if title != self._title and (driver := self.app._driver):
            self._title = title
            driver.write(f"\x1b]2;{title}\a")

    def _empty(self, width: int, height: int) -> list[Line]:
        return status.welcome(self.link, width) if self.link.is_new or self.link.client else []

    def _panel(self, width: int, height: int) -> list[Line]:
        link, room = self.link, max(self.app.size.height // 6, 2)
        doing = panel.activity(link, self._since) if self._since else []
        if self._errands:
            doing = [ink("esc calls off your command", DIM)]
        typing = bool(self.composer.field.text)
        key = "ctrl+end" if typing else "end"
        below = [ink(f"↓ more below · {key}", DIM)] if self.transcript.pin else []
        lines = [[], spread(doing, below, width)] if doing else [spread([], below, width)]
        edge = [[ink("─" * width, DIM)]]
        if self.composer.offers:
            return lines + self.composer.menu(width, room * 2) + edge
        lines += panel.children(link, width, room)
        return lines + panel.queued(link, self.sending, width) + edge

    def _status(self, width: int, height: int) -> list[Line]:
        flash = self.typeahead.notice or self._flash
        line = [ink(flash, WARNING)] if flash else status.status_line(self.link, width)
        edge = [ink("─" * width, DIM)]
        if self.working and self.composer.field.text:
            keys = hints({"enter": "steers", "tab": "queues a follow-up"}, width)
            edge = [ink("─" * (width - length(keys) - 3) + " ", DIM), *keys, ink(" ─", DIM)]
        return [edge, line]
