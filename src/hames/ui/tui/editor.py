"""The text field, with its large pastes, and the user's own editor."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from textual import events
from textual.app import App
from textual.binding import Binding
from textual.widgets import TextArea

from hames.config import HamesError, Home
from hames.ui.editing import edited
from hames.ui.terminal import escape_controls
from hames.ui.tui import images
from hames.wire.text import encodable, size

PASTE = re.compile(r"\[(paste-\d+): [\w ,.]+\]")
_LARGE_PASTE = (2000, 25)  # characters, lines

_ACTIONS = {binding.key: binding.action for binding in Binding.make_bindings(TextArea.BINDINGS)} | {
    "alt+left": "cursor_word_left",
    "alt+b": "cursor_word_left",
    "alt+right": "cursor_word_right",
    "alt+f": "cursor_word_right",
    "alt+d": "delete_word_right",
    "ctrl+b": "cursor_left",
    "ctrl+f": "cursor_right",
    "ctrl+p": "cursor_up",
    "ctrl+n": "cursor_down",
    "ctrl+underscore": "undo",
}


class Field(TextArea, inherit_bindings=False):
    """A text field. `keys` sees each key first, and returns whether it handled it.

    Editing keys run here and not as bindings, which take a detour through the app: in a burst of
    keys, a later letter would overtake an earlier Backspace.
    """

    def __init__(self, keys: Callable[[str], bool], edited: Callable[[], None] = lambda: None):
        super().__init__(highlight_cursor_line=False, compact=True)
        self.cursor_blink = self.match_cursor_bracket = False
        self._keys, self._edited = keys, edited
        self.pastes: dict[str, str] = {}  # by the label that stands for each in the text
        self.images: dict[str, str | bytes] = {}  # likewise: a path, or a PNG
        self.takes_images = False
        self.past_texts: Callable[[], list[str]] = list  # prompts that can be recalled

    def put(self, text: str) -> None:
        self.replace(escape_controls(encodable(text)), (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    def expanded(self, text: str) -> str:
        """Replace the labels in `text` with what was pasted."""
        for label, image in self.images.items():
            text = text.replace(label, shlex.quote(image)) if isinstance(image, str) else text
        return PASTE.sub(lambda found: self.pastes.get(found[0], found[0]), text)

    def add_image(self, image: str | bytes, about: str) -> None:
        about = re.sub(r"[^\w.-]+", "-", about)[-40:]
        label = f"[image-{self._next_number('image', self.images)}: {about}]"
        self.images[label] = image
        self.type(f"{label} ")

    def _next_number(self, kind: str, labels: Iterable[str]) -> int:
        """A label in a recalled prompt must not come to stand for something else."""
        used = re.findall(rf"\[{kind}-(\d{{1,9}}): ", " ".join([*labels, *self.past_texts()]))
        return max(map(int, used), default=0) + 1

    @property
    def before_cursor(self) -> str:
        row, column = self.cursor_location
        return self.document[row][:column]

    def type(self, text: str, erase: int = 0) -> None:
        start, end = sorted(self.selection)
        result = self.replace(text, (start[0], start[1] - erase), end)
        self.move_cursor(result.end_location)

    def _paste_before_cursor(self) -> str | None:
        before = self.before_cursor if self.selection.is_empty else ""
        return next(
            (label for label in (*self.pastes, *self.images) if before.endswith(label)), None
        )

    async def _on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if event.key == "enter" and self.before_cursor.endswith("\\"):
            self.type("\n", erase=1)
        elif event.key in ("shift+enter", "alt+enter", "ctrl+j"):
            self.type("\n")
        elif self._keys(event.key):
            return
        elif event.key == "backspace" and (label := self._paste_before_cursor()):
            self.type("", erase=len(label))  # a partial label would be sent as plain text
        elif event.key in _ACTIONS:
            await self.run_action(_ACTIONS[event.key])
        elif event.is_printable and event.character:
            self.type(escape_controls(event.character))
        self._edited()

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self.paste(event.text)
        self._edited()

    def paste(self, text: str) -> None:
        """Insert pasted text. A large paste is shown as a label, and so is an image's path."""
        text = encodable(text).replace("\r\n", "\n").replace("\r", "\n")
        if self.takes_images and (paths := images.dropped(text)):
            for path in paths:
                self.add_image(path, Path(path).name)
            return
        lines = text.rstrip("\n").count("\n") + 1
        if len(text) > _LARGE_PASTE[0] or lines > _LARGE_PASTE[1]:
            extent = f"{lines:,} lines" if lines > 1 else size(len(text.encode()))
            label = f"[paste-{self._next_number('paste', self.pastes)}: {extent}]"
            self.pastes[label] = text
            text = label
        self.type(escape_controls(text))


def edit_outside(app: App[Any], text: str, env: Mapping[str, str], name: str) -> str:
    """Edit `text` as a file called `name` in the user's editor, blocking until it exits."""
    with app.suspend():  # it does not restore the terminal after an exception
        try:
            return edited(Home.find(env), env, text, name)
        except HamesError as error:
            problem = error
    raise problem
