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
from hames.agent.hooks import Response
from hames.config import HamesError, UsageError
from hames.journal import events as e
from hames.journal import new_id
from hames.ui.story import Block
from hames.ui.terminal import describe_os_error
from hames.ui.tui import files, images, panel, slash, status
from hames.ui.tui.asking import Asking
from hames.ui.tui.canvas import Canvas
from hames.ui.tui.composer import Composer
from hames.ui.tui.editor import PASTE
from hames.ui.tui.elsewhere import Elsewhere
from hames.ui.tui.lines import ACCENT, BOLD, DIM, WARNING, StyledLine, hints, length, spread, styled
from hames.ui.tui.link import Link
from hames.ui.tui.transcript import Transcript
from hames.ui.tui.typeahead import Typeahead

T = TypeVar("T")
RunCommand = Callable[["Chat", str, str, bool], Coroutine[Any, Any, None]]

_FRAME = 1 / 30  # seconds between redraws while events pour in


class Chat(Screen[None], inherit_bindings=False):
    def __init__(self, link: Link, typeahead: Typeahead, run_command: RunCommand) -> None:
        super().__init__()
        self.link, self.typeahead = link, typeahead
        self._run_command = run_command
        self.composer = Composer(self)
        self.asking = Asking(self)
        self.elsewhere = Elsewhere(self, self.asking.rung)
        self.transcript = Transcript(self._scrolled, self._empty)
        self.panel = Canvas(self._panel, id="panel", fits=True)
        self.status = Canvas(self._status, id="status")
        self.sending: dict[str, str] = {}  # texts that the host has yet to confirm, by id
        self._since = 0.0  # when the current work started
        self._flash, self._title = "", ""
        self._due: asyncio.TimerHandle | None = None
        self._flash_timer: Timer | None = None
        self._paging = False
        self._user_calls: set[asyncio.Future[Any]] = set()

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self.panel
        with Horizontal(id="prompt"):
            yield Canvas(lambda *_: [[styled("❯", BOLD + ACCENT)]], id="caret")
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
        """Return the focus to the prompt, if a click has moved it."""
        self.composer.field.focus()
        self.composer.field.post_message(events.Key(event.key, event.character))

    # Helpers for slash commands

    @property
    def working(self) -> bool:
        return self.link.busy or bool(self.sending)

    @property
    def is_unused(self) -> bool:
        """Whether a dialog would interrupt neither the user's typing nor their reading."""
        in_use = self.composer.field.text or self.transcript.pin
        return self.is_active and self.typeahead.is_at_rest and not in_use

    def start(self, work: Coroutine[Any, Any, object]) -> None:
        """Run `work` in the background, and show any error in the transcript."""

        async def guarded() -> None:
            try:
                await work
            except HamesError as error:
                self.note(str(error), "bad")
            except OSError as error:
                self.note(describe_os_error(error), "bad")

        self.run_worker(guarded())

    def start_holding_keys(self, work: Coroutine[Any, Any, object]) -> None:
        """Run `work` like `start`, and hold later keys until it ends, as it may change their
        meaning.
        """
        self.start(self.typeahead.hold_during(work))
        self.redraw_soon(1 / 8)

    async def ask(self, screen: Screen[T]) -> T:
        return await self.typeahead.ask(screen)

    async def ask_without_typeahead(self, screen: Screen[T]) -> T:
        """Show a dialog whose keys act at once, without passing it keys that were typed ahead."""
        self.typeahead.divert()
        return await self.ask(screen)

    async def run_for_user(self, block: Block, op: str, /, **args: Any) -> Any:
        """Run an operation for the user. `block` shows its progress, and `esc` cancels it."""
        link = self.link
        block.status = "running"
        block.time = time.time()
        link.show(block)
        try:
            await link.open()
            self._user_calls.add(call := asyncio.ensure_future(link.call(op, **args)))
            call.add_done_callback(self._user_calls.discard)
            self.typeahead.release()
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
        """Show a message in place of the status line for two seconds."""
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
        old = self.link
        self.link = link
        link.changed = self.redraw_soon
        self._since = 0.0
        self.elsewhere.news = None
        self.start(self.elsewhere.arrive(link))
        self.redraw()
        await old.close()
        self.warn_if_unfinished()

    async def quit(self) -> None:
        await self._all_sent()
        self.app.exit()

    async def _all_sent(self) -> None:
        """Wait until the host, which may still be starting, has confirmed every message."""
        while self.sending:
            await asyncio.sleep(0.02)

    def warn_if_unfinished(self) -> None:
        link = self.link
        if link.story.under_way and not link.busy:
            self.note("This session was interrupted. /continue resumes it.", "warning")

    # Input

    def submit(self, text: str, *, follow_up: bool = False) -> None:
        """Send the prompt as a message or run it as a command.

        A leading space makes it a message.
        """
        self.transcript.pin = None
        if text.startswith("!") and text[1:].strip():
            self.start_holding_keys(self._command("!", text))
        elif command := slash.TYPED.fullmatch(text):
            self.start_holding_keys(self._command(command[1].lower(), command[2] or "", follow_up))
        else:
            self.start_holding_keys(self.send(text.strip(), follow_up=follow_up, typed=text))

    async def _command(self, name: str, arguments: str = "", follow_up: bool = False) -> None:
        await self._run_command(self, name, arguments, follow_up)

    async def run_shared(self, name: str, text: str) -> None:
        """Run a command of the host's, which every front end has."""
        response = await self.link.get(Response, "command", name=name, text=text)
        if response.text:
            self.note(response.text)
        if response.prompt:
            await self.send(response.prompt)

    async def send(self, text: str, *, follow_up: bool = False, typed: str = "") -> None:
        """Send a message. If the host refuses it, put `typed` back in the prompt."""
        link = self.link
        id = new_id()
        try:
            await self.require_model()
            self.sending[id] = text
            self.typeahead.release()
            self.redraw()
            field = self.composer.field
            delivery = "follow_up" if follow_up else "steer"
            with images.attached(text, field.images, link.home) as attached:
                attached += files.attachments(text, link.cwd, field.pastes)
                await link.call("send", text=text, id=id, delivery=delivery, attachments=attached)
        except (HamesError, OSError):
            self.composer.restore(typed or text)
            raise
        else:
            await link.refresh()  # so that it never looks idle in between
        finally:
            self.sending.pop(id, None)
            self.redraw_soon()

    async def require_model(self) -> None:
        link = self.link
        if link.is_new and not link.model:
            link.read_settings(link.opening.settings)  # `hames login` may have run meanwhile
        if link.is_new and not link.model:
            await self._command("login")
            if not link.model:
                raise UsageError("No model is set yet. /login chooses one.")

    async def unqueue(self, message: e.Received, *, edit: bool = True) -> None:
        field = self.composer.field
        labels = (each[0] for kind in (PASTE, images.LABEL) for each in kind.finditer(message.text))
        if edit and not set(labels) <= {*field.pastes, *field.images}:
            self.flash("It holds a paste from an earlier run, so it stays queued.")
        elif not await self.link.call("withdraw", id=message.id):
            self.flash("The agent has read it already.")
        elif edit:
            self.composer.restore_message(message.text)

    def key(self, key: str, *, empty: bool) -> bool:
        """Handle a key that does not edit the prompt. Return whether it was handled."""
        page = max(self.transcript.size.height - 2, 1)
        scrolls = {"pageup": -page, "pagedown": page, "ctrl+up": -1, "ctrl+down": 1}
        if key in scrolls:
            self.transcript.scroll_lines(scrolls[key])
        elif key == "ctrl+end" or (key == "end" and empty):
            self.transcript.go(None)
        elif key == "ctrl+home" or (key == "home" and empty):
            self.start(self._to_the_start())
        elif key == "ctrl+o":
            self.transcript.toggle_verbose()
        elif key == "ctrl+t" or (key == "left" and empty):
            self.start_holding_keys(self._command("agents"))
        elif key == "question_mark" and empty:
            self.start_holding_keys(self._command("help"))
        elif key == "ctrl+y" and self.link.questions:
            self.start_holding_keys(self.asking.answer())
        elif key == "ctrl+l":
            self.refresh()
        elif key == "ctrl+z":
            self.app.action_suspend_process()
        elif key == "escape":
            self._escape(empty)
        elif key == "ctrl+c":
            self._ctrl_c()
        elif key == "ctrl+d" and empty:
            self.start(self.quit())
        else:
            return False
        return True

    def _interrupt(self) -> bool:
        """Cancel the user's running commands or, if there are none, interrupt the agent."""
        if self._user_calls:
            for call in self._user_calls:
                call.cancel()
        elif self.working or self.link.story.under_way:
            self.start(self.link.call("interrupt"))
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
            self.start_holding_keys(self._command("tree"))
        elif empty and self.link.client:
            self.flash(again)

    def _ctrl_c(self) -> None:
        again = "Press ctrl+c again to quit."
        if self._flash == again:
            self.start(self.quit())
        else:
            self._interrupt()
        self.flash(again)

    # Scrolling back

    def _scrolled(self) -> None:
        self.panel.redraw()
        if self.transcript.near_top and not (self.link.fully_loaded or self._paging):
            self._paging = True
            self.start(self._page())

    async def _page(self) -> None:
        try:
            added = await self.link.earlier()
        finally:
            self._paging = False
        self.transcript.prepended(added)
        self._scrolled()

    async def _to_the_start(self) -> None:
        link = self.link
        while not link.fully_loaded and link is self.link:
            self.transcript.prepended(await link.earlier())
        self.transcript.go((0, 0))

    # Drawing

    @property
    def backdrop(self) -> list[StyledLine]:
        return self.transcript.rows

    def redraw_soon(self, delay: float = _FRAME) -> None:
        loop = asyncio.get_running_loop()
        if self._due and self._due.when() > loop.time() + delay:
            self._due.cancel()
        elif self._due:
            return
        self._due = loop.call_later(delay, self.call_later, self.redraw)

    def redraw(self) -> None:
        """Redraw the screen. An idle chat schedules no further redraw, so it costs no CPU."""
        link = self.link
        if self._due:
            self._due.cancel()
        self._due = None
        if self.transcript.story is not link.story:
            self.transcript.show(link.story)
        working = self.working
        if self._since and not working:
            self.elsewhere.run_ended()
        self._since = (link.story.began or self._since or time.time()) if working else 0.0
        self._set_title()
        self.asking.update()
        if not self.is_active:
            return
        for canvas in (self.transcript, self.panel, self.status):
            canvas.redraw()
        if (working and not link.waits_for_user) or self._user_calls or self.typeahead.blocked:
            self.redraw_soon(1 / 8)

    def _set_title(self) -> None:
        title = status.title(self.link)
        if title != self._title and (driver := self.app._driver):
            self._title = title
            driver.write(f"\x1b]2;{title}\a")

    def _empty(self, width: int, height: int) -> list[StyledLine]:
        is_ready = self.link.is_new or self.link.client
        return status.welcome(self.link, self.elsewhere.news, width, height) if is_ready else []

    def _panel(self, width: int, height: int) -> list[StyledLine]:
        link = self.link
        room = max(self.app.size.height // 6, 2)
        doing = panel.activity(link, self._since) if self._since and not link.waits_for_user else []
        if self._user_calls:
            doing = [styled("esc cancels your command", DIM)]
        typing = bool(self.composer.field.text)
        key = "ctrl+end" if typing else "end"
        below = [styled(f"↓ more below · {key}", DIM)] if self.transcript.pin else []
        lines = [[], spread(doing, below, width)] if doing else [spread([], below, width)]
        edge = [[styled("─" * width, DIM)]]
        if self.composer.offers:
            return lines + self.composer.menu(width, room * 2) + edge
        lines += panel.tasks(link, width, room) + panel.children(link, width, room)
        lines += panel.queued(link, self.sending, width)
        return lines + panel.calls(link, self.elsewhere.notices, width) + edge

    def _status(self, width: int, height: int) -> list[StyledLine]:
        flash = self.typeahead.notice or self._flash
        line = [styled(flash, WARNING)] if flash else status.status_line(self.link, width)
        edge = [styled("─" * width, DIM)]
        if self.working and self.composer.field.text and not self.link.waits_for_user:
            keys = hints({"enter": "steers", "tab": "queues a follow-up"}, width)
            edge = [styled("─" * (width - length(keys) - 3) + " ", DIM), *keys, styled(" ─", DIM)]
        return [edge, line]
