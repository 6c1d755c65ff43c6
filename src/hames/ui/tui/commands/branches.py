"""Commands that go back to an earlier point or checkpoint, in this session or a copy."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from textwrap import wrap

from hames.agent import Opening
from hames.config import UsageError
from hames.features.rewind.rewinding import Report
from hames.journal import Event
from hames.journal import events as e
from hames.ui.rewinding import outcome, preview_lines
from hames.ui.story import Block, Story, gist
from hames.ui.tui import blocks, labels
from hames.ui.tui.chat import Chat
from hames.ui.tui.lines import ACCENT, BOLD, CODE, DIM, PLAIN, WARNING, StyledLine, styled
from hames.ui.tui.picker import Drawing, Picker, Row
from hames.wire.text import one_line

# By kind of block: its mark, the mark's style and the text's.
_LOOKS = {"user": ("▌ ", ACCENT, BOLD), "cell": ("› ", CODE, DIM), "note": ("≡ ", WARNING, PLAIN)}


@dataclass(eq=False)
class Point:
    """A block, and the journal line from which the conversation can continue.

    That line is after the block, or before it for a user's message, so that it can be reworded.
    """

    block: Block
    leaf: int
    current: bool = False  # on the branch that the model sees
    before: "Point | None" = field(default=None, repr=False)
    next: list["Point"] = field(default_factory=list)


class Outline:
    """The tree of a journal's points. `root` is the start, and `tip` the current position."""

    def __init__(self) -> None:
        self.root = self.tip = Point(Block("note", ""), 0)
        self._tips = {0: self.root}
        self._story = Story()

    def add(self, events: Iterable[Event]) -> None:
        tips, story, tip = self._tips, self._story, self.tip
        for event in events:
            story.add(event)
            made = story.blocks
            story.blocks = []
            if isinstance(event, e.Branched):
                tip = tips[max((seq for seq in tips if seq <= event.leaf), default=0)]
            elif isinstance(event, e.CellEnded):
                tip.leaf = event.seq if tip.block.kind == "cell" else tip.leaf
            elif isinstance(event, e.Replied | e.CellStarted | e.Compacted | e.Delivered):
                calls = isinstance(event, e.Replied) and event.message.calls
                for block in made:
                    if block.kind not in ("thought", "message") and not calls:
                        tip.next.append(point := Point(block, event.seq - (block.kind == "user")))
                        point.before = tip
                        tip = point
            tips[event.seq] = self.tip = tip

    def rows(self) -> list[Row]:
        point = self.tip
        while point.before:
            point.current = True
            point = point.before
        return list(_rows(self.root, self.tip))


def _rows(root: Point, tip: Point) -> Iterator[Row]:
    """Draw the tree. The current branch runs straight down, and others hang from their forks."""
    todo = [(root, "", "")]
    while todo:
        point, first, rest = todo.pop()
        if point is not root:
            block = point.block
            glyph, tone, style = _LOOKS.get(block.kind, ("  ", PLAIN, PLAIN))
            text = labels.without_markdown(block.text) if block.kind == "reply" else block.text
            text = gist(block) if block.kind == "cell" else one_line(text, 200)
            left = [
                styled(first, DIM),
                styled(glyph, tone),
                styled(text, style if point.current else DIM),
            ]
            right = [styled("here ", ACCENT)] if point is tip else []
            right.append(styled(f"{labels.age(block.time):>4}", DIM))
            yield Row(point, left, right, f"{block.text[:2000]} {block.detail[:2000]}")
        ways = sorted(point.next, key=lambda each: each.current)
        if ways and (ways[-1].current or not point.current):
            todo.append((ways.pop(), rest, rest))
        todo += [(way, f"{rest}├─", f"{rest}│ ") for way in reversed(ways)]


async def _show(point: Point) -> Drawing:
    return lambda width, height: blocks.draw(point.block, width, True)


async def _pick(chat: Chat, heading: str, keys: dict[str, str]) -> tuple[str, Point] | None:
    link = chat.link
    outline = Outline()
    await link.desk.each(list[Event], outline.add, "events", root=link.root, session=link.session)
    rows = await asyncio.to_thread(outline.rows)
    here = next((index for index, row in enumerate(rows) if row.value is outline.tip), 0)
    return await chat.ask(Picker(heading, rows, keys, preview=_show, cursor=here))


async def tree(chat: Chat, _: str) -> None:
    keys = {"enter": "continue from here", "ctrl+f": "in a new session"}
    if picked := await _pick(chat, "Session tree", keys):
        if picked[0] == "enter":
            await chat.link.call("branch", leaf=picked[1].leaf)
            await chat.link.reload()
        else:
            await _copy(chat, picked[1].leaf)
        _offer_again(chat, picked[1])


async def fork(chat: Chat, _: str) -> None:
    if picked := await _pick(chat, "Fork into a new session", {"enter": "fork from here"}):
        await _copy(chat, picked[1].leaf)
        _offer_again(chat, picked[1])


async def clone(chat: Chat, _: str) -> None:
    await _copy(chat, None)


async def _copy(chat: Chat, leaf: int | None) -> None:
    link = chat.link
    assert link.session
    source = (link.root, link.session)
    flags = (await link.root_opening()).settings
    await chat.switch(Opening(cwd=str(link.project), settings=flags, fork=source, leaf=leaf))
    if leaf is not None:  # the journal's Forked event is not on this branch
        chat.note(f"This is a new session, forked from {source[1]}.")


def _offer_again(chat: Chat, point: Point) -> None:
    if point.block.kind == "user":
        chat.composer.restore_message(point.block.text)


async def rewind(chat: Chat, argument: str) -> None:
    link = chat.link
    word = argument.strip().removeprefix("--")
    if word and not word.isdecimal() and word not in ("force", "all"):
        raise UsageError("Use /rewind, /rewind NUMBER, /rewind force or /rewind all.")
    reach = {"reach": word} if word in ("force", "all") else {}  # an older host rejects `reach`
    taken = await link.get(list[e.Checkpointed], "checkpoints")
    if not taken:
        raise UsageError("This session has no checkpoints.")
    named = int(word[:20]) if word.isdecimal() else len(taken)
    if not 1 <= named <= len(taken):
        raise UsageError(f"This session's checkpoints are 1 to {len(taken)}.")
    rows = [
        Row(
            number,
            [styled(f"{number} before ", DIM), styled(each.text)],
            [styled(("" if each.id else "conversation only  ") + labels.age(each.time), DIM)],
        )
        for number, each in enumerate(taken, 1)
    ]

    async def changes(number: int) -> Drawing:
        await asyncio.sleep(0.1)  # not for every row that the cursor passes
        report = await link.get(Report, "rewind.preview", number=number, **reach)
        said = preview_lines(report, link.root) + ["This would be undone:"] * bool(report.diff)

        def draw(width: int, height: int) -> list[StyledLine]:
            head = [[styled(part, DIM)] for line in said for part in wrap(line, max(width, 20))]
            return [*head, *blocks.diff(report.diff, width)]

        return draw

    keys = {"enter": "rewind both", "f": "files only", "c": "conversation only"}
    if picked := await chat.ask_without_typeahead(
        Picker("Rewind", rows[::-1], keys, preview=changes, cursor=len(taken) - named)
    ):
        scope, number = {"enter": "both", "f": "files", "c": "conversation"}[picked[0]], picked[1]
        report = await link.get(Report, "rewind", number=number, scope=scope, **reach)
        await link.reload()
        removed = set(report.removed)
        paths = {
            "Put back": [path for path in report.changed if path not in removed],
            "Removed": report.removed,
        }
        files = [
            f"{verb} {one_line(', '.join(each), 300)}." for verb, each in paths.items() if each
        ]
        first = " ".join(
            [*(files or ["No file was changed."]), f"To undo this: /rewind {report.undo}"]
        )
        whole = not (report.skipped or report.refusal)
        chat.note(
            "\n".join([first, *outcome(report, link.root, scope, number)]),
            "good" if whole else "warning",
        )
