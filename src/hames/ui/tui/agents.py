"""The Agents View: every session and its descendants as one live tree."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable
from functools import partial
from typing import ClassVar

from rich.cells import cell_len

from hames.config import HamesError
from hames.host.result import AT_WORK
from hames.journal.catalog import Row as Session
from hames.ui.terminal import count
from hames.ui.tui import blocks, forms, labels, panel
from hames.ui.tui.answering import Answering
from hames.ui.tui.dialogs import Confirm, Question
from hames.ui.tui.lines import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    GOOD,
    PLAIN,
    WARNING,
    StyledLine,
    column,
    joined,
    length,
    spread,
    styled,
)
from hames.ui.tui.link import WORKING
from hames.ui.tui.picker import Drawing, Picker, Row
from hames.ui.tui.roster import Roster, needs_person
from hames.ui.tui.typeahead import Typeahead
from hames.wire.text import counted, one_line

KEYS = {
    "enter": "attach",
    "r": "reply",
    "n": "rename",
    "s": "stop",
    "c": "new",
    "/": "search",
    "space": "fold",
    "p": "preview",
}
_WIDE = 56  # columns; with fewer, a row has only room for its name and state


class AgentsView(Picker):
    """The list of sessions. Returns ("enter", a session), ("c", None) for a new one, or None."""

    nothing = "Looking for sessions…"
    list_share = 3 / 5
    synonyms: ClassVar = {"right": "enter", "ctrl+t": "escape", "q": "escape"}

    def __init__(self, roster: Roster, typeahead: Typeahead, current: str | None) -> None:
        super().__init__("Agents", [], KEYS, preview=self._preview_of)
        self.roster, self._typeahead, self._wanted = roster, typeahead, current
        self._answering = Answering(typeahead, roster.env)
        self._opened: dict[str, bool] = {}  # as the user has folded them
        self._summary: StyledLine = []
        self._texts: list[tuple[str, str]] = []  # each id, and what a search looks in
        self._unsent: dict[str, str] = {}  # by session: a refused reply is offered again
        self._widest = 0  # the width of the longest name
        self._previewed_as: object = None
        self._changed = False  # by the last update

    def on_mount(self) -> None:
        first = self._typeahead.hold_during(self._update())  # keys need rows to act on
        self.run_worker(self._follow(first))

    async def on_unmount(self) -> None:
        await self.roster.close()

    async def _follow(self, update: Awaitable[None]) -> None:
        while True:
            await self._report(update)
            live = sum(len(tree) for tree in self.roster.trees if tree[0].state == "running")
            await asyncio.sleep(min(0.3 + live / 1000, 1) if self._changed else 1)
            update = self._update()

    async def _update(self) -> None:
        self._changed = await self.roster.update()
        if self._changed:
            self.nothing = "There are no sessions yet. Press c to start one."
            self._texts = []
            asked = {each.id for tree in self.roster.trees for each in tree[0].questions}
            self._answering.close_unless_among(asked)
            self.keys = {"a": "answer"} | KEYS if asked else dict(KEYS)
            self._update_summary()
            self._arrange()

    def refilter(self) -> None:
        """Apply the search, and select its first match rather than that match's ancestors."""
        self._wanted = next(iter(self._found()), self._wanted)
        self._arrange()

    def _find(self, search: str) -> None:
        if not search and self.chosen:  # even if it has to be unfolded
            self._wanted = self.chosen.id
        super()._find(search)

    def _found(self) -> list[str]:
        if not (words := self.search.lower().split()):
            return []
        self._texts = texts = self._texts or [
            (row.id, _searchable(row)) for tree in self.roster.trees for row in tree
        ]
        for word in words:
            texts = [pair for pair in texts if word in pair[1]]
        return [id for id, _ in texts]

    def _arrange(self) -> None:
        wanted = self._wanted or (self.chosen.id if self.chosen else None)
        words = self.search.split()
        rows = list[Row]()
        found = set[str | None](self._found())
        for tree in self.roster.trees:
            if words:
                tree = _with_ancestors(tree, found)
            if tree:
                active = tree[0].state == "running" or any(row.id == wanted for row in tree[1:])
                if active or (len(tree) > 1 and self._wanted == tree[0].id):
                    self._opened.setdefault(tree[0].id, True)
                rows += self._branches(tree, unfolded=bool(words))
        self.rows = self.shown = rows
        sizes = (length(row.left + row.right) + cell_len(_label(row.value)) for row in rows)
        self._widest = max(sizes, default=0) + 2
        self.cursor = next((n for n, row in enumerate(rows) if row.value.id == wanted), self.cursor)
        self._wanted = None if rows else self._wanted
        self.move(0)

    def _update_summary(self) -> None:
        everyone = [row for tree in self.roster.trees for row in tree]
        waiting = sum(map(needs_person, everyone))
        queued = sum(row.status == "queued" for row in everyone)
        working = sum(row.status in WORKING for row in everyone) - queued
        total = len(self.roster.trees)
        self._summary = joined(
            [
                [styled(f"{waiting} need{'s' * (waiting == 1)} you", WARNING)] if waiting else [],
                [styled(f"{working:,} working", ACCENT)] if working else [],
                [styled(f"{queued:,} queued", DIM)] if queued else [],
                [styled(counted(total, "session"), DIM)],
            ]
        )

    def _branches(self, tree: list[Session], unfolded: bool) -> list[Row]:
        """Build a tree's rows.

        `left` holds the tree lines, and `right` the number of folded rows.
        """
        last = {row.parent: row.id for row in tree}
        sizes = Counter[str | None]()
        for row in reversed(tree):
            sizes[row.parent] += sizes[row.id] + 1
        stems: dict[str | None, str] = {}  # of the nodes that are open
        rows = []
        for row in tree:
            if row.parent and row.parent not in stems:
                continue
            lead = below = ""
            if row.parent:
                stem = stems[row.parent]
                is_last = last[row.parent] == row.id
                lead, below = (f"{stem}└ ", f"{stem}  ") if is_last else (f"{stem}├ ", f"{stem}│ ")
            shut = not (unfolded or self._opened.get(row.id, bool(row.parent)))
            if not shut:
                stems[row.id] = below
            hidden = [styled(f" +{sizes[row.id]:,}", ACCENT)] if shut and sizes[row.id] else []
            rows.append(Row(row, [styled(lead, DIM)], hidden))
        return rows

    # Drawing

    def summary(self) -> StyledLine:
        return self._summary

    def _name_width(self, width: int) -> int:
        share = width * 35 // 100 if width >= _WIDE else width - 14
        return max(min(self._widest + 2, share), 10)

    def legend(self, width: int) -> StyledLine:
        names = self._name_width(width)
        left = [
            column("session", names + 2, DIM),
            column("state", 12, DIM),
            styled("activity", DIM),
        ]
        return spread(left, _figures(width, "tokens", "cost", "age"), width)

    def draw_row(self, index: int, width: int) -> StyledLine:
        shown = self.shown[index]
        row: Session = shown.value
        glyph, style = labels.mark(row.status)
        name = [
            *shown.left,
            styled(f"{glyph} ", style),
            styled(_label(row), PLAIN if row.parent else BOLD),
        ]
        doing = "" if row.detail == row.status else row.detail
        if row.questions:
            doing = forms.in_short(row.questions[0])
        elif row.status == "error":  # the model's name would crowd out what went wrong
            doing = re.sub(r"^[\w-]+/\S+ ", "", doing)
        elif row.status not in AT_WORK:
            doing = labels.without_markdown(doing)
        doing = doing or (row.title if row.name else "")
        if (done := sum(each.status == "done" for each in row.tasks)) < len(row.tasks):
            now = next((each.text for each in row.tasks if each.status == "doing"), doing)
            doing = f"{done}/{len(row.tasks)} {now if row.status in WORKING else doing}"
        left = [
            *spread(name, shown.right, self._name_width(width)),
            column(f"  {row.status.replace('_', ' ')}", 14, DIM if style is GOOD else style),
            styled(one_line(doing, 200), PLAIN if needs_person(row) else DIM),
        ]
        figures = count(row.total.tokens), labels.cost(row.total), labels.age(row.updated)
        return spread(left, _figures(width, *figures), width)

    def update_preview(self) -> None:
        """Refresh the preview if the selected session has changed."""
        row = self.chosen
        now = row and (row.id, int(time.time()) if row.status == "working" else row.updated)
        if self.previewing and now != self._previewed_as:
            self._previewed_as = now
            super().update_preview()

    async def _preview_of(self, row: Session) -> Drawing:
        story = await self.roster.story(row)
        modes = ["planning"] * (row.plan in ("planning", "proposed", "rejected"))
        modes += ["worktree"] * bool(row.worktree and row.worktree.status != "removed")
        facts = (row.id, row.model, *modes, labels.short_path(row.cwd, self.roster.env))
        head = [styled(" · ".join(filter(None, facts)), DIM)]
        asked = [forms.in_short(each) for each in self.roster.questions_of(row)[:1]]

        def draw(width: int, height: int) -> list[StyledLine]:
            end = panel.task_list(row.tasks, width, max(height // 3, 1))
            glyph, style = labels.mark("asking")
            for text in asked:
                call = [styled(f"{glyph} ", style), styled(f"It {text}")]
                end = [*end, spread(call, [styled("a answers", DIM)], width)]
            told = blocks.tail(story.blocks, width, height - 1 - len(end))
            return [spread(head, [], width), *told, *end]

        return draw

    # Acting

    def act(self, key: str) -> None:
        row = self.chosen
        if key == "c":
            self.dismiss((key, None))
        elif key == "p":
            self.previewing = not self.previewing
            self.update_preview()
        elif row and key == "space":
            self._opened[row.id] = not self._opened.get(row.id, bool(row.parent))
            self._arrange()
        elif row and key == "enter":
            self.dismiss((key, row))
        elif row:
            action = {"a": self._answer, "r": self._reply, "n": self._rename, "s": self._stop}[key]
            self.run_worker(self._report(self._typeahead.hold_during(action(row))))

    async def _report(self, action: Awaitable[None]) -> None:
        try:
            await action
        except (HamesError, OSError) as error:
            self.tell(str(error), BAD)

    async def _answer(self, row: Session) -> None:
        if not (questions := self.roster.questions_of(row)):
            raise HamesError(f"{_label(row, 40)} has no open question.")
        question = self._answering.next_of(questions)
        everyone = (each for tree in self.roster.trees for each in tree)
        asker = next((each for each in everyone if each.id == question.asker), row)
        call = partial(self._call, row, f"Answered {_label(asker, 40)}.")
        await self._answering.run(self.app, question, _label(asker, 30), call)

    async def _reply(self, row: Session) -> None:
        question = Question(f"Reply to {_label(row, 40)}", text=self._unsent.pop(row.id, ""))
        if text := await self._typeahead.ask(question):
            self._unsent[row.id] = text
            await self._call(row, f"Sent to {_label(row, 40)}.", "send", text=text)
            del self._unsent[row.id]

    async def _rename(self, row: Session) -> None:
        if name := await self._typeahead.ask(Question(f"Rename {_label(row, 40)}", text=row.name)):
            if not row.parent:
                await self.roster.desk.call("name.check", name=name, root=row.id)
            await self._call(row, f"Renamed to {name}.", "rename", name=name)

    async def _stop(self, row: Session) -> None:
        name = _label(row, 40)
        about = "This ends its work, its agents and its jobs."
        if await self._typeahead.ask(Confirm(f"Stop {name}", about, "stop")):
            await self._call(row, f"Stopped {name}.", "stop")

    async def _call(self, row: Session, done: str, op: str, /, **args: str) -> None:
        self.tell("One moment…", DIM)
        await self.roster.call(row, op, **args)
        self.tell(done, GOOD)


def _label(row: Session, limit: int = 100) -> str:
    return one_line(row.name or row.title, limit) or row.id


def _figures(width: int, tokens: str, cost: str, age: str) -> StyledLine:
    return [styled(f"{tokens:>6} {cost:>6} {age:>4}", DIM)] if width >= _WIDE else []


def _searchable(row: Session) -> str:
    place = "" if row.parent else row.cwd
    return f"{row.name} {row.title} {row.status} {row.detail} {row.id} {place}".lower()


def _with_ancestors(tree: list[Session], kept: set[str | None]) -> list[Session]:
    for row in reversed(tree):
        if row.id in kept:
            kept.add(row.parent)
    return [row for row in tree if row.id in kept]
