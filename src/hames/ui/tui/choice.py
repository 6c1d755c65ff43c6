"""The dialog in which the user reads something, and then picks an option or writes a reply.

It may appear while they type. So nothing is selected at first, no single key decides, and keys
count only once the user can have seen it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from hames.ui.tui.canvas import Canvas
from hames.ui.tui.dialogs import Dialog, rule
from hames.ui.tui.editor import Field
from hames.ui.tui.lines import (
    ACCENT,
    BOLD,
    DIM,
    PLAIN,
    WARNING,
    StyledLine,
    cut,
    hints,
    paragraphs,
    styled,
)
from hames.ui.tui.typeahead import Typeahead
from hames.wire.text import counted

_TIME_TO_NOTICE = 0.5  # seconds, for a dialog that nobody asked for
_OTHER_ROWS = 8  # the rule, two gaps, up to three rows of words, the keys, and one to spare
_YES = ("y", "yes", "ok", "allow")


class Form(NamedTuple):
    heading: str
    body: Callable[[int], list[StyledLine]]  # takes a width
    options: Sequence[str]
    placeholder: str
    # All options but the last grant something, so the whole body must have been on the screen.
    # Words go with the last.
    grants: bool = False
    escape: str = "later"
    is_alone: bool = False  # the chat, which would repeat the body, is hidden


class Choice(Dialog[int | str | None]):
    """Returns an option's index, the words that were written, or None."""

    keeps_end = True

    def __init__(self, form: Form, typeahead: Typeahead, words: str = "") -> None:
        super().__init__()
        self._form, self._typeahead, self.words = form, typeahead, words
        self.gave_way = False  # it closed because the user had begun to type something else
        self._field = Field(self._key, self._edited)
        self._field.placeholder = f" {form.placeholder}"  # clear of the cursor
        self._head = Canvas(self._frame, id="head", fits=True)
        self._foot = Canvas(self._hints, id="keys")
        self._is_numbered = not any(option.strip().isdecimal() for option in form.options)
        self._selected: int | None = None
        self._problem = ""
        self._guard = 0.0
        self._body: list[StyledLine] = []
        self._options: list[list[StyledLine]] = []
        self._laid_out_for = 0  # a width
        self._top = self._page = self._read = 0  # in lines of the body

    async def show(self, *, unasked: bool = False) -> int | str | None:
        typeahead = self._typeahead
        if unasked or self._form.grants:
            self._guard = _TIME_TO_NOTICE if unasked else typeahead.REACTION_TIME
            typeahead.divert(self._guard)
        typeahead.diverted = self._give_way if unasked else None
        try:
            return await typeahead.ask(self)
        finally:
            typeahead.diverted = None

    def close(self) -> None:
        self.call_later(self._finish, None)

    def _give_way(self) -> None:
        self.gave_way = True
        self.close()

    def _finish(self, reply: int | str | None) -> None:
        if self.is_active:
            self.dismiss(reply)

    def compose(self) -> ComposeResult:
        blank = [Canvas(lambda *_: [], id="backdrop")]
        yield from blank if self._form.is_alone else super().compose()
        with Vertical(id="choice"):
            yield self._head
            with Horizontal(id="words"):
                yield Canvas(lambda *_: [[styled("›", DIM)]], id="caret")
                yield self._field
            yield self._foot

    def on_mount(self) -> None:
        self.set_focus(self._field)
        self._field.put(self.words)
        self._head.redraw()
        if self._guard:  # the time counts from when it can be seen
            self._typeahead.divert(self._guard)
            self.call_after_refresh(self._typeahead.divert, self._guard)

    def on_resize(self) -> None:
        self._redraw()

    def on_key(self, event: events.Key) -> None:
        """Return the focus to the field, if a click has moved it."""
        event.stop()
        self._field.focus()
        self._field.post_message(events.Key(event.key, event.character))

    def on_mouse_scroll_up(self) -> None:
        self._scroll_body(-3)

    def on_mouse_scroll_down(self) -> None:
        self._scroll_body(3)

    def _key(self, key: str) -> bool:
        scrolls = {"pageup": -self._page, "pagedown": self._page, "shift+up": -1, "shift+down": 1}
        if key in ("escape", "ctrl+c"):
            self._finish(None)
        elif key in scrolls:
            self._scroll_body(scrolls[key])
        elif key in ("up", "down") and self._form.options and not self._has_words:
            if not self._typeahead.diverting:  # it lets arrows through
                self._step(1 if key == "down" else -1)
        elif key == "enter":
            self._confirm()
        else:
            return False
        return True

    @property
    def _numbered(self) -> int | None:
        """The option whose number is all that has been typed."""
        numbers = [str(number) for number in range(1, len(self._form.options) + 1)]
        return numbers.index(self.words) if self._is_numbered and self.words in numbers else None

    @property
    def _has_words(self) -> bool:
        return bool(self.words) and self._numbered is None

    def _edited(self) -> None:
        words = self._field.expanded(self._field.text).strip()
        if words != self.words:
            self.words = words
            refuses = self._form.grants and self._has_words
            self._select(len(self._form.options) - 1 if refuses else self._numbered)

    def _clear(self) -> None:
        self.words = ""
        self._field.put("")

    def _step(self, by: int) -> None:
        self._clear()
        start = min(-by, 0) if self._selected is None else self._selected
        self._select((start + by) % len(self._form.options))

    def _select(self, index: int | None) -> None:
        if index != self._selected or self._problem:
            self._selected, self._problem = index, ""
            self._redraw()

    def _confirm(self) -> None:
        form = self._form
        is_grant = form.grants and self._selected != len(form.options) - 1
        if form.grants and self.words.lower() in _YES:
            self._problem = "Words mean no. To say yes, clear them and choose a number."
        elif self._has_words:
            self._finish(self.words)
        elif self._selected is None:
            self._problem = "Choose with ↑ ↓ or a number." if form.options else "Write an answer."
        elif is_grant and self._read < len(self._body):
            self._problem = "Read it to the end first. Here is more of it."
            self._top += self._page
            self._clear()  # or typing the number again would make words of it, which mean no
        else:
            self._finish(self._selected)
        self._redraw()

    def _scroll_body(self, by: int) -> None:
        self._top += max(min(by, self._page), -self._page)
        self._problem = ""
        self._redraw()

    # Drawing

    def _redraw(self) -> None:
        self._head.redraw()
        self._foot.redraw()

    def _frame(self, width: int, height: int) -> list[StyledLine]:
        if width != self._laid_out_for:
            self._laid_out_for = width
            self._top = self._read = 0
            self._body = self._form.body(width)
            self._options = [
                paragraphs(text, width - 2, PLAIN, [styled(self._label(index), DIM)])
                for index, text in enumerate(self._form.options)
            ]
        room = max(self.app.size.height - _OTHER_ROWS, 2)
        options = self._draw_options(max(room - len(self._body), room // 2))
        self._page = room - len(options)
        self._top = max(min(self._top, len(self._body) - self._page), 0)
        body = self._body[self._top : self._top + self._page]
        self._read = max(self._read, self._top + len(body))
        below = len(self._body) - self._top - len(body)
        above = [styled(f"↑ {counted(self._top, 'line')}", DIM)] if self._top else None
        more = [styled(f"↓ {counted(below, 'more line')} · pgdn", WARNING)] if below else []
        return [rule(self._form.heading, width, above), *body, more, *options]

    def _label(self, index: int) -> str:
        return f"{index + 1}. " if self._is_numbered else "• "

    def _draw_options(self, room: int) -> list[StyledLine]:
        rows: list[StyledLine] = []
        start = 0
        for index, lines in enumerate(self._options):
            if index != self._selected:
                rows += [[styled("  "), *line] for line in lines]
                continue
            start = min(max(len(rows) + len(lines) + 1 - room, 0), len(rows))
            for number, line in enumerate(lines):
                text = "".join(piece.text for piece in line)
                rows.append([styled(f"{' ' if number else '❯'} {text}", BOLD + ACCENT)])
        start = max(min(start, len(rows) - room), 0)
        shown = rows[start : start + room]
        if start + room < len(rows) and room > 1:
            shown[-1] = [styled("  ↓ more options", DIM)]
        return shown

    def _hints(self, width: int, height: int) -> list[StyledLine]:
        if self._problem:
            return [cut([styled(self._problem, WARNING)], width)]
        keys = {"↑ ↓" + " or a number" * self._is_numbered: "choose"} if self._form.options else {}
        return [hints(keys | {"enter": "confirm", "esc": self._form.escape}, width)]
