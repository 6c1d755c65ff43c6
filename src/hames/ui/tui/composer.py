"""The prompt's behaviour: what each key does there, and the completions that it offers."""

import asyncio
import contextlib
import re
import time

from hames.config import HamesError, split_environment
from hames.ui.tui import clipboard, files, slash
from hames.ui.tui.chat_screen import ChatScreen
from hames.ui.tui.editor import Field, edit_outside
from hames.ui.tui.history import History
from hames.ui.tui.lines import ACCENT, BOLD, DIM, PLAIN, StyledLine, column, cut, spread, styled
from hames.ui.tui.picker import Picker, Row
from hames.ui.tui.prompts import prompts
from hames.wire.text import one_line

_OFFERED = 8
_CACHE_SECONDS = 10.0  # seconds for which the lists of files and skills are cached
_WORD = re.compile(r"(?<![^\s(])@([^\s@]*)$")


class Composer:
    def __init__(self, chat: ChatScreen) -> None:
        self.chat = chat
        link = chat.link
        self.field = Field(self._key, self._edited)
        self.field.takes_images = True
        self.history = History(link.home, split_environment(link.env, link.settings)[1])
        self.field.past_texts = lambda: self.history.texts
        self.offers: list[tuple[str, str]] = []  # what replaces the typed word, and its meaning
        self._typed = ""
        self._chosen = 0
        self._restored = ""
        self._files: list[str] = []
        self._prompts: dict[str, str] = {}
        self._listing: set[str] = set()  # the kinds that are being read
        self._listed_at = {"@": -_CACHE_SECONDS, "/": -_CACHE_SECONDS}

    def restore(self, text: str) -> None:
        """Put unsent text back in the prompt, after text restored earlier and before new typing."""
        now = self.field.text
        earlier = self._restored if now.startswith(self._restored) else ""
        self._restored = "\n".join(filter(None, (earlier, text)))
        later = now.removeprefix(earlier).removeprefix("\n") if earlier else now
        self.field.put("\n".join(filter(None, (self._restored, later))))

    def restore_message(self, text: str) -> None:
        """Restore a message, with a leading space if it looks like a command."""
        self.restore(f" {text}" if text.startswith(("!", "/")) else text)

    def _key(self, key: str) -> bool:
        field, chat = self.field, self.chat
        key = {"ctrl+p": "up", "ctrl+n": "down"}.get(key, key)
        if key == "tab" and self._listing and not self.offers:
            chat.start_holding_keys(self._tab_when_listed())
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
            chat.start_holding_keys(chat.unqueue(chat.link.queue[-1]))
        elif (key, row) in (("up", 0), ("down", rows.height - 1)):
            if (recalled := self.history.step(1 if key == "up" else -1, field.text)) is not None:
                field.put(recalled)
        elif key == "ctrl+r":
            chat.start_holding_keys(self._search_history())
        elif key == "ctrl+g":
            chat.start_holding_keys(self._edit_outside())
        elif key == "ctrl+v":
            chat.start_holding_keys(self._paste_image())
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
            Row(text, [styled(one_line(text, 300))], search=text)
            for text in self.history.texts[::-1]
        ]
        if picked := await self.chat.ask(Picker("Earlier prompts", rows)):
            self.field.put(picked[1])

    async def _edit_outside(self) -> None:
        chat = self.chat
        self.field.put(edit_outside(chat.app, self.field.text, chat.link.env, "prompt.md"))

    async def _paste_image(self) -> None:
        self.field.add_image(*await asyncio.to_thread(clipboard.image, self.chat.link.env))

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
        before = self.field.before_cursor
        offers = list[tuple[str, str]]()
        if re.fullmatch(r"/[\w.:-]*", before) and self.field.text == before:
            self._list_soon("/")
            self._typed = before
            wanted = before[1:].lower()
            known = {name: command.about for name, command in slash.COMMANDS.items()}
            known |= {name: about for name, about in self._prompts.items() if name not in known}
            meant = wanted if wanted in known else slash.ALIASES.get(wanted)
            names = [name for name in known if wanted in name.lower() or name == meant]
            names.sort(key=lambda name: (name != meant, not name.lower().startswith(wanted)))
            offers = [(f"/{name}", known[name]) for name in names]
        elif found := _WORD.search(before[-300:]):
            self._list_soon("@")
            self._typed = found[0]
            paths = files.matches(found[1], self._files, self.chat.link.cwd, _OFFERED)
            spelled = (path.replace(" ", "\\ ") for path in paths if path.isprintable())
            offers = [(f"@{path}", "") for path in spelled]
        if offers != self.offers:
            self.offers = offers
            self._chosen = 0
            self.chat.redraw()

    async def _tab_when_listed(self) -> None:
        while self._listing:
            await asyncio.sleep(0.01)
        self._key("tab")

    def _list_soon(self, kind: str) -> None:
        if time.monotonic() - self._listed_at[kind] >= _CACHE_SECONDS:
            self._listed_at[kind] = time.monotonic()
            self._listing.add(kind)
            self.chat.start(self._list(kind))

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

    def menu(self, width: int, room: int) -> list[StyledLine]:
        room = min(room, _OFFERED)
        top = max(self._chosen - room + 1, 0)
        wide = min(max(len(word) for word, _ in self.offers) + 2, 28)
        lines = []
        for index, (word, about) in enumerate(self.offers[top : top + room], top):
            on = index == self._chosen
            style = BOLD + ACCENT if on else PLAIN
            name = column(word, wide, style) if about else styled(word, style)
            line = [styled("❯ " if on else "  ", style), name, styled(about, PLAIN if on else DIM)]
            lines.append(cut(line, width))
        if (more := len(self.offers) - top - room) > 0:
            lines[-1] = spread(lines[-1], [styled(f"↓ {more} more", DIM)], min(width, 78))
        return lines
