"""The Textual application: its styles, its start and its exit message."""

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from functools import partial

from rich.terminal_theme import TerminalTheme
from textual import events
from textual.app import App

from hames.config import HamesError, log, working_folder
from hames.host import Desk
from hames.ui.launch import Launch
from hames.ui.terminal import escape_controls, warn
from hames.ui.tui import clipboard, commands, escape_key, markdown
from hames.ui.tui.chat import Chat
from hames.ui.tui.link import Link
from hames.ui.tui.typeahead import Typeahead


def _palette(colours: str) -> TerminalTheme:
    """Parse hex colours: background, foreground, then the eight ANSI colours in order."""
    back, fore, *eight = ((c[0], c[1], c[2]) for c in map(bytes.fromhex, colours.split()))
    return TerminalTheme(back, fore, eight)


PALETTES = {
    "dark": _palette("15171c d9dde3 15171c f0797f 7bc787 e0b566 72aaf5 c49af0 63c5cf d9dde3"),
    "light": _palette("ffffff 1f2328 1f2328 c62f36 1a7f37 946200 1f62c4 8146cf 0f7482 ffffff"),
}


class Hames(App[None], inherit_bindings=False):
    """The application. The theme `auto` uses the terminal's colours; the others have a palette."""

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    CSS = """
    Screen, Canvas, Field, Input, #prompt, #question, #choice, #words {
        color: ansi_default;
        background: ansi_default;
    }
    Screen { overflow: hidden hidden; }
    #transcript, #backdrop { height: 1fr; padding: 0 1; }
    #panel, #head { height: 1; }
    #panel, #status, #sheet, #question, #choice, #prompt { padding: 0 1; }
    #keys { height: 1; }
    #status { height: 2; }
    #prompt { height: auto; }
    #caret { width: 2; height: 1; }
    Field, Field:focus { height: auto; max-height: 40vh; padding: 0; scrollbar-size: 0 0; }
    Field .text-area--cursor, Input > .input--cursor {
        color: ansi_default !important;
        background: ansi_default !important;
        text-style: reverse !important;
    }
    #sheet { height: 100%; }
    #sheet.partial { max-height: 92%; }
    #question, #choice, #words { height: auto; }
    #words { margin-bottom: 1; }
    #words Field, #words Field:focus { max-height: 3; }
    Field .text-area--placeholder { color: ansi_default; text-style: dim; }
    #question Field, #question Input { margin: 1 0; }
    """

    def __init__(self, launch: Launch, env: Mapping[str, str], *, agents: bool = False) -> None:
        self._order, self._env, self._agents = launch, env, agents
        link = Link(Desk(launch.home, env), launch.opening, launch.session)
        working_folder(link.cwd)  # fail before taking over the screen
        link.read_settings(launch.opening.settings)
        palette = None if "NO_COLOR" in os.environ else PALETTES.get(link.settings.theme)
        super().__init__(ansi_color=palette is None)
        self.theme = "ansi-light" if link.settings.theme == "light" else "ansi-dark"
        if palette:
            self.ansi_theme_dark = self.ansi_theme_light = palette
        self._typeahead = Typeahead(self, super().on_event, self._unsent)
        self.chat = Chat(link, self._typeahead, commands.run)
        self.failure: HamesError | None = None
        self._drawn = asyncio.Event()

    def get_default_screen(self) -> Chat:
        return self.chat

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self._typeahead.take(event)
        else:
            await super().on_event(event)

    def _unsent(self, text: str, new_line: bool) -> None:
        field = self.chat.composer.field
        if new_line and field.text:
            field.type("\n")
        field.paste(text)

    def on_mount(self) -> None:
        # After ctrl+z and `fg`, Textual takes the screen again but draws only what changes.
        self.app_resume_signal.subscribe(self, lambda _: self.refresh(layout=True))
        self.chat.start_holding_keys(self._begin())

    def on_ready(self) -> None:
        if not self.is_headless:  # or `kill` would leave the terminal raw, and reporting the mouse
            ending = partial(self.exit, return_code=128 + signal.SIGTERM)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ending)
        self._drawn.set()
        self.run_worker(_warm_up, thread=True)

    async def _begin(self) -> None:
        chat, launch = self.chat, self._order
        await self._drawn.wait()
        chat.start(chat.elsewhere.follow(with_news=chat.link.is_new and not self._agents))
        chat.start(chat.link.read_branch())
        if self._agents:
            from hames.ui.tui.commands.switching import agents

            return await agents(chat, "", first=True)
        if chat.link.is_new and not chat.link.model:
            from hames.ui.tui.commands.setup import login

            await login(chat, "", first=True)
        elif chat.link.is_new and not (launch.prompt or launch.goal):
            chat.link.check_model({})  # before the user writes a prompt
        self._typeahead.release()
        if launch.prompt or launch.goal or not chat.link.is_new:
            chat.sending["first"] = launch.prompt
            try:
                client = await chat.link.open()
                if launch.prompt or launch.goal:
                    await launch.begin(client)
                    await chat.link.refresh()
                else:
                    chat.warn_if_unfinished()
                    chat.start(chat.elsewhere.arrive(chat.link))
            except HamesError as error:  # the command line's request failed
                self.failure = error
                self.exit()
            finally:
                del chat.sending["first"]
                chat.redraw()
        return None

    async def on_unmount(self) -> None:
        await self.chat.link.close()
        await self.chat.link.desk.close()

    def copy_to_clipboard(self, text: str) -> None:
        """Copy through the terminal, which works over ssh, and through any desktop tool."""
        super().copy_to_clipboard(text := escape_controls(text))
        self.chat.start(asyncio.to_thread(clipboard.copy, text, self._env))
        self.chat.flash(f"Copied {len(text):,} characters.")

    def _print_error_renderables(self) -> None:
        """Print a plain traceback. Textual's own shows local variables, which include API keys."""
        if error := self._exception:
            traceback.print_exception(getattr(error, "error", error))
            warn("The terminal UI crashed. Please report it, with the lines above.")

    def exit_message(self) -> str:
        link = self.chat.link
        if not link.session or not link.client:
            return ""
        if link.tree_busy:
            does = "waits for your answer" if link.questions else "keeps working in the background"
            return (
                f"The session {does}.\n"
                f"  hames attach {link.session}    come back to it\n"
                f"  hames stop {link.session}      stop it"
            )
        return f"To come back to this session: hames attach {link.session}"


def _warm_up() -> None:
    """Load the parser and the lexer now, so that the first reply does not delay typing."""
    markdown.inline("`a` *b*")
    markdown.code_lines("a = 1", "python", 80, "")


def run(launch: Launch, *, agents: bool = False) -> int:
    app = Hames(launch, dict(os.environ), agents=agents)
    log.stop()  # its lines would land on the screen; the host writes its own to host.log
    escape_key.install()
    sys.setswitchinterval(0.001)  # or an export's thread would delay typing
    print("\x1b[22;0t", end="", flush=True)  # the terminal saves its title
    try:
        app.run()
    finally:
        print("\x1b[23;0t", end="", flush=True)
    if app.failure:
        raise app.failure
    if words := app.exit_message():
        print(words)
    return app.return_code or 0
