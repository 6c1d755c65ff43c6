"""`/diff`: look at what the agents changed. No key here changes anything."""

import asyncio
import re
from functools import lru_cache, partial

from hames.config import HamesError
from hames.features.changes.listing import LAST_TURN, FileChange, Listing
from hames.features.changes.showing import FileDiff, heading, how_to_see_all, split_turn
from hames.journal.changes import printable
from hames.ui.story import diff_lines
from hames.ui.tui.blocks import DIFF_STYLES
from hames.ui.tui.chat import Chat
from hames.ui.tui.lines import BAD, DIM, GOOD, WARNING, StyledLine, column, joined, styled
from hames.ui.tui.pager import Line, Page, Pager
from hames.ui.tui.picker import Drawing, Picker, Row
from hames.wire.text import counted

_LISTED = 500  # files
_PREVIEWED = 8000  # characters
_HEADER = ("diff --git ", "index ", "--- ", "+++ ", "new file mode 100644", "deleted file mode")


async def diff(chat: Chat, text: str) -> None:
    turn, path = split_turn(text)
    view = _Files(chat, path)
    if problem := await view.load(turn):
        chat.note(problem)
    else:
        await chat.ask(view)


class _Files(Picker):
    list_share = 1 / 3

    def __init__(self, chat: Chat, path: str) -> None:
        super().__init__("", [], preview=self._preview_of)
        self._link, self._typeahead, self._path = chat.link, chat.typeahead, path
        self._turn: int | None = None

    async def load(self, turn: int | None) -> str:
        """List a turn's files, or the session's. If there are none, return that in words."""
        paths = [self._path] if self._path else None
        listing = await self._link.get(Listing, "changes", turn=turn, paths=paths, limit=_LISTED)
        title = heading(listing, narrowed=bool(paths))
        if not listing.total:
            return " ".join([title, *listing.notes])
        self._turn, self.heading = listing.turn, title.removesuffix(":")
        self.rows = [*map(_row, listing.files)]
        self.cursor = 0
        self.keys = {"enter": "open", "tab": "whole session" if listing.turn else "last turn"}
        cut = [f"These are the first {_LISTED}; /diff PATH lists those beneath a path."]
        if notes := cut * (listing.total > _LISTED) + listing.notes:
            self.news = [styled(" ".join(notes), WARNING)]
        return ""

    def act(self, key: str) -> None:
        if key == "tab":
            self.run_worker(self._typeahead.hold_during(self._switch()))
        elif self.chosen:
            steps = {"n": ("next file", 1), "p": ("previous", -1)}
            actions = {key: (label, partial(self.move, by)) for key, (label, by) in steps.items()}
            pager = Pager(self._whole_file, actions)
            self.run_worker(self._typeahead.hold_during(self._typeahead.ask(pager)))

    async def _switch(self) -> None:
        try:
            problem = await self.load(None if self._turn else LAST_TURN)
        except HamesError as error:
            problem = str(error)
        if problem:
            self.news = [styled(problem, WARNING)]
        self.refilter()

    async def _diff_of(self, file: FileChange, **limit: int) -> FileDiff:
        where = {"path": file.path, "turn": self._turn}
        return await self._link.get(FileDiff, "changes.file", **where, **limit)

    async def _preview_of(self, file: FileChange) -> Drawing:
        await asyncio.sleep(0.08)  # a held arrow key asks the host for nothing
        lines = _lines(await self._diff_of(file, limit=_PREVIEWED), "enter opens the file")

        @lru_cache(1)
        def draw(width: int) -> list[StyledLine]:
            return [row for line in lines for row in line.rows(width)]

        return lambda width, height: draw(width)

    async def _whole_file(self) -> Page:
        file = self.chosen
        found = await self._diff_of(file)
        title = f"{printable(file.path)} · {file.kind} · {self.cursor + 1} of {len(self.shown)}"
        rest = how_to_see_all(self._link.root, self._turn)
        return Page(title, await asyncio.to_thread(_lines, found, rest))


def _row(file: FileChange) -> Row:
    counts = [styled(f"+{file.added}", GOOD), styled(f" −{file.removed}", BAD)]
    facts = [[styled(file.note, DIM)] if file.note else [], [] if file.added is None else counts]
    return Row(file, [column(file.kind, 8, DIM), styled(printable(file.path))], joined(facts))


def _lines(found: FileDiff, rest: str) -> list[Line]:
    """A diff without git's header. The numbers are those of the new file."""
    lines = []
    number = 0
    for role, text in diff_lines(found.text):
        if role == "hunk" and (start := re.search(r"\+(\d+)", text)):
            number = int(start[1])
        is_numbered = role in ("added", "context") and not text.startswith("\\")
        if not (role == "file" and text.startswith(_HEADER)):
            lines.append(Line(text, DIFF_STYLES[role], f"{number if is_numbered else '':>5} "))
        number += is_numbered
    if found.cut:
        lines.append(Line(f"… {counted(found.cut, 'more line')}; {rest}.", WARNING))
    return lines or [Line("It is empty.", DIM)]
