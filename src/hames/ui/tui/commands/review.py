"""The continual harness: ask for a refinement, and review what agents want to keep."""

import asyncio

from hames.config import HamesError, load_settings
from hames.harness import Change, Conflict, Harness, Quarantined, person
from hames.harness.changes import WAITING
from hames.ui.tui import blocks, labels
from hames.ui.tui.chat import Chat
from hames.ui.tui.ink import ACCENT, BAD, DIM, GOOD, WARNING, Line, column, ink, paragraphs
from hames.ui.tui.picker import Drawing, Picker, Row
from hames.ui.tui.sheets import Confirm, Question

_MARKS = {"quarantined": ("!", BAD), "pending": ("?", WARNING), "applied": ("✓", GOOD)}
_KEYS = {"a": "approve", "r": "reject", "u": "roll back"}


async def refine(chat: Chat, instructions: str) -> None:
    chat.note("Looking for lessons in this session.")
    await chat.link.call("refine", instructions=instructions)


async def harness(chat: Chat, _: str) -> None:
    link = chat.link
    settings = load_settings(link.home, link.cwd, await link.flags())[0]
    store = Harness(link.home, link.cwd, env=link.env, settings=settings)
    cursor, outcome = 0, list[Line]()
    while True:
        log = (await asyncio.to_thread(store.log))[::-1]
        log.sort(key=lambda change: change.status not in WAITING)
        picker = Picker("Harness", [*map(_row, log)], _KEYS, preview=_show, cursor=cursor)
        picker.nothing, picker.news = "Agents have learned nothing here yet.", outcome
        if not (picked := await chat.ask(picker)):
            return
        cursor = picker.cursor
        try:
            done = await _decide(chat, store, *picked)
            outcome = [[ink(done, GOOD)]] * bool(done)
            if done:
                chat.note(done)
        except HamesError as error:
            outcome = [[ink(str(error), BAD)]]


async def _decide(chat: Chat, store: Harness, key: str, change: Change) -> str:
    by, lifted = person(chat.link.env), dict[str, bool]()
    if key == "r":
        question = Question(f"Reject: {change.summary}", "Why? You may leave this empty.")
        if (reason := await chat.ask(question)) is None:
            return ""
        await asyncio.to_thread(store.reject, change.id, by, reason)
        return f"Rejected: {change.summary}."
    while True:
        clear, force = lifted.get("clear", False), lifted.get("force", False)
        try:
            if key == "u":
                await asyncio.to_thread(store.rollback, change.id, by, force=force)
                return f"Rolled back: {change.summary}."
            await asyncio.to_thread(store.approve, change.id, by, clear=clear, force=force)
            return f"Approved: {change.summary}."
        except Quarantined as error:
            why, lift, yes = change.quarantine or str(error), "clear", "Lift the quarantine"
        except Conflict as error:
            why, lift, yes = str(error), "force", "Overwrite the later changes"
        if not await chat.ask(Confirm(change.summary, why, yes)):
            return ""
        lifted[lift] = True


def _row(change: Change) -> Row:
    glyph, style = _MARKS.get(change.status, ("·", DIM))
    state = column(f"{glyph} {change.status.replace('_', ' ')}", 15, style)
    right = [ink(f"{change.scope} {labels.age(change.time):>4}", DIM)]
    return Row(change, [state, ink(change.summary)], right, f"{change.id} {change.entry.content}")


async def _show(change: Change) -> Drawing:
    facts = {
        "Quarantine": change.quarantine,
        "By": f"{change.author} · {change.id}",
        "Because": change.trigger,
        "Expected": change.expected,
        "Observed": change.observed,
        "Approved": change.approver,
        "Rejected": change.reason,
    }

    def draw(width: int, height: int) -> list[Line]:
        lines: list[Line] = []
        for name, text in facts.items():
            label = [column(name, 12, BAD if name == "Quarantine" else DIM)]
            lines += paragraphs(text, width, first=label) if text else []
        for each in change.evidence:
            lines.append([column("Evidence", 12, DIM), ink(f"{each.session}:{each.seq}", ACCENT)])
            lines += paragraphs(each.text, width, first=[ink(" " * 12)]) if each.text else []
        return [*lines, [], *blocks.diff(change.diff, width)]

    return draw
