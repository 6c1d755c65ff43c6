"""The prompt's behaviour: what each key does there, and the completions that it offers."""

import asyncio
import contextlib
import re
import time
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar

from textual.app import App
from textual.screen import Screen

from hames.config import HamesError, split_environment
from hames.journal.events import Received
from hames.ui.tui import files, slash
from hames.ui.tui.editor import Field, edit_outside
from hames.ui.tui.history import History
from hames.ui.tui.ink import ACCENT, BOLD, DIM, PLAIN, Line, column, cut, ink, spread
from hames.ui.tui.link import Link
from hames.ui.tui.picker import Picker, Row
from hames.ui.tui.prompts import prompts
from hames.wire.text import one_line

T = TypeVar("T")

_OFFERED = 8
_FRESH = 10.0  # seconds for which lists of files and skills are taken to hold
_WORD = re.compile(r"(?<![^\s(])@([^\s@]*)$")


class ChatScreen(Protocol):
    """What the prompt needs from the screen that holds it."""

    link: Link

    @property
    def app(self) -> App[Any]: ...
    @property
    def working(self) -> bool: ...
    def do(self, work: Coroutine[Any, Any, object]) -> None: ...
    def act(self, work: Coroutine[Any, Any, object]) -> None: ...
    def key(self, key: str, *, empty: bool) -> bool: ...
    def submit(self, text: str, *, follow_up: bool) -> None: ...
    def redraw(self) -> None: ...
    async def ask(self, screen: Screen[T]) -> T: ...
    async def unqueue(self, message: Received) -> None: ...


class Composer:
    def __init__(self, chat: ChatScreen) -> None:
        self.chat, link = chat, chat.link
        self.field = Field(self._key, self._edited)
        self.history = History(link.home, split_environment(link.env, link.settings)[1])
        self.offers: list[tuple[str, str]] = []  # what replaces the typed word, and its meaning
        self._typed, self._chosen, self._restored = "", 0, ""
        self._files: list[str] = []
        self._prompts: dict[str, str] = {}
        self._listing: set[str] = set()  # the kinds that are being read
        self._listed_at = {"@": -_FRESH, "/": -_FRESH}

    def restore(self, text: str) -> None:
        """Give a text back: after those given back before, and before what was typed since."""
        now = self.field.text
        earlier = self._restored if now.startswith(self._restored) else ""
        self._restored = "\n".join(filter(None, (earlier, text)))
        later = now.removeprefix(earlier).removeprefix("\n") if earlier else now
        self.field.put("\n".join(filter(None, (self._restored, later))))

    def restore_message(self, text: str) -> None:
        """The space before one that looks like a command keeps it a message."""
        self.restore(f" {text}" if text.startswith(("!", "/")) else text)

    def _key(self, key: str) -> bool:
        field, chat = self.field, self.chat
        key = {"ctrl+p": "up", "ctrl+n": "down"}.get(key, key)
        if key == "tab" and self._listing and not self.offers:
            chat.act(self._tab_when_listed())
            return True
        if self.offers and self._complete(key):
            return True
        rows = field.wrapped_document
        row = rows.location_to_offset(field.cursor_location).y
        if key == "enter" or (key == "tab" and chat.working):
            if text := field.text.rstrip():
                field.put("")
                self.history.add(text)
                chat.submit(text, follow_up=key == "tab")
        elif key == "up" and not field.text and chat.link.queue:
            chat.act(chat.unqueue(chat.link.queue[-1]))
        elif (key, row) in (("up", 0), ("down", rows.height - 1)):
            if (recalled := self.history.step(1 if key == "up" else -1, field.text)) is not None:
                field.put(recalled)
        elif key == "ctrl+r":
            chat.act(self._search_history())
        elif key == "ctrl+g":
            chat.act(self._edit_outside())
        elif key == "ctrl+c" and field.text:
            self.history.add(field.text)  # so that Up brings it back
            field.put("")
        else:
            return chat.key(key, empty=not field.text)
        self.offers = []
        chat.redraw()
        return True

    async def _search_history(self) -> None:
        rows = [
            Row(text, [ink(one_line(text, 300))], search=text) for text in self.history.texts[::-1]
        ]
        if picked := await self.chat.ask(Picker("Earlier prompts", rows)):
            self.field.put(picked[1])

    async def _edit_outside(self) -> None:
        problem = None
        with self.chat.app.suspend():  # it does not take the terminal back after an exception
            try:
                text = edit_outside(self.field.text, self.chat.link.env)
            except HamesError as error:
                problem = error
        if problem:
            raise problem
        self.field.put(text)

    # Completion

    def _complete(self, key: str) -> bool:
        word = self.offers[self._chosen][0]
        if key in ("up", "down"):
            self._chosen = (self._chosen + (1 if key == "down" else -1)) % len(self.offers)
        elif key == "escape":
            self.offers = []
        elif key == "tab" or (key == "enter" and word != self._typed):
            self.field.type(word if word.endswith("/") else f"{word} ", erase=len(self._typed))
            self._edited()
            return key == "tab" or word[0] == "@" or slash.needs_more(word[1:])
        else:
            return False
        self.chat.redraw()
        return True

    def _edited(self) -> None:
        before, offers = self.field.before_cursor, list[tuple[str, str]]()
        if re.fullmatch(r"/[\w.:-]*", before) and self.field.text == before:
            self._list_soon("/")
            self._typed, wanted = before, before[1:].lower()
            known = {name: command.about for name, command in slash.COMMANDS.items()}
            known |= {name: about for name, about in self._prompts.items() if name not in known}
            meant = wanted if wanted in known else slash.ALIASES.get(wanted)
            names = [name for name in known if wanted in name or name == meant]
            names.sort(key=lambda name: (name != meant, not name.startswith(wanted)))
            offers = [(f"/{name}", known[name]) for name in names]
        elif found := _WORD.search(before[-300:]):
            self._list_soon("@")
            self._typed = found[0]
            paths = files.matches(found[1], self._files, self.chat.link.cwd, _OFFERED)
            spelled = (path.replace(" ", "\\ ") for path in paths if path.isprintable())
            offers = [(f"@{path}", "") for path in spelled]
        if offers != self.offers:
            self.offers, self._chosen = offers, 0
            self.chat.redraw()

    async def _tab_when_listed(self) -> None:
        while self._listing:
            await asyncio.sleep(0.01)
        self._key("tab")

    def _list_soon(self, kind: str) -> None:
        if time.monotonic() - self._listed_at[kind] >= _FRESH:
            self._listed_at[kind] = time.monotonic()
            self._listing.add(kind)
            self.chat.do(self._list(kind))

    async def _list(self, kind: str) -> None:
        link = self.chat.link
        try:
            if kind == "@":
                self._files = await asyncio.to_thread(files.project_files, link.cwd)
            else:
                with contextlib.suppress(HamesError):  # using one will say what is wrong
                    found = await prompts(link)
                    self._prompts = {name: prompt.about for name, prompt in found.items()}
        finally:
            self._listing.discard(kind)
        self._edited()

    def menu(self, width: int, room: int) -> list[Line]:
        room = min(room, _OFFERED)
        top = max(self._chosen - room + 1, 0)
        wide = min(max(len(word) for word, _ in self.offers) + 2, 28)
        lines = []
        for index, (word, about) in enumerate(self.offers[top : top + room], top):
            on = index == self._chosen
            style = BOLD + ACCENT if on else PLAIN
            name = column(word, wide, style) if about else ink(word, style)
            line = [ink("❯ " if on else "  ", style), name, ink(about, PLAIN if on else DIM)]
            lines.append(cut(line, width))
        if (more := len(self.offers) - top - room) > 0:
            lines[-1] = spread(lines[-1], [ink(f"↓ {more} more", DIM)], min(width, 78))
        return lines
