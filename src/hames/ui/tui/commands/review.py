"""The continual harness: ask for a refinement, and review what agents want to keep."""

import re

from msgspec.structs import replace

from hames.config import HamesError
from hames.harness import Change, person
from hames.harness.changes import WAITING
from hames.host.review_commands import Action, Decision, Objection
from hames.ui.tui import blocks, labels
from hames.ui.tui.chat import Chat
from hames.ui.tui.ink import ACCENT, BAD, DIM, GOOD, WARNING, Line, column, ink, paragraphs
from hames.ui.tui.link import Link
from hames.ui.tui.picker import Drawing, Picker, Row, matching
from hames.ui.tui.sheets import Confirm, Question

_MARKS = {"quarantined": ("!", BAD), "pending": ("?", WARNING), "applied": ("✓", GOOD)}
_KEYS = {"a": "approve", "r": "reject", "u": "roll back"}
_ACTIONS: dict[str, tuple[Action, str]] = {
    "a": ("approve", "Approved"),
    "r": ("reject", "Rejected"),
    "u": ("rollback", "Rolled back"),
}
_YES = {"quarantine": "Lift the quarantine", "conflict": "Overwrite the later changes"}


async def refine(chat: Chat, instructions: str) -> None:
    chat.note("Looking for lessons in this session.")
    await chat.link.call("refine", instructions=instructions)


async def harness(chat: Chat, _: str) -> None:
    link = chat.link
    cwd, outcome = (await link.given()).cwd, Line()
    search, cursor, stay_on = "", 0, ""
    while True:
        changes = await link.desk.all(list[Change], "harness.log", cwd=cwd)
        # One that only makes room for another stands and falls with it.
        log = [change for change in reversed(changes) if not change.follows]
        log.sort(key=lambda change: change.status not in WAITING)
        rows = [*map(_row, log)]
        shown = (n for n, row in enumerate(matching(rows, search)) if row.value.id == stay_on)
        picker = Picker(
            "Harness", rows, _KEYS, preview=_show, cursor=next(shown, cursor), search=search
        )
        picker.nothing, picker.news = "Agents have learned nothing here yet.", outcome
        if not (picked := await chat.ask_seen(picker)):
            return
        # One that was waiting gives its place to the next.
        search, cursor = picker.search, picker.cursor
        stay_on = "" if picked[1].status in WAITING else picked[1].id
        try:
            if done := await _decide(chat, *picked):
                chat.note(done)
            outcome = [ink(done, GOOD)]
        except HamesError as error:
            outcome = [ink(str(error), BAD)]


async def _decide(chat: Chat, key: str, change: Change) -> str:
    """Returns what was done: nothing, if the user backs out."""
    (action, done), reason = _ACTIONS[key], None
    if action == "reject":
        question = Question(f"Reject: {change.summary}", "Why? You may leave this empty.")
        if (reason := await chat.ask(question)) is None:
            return ""
    decision = Decision(action, change.id, person(chat.link.env), reason or "")
    while objection := await _submit(chat.link, decision):
        why = change.quarantine if objection.hold == "quarantine" else ""
        why = why or re.sub(r"(?<=\.) [^.]* --(force|clear)\b[^.]*\.$", "", objection.why)
        if not await chat.ask_seen(Confirm(change.summary, why, _YES[objection.hold])):
            return ""
        decision = replace(decision, despite=(*decision.despite, objection.hold))
    return f"{done}: {change.summary}."


async def _submit(link: Link, decision: Decision) -> Objection | None:
    if link.has_host:
        answer = await link.call("harness.decide", decision=decision)
    else:  # a review is no reason to start one
        given = await link.given()
        answer = await link.desk.call(
            "harness.decide", cwd=given.cwd, settings=given.settings, decision=decision
        )
    return Objection(**answer) if answer else None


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
            if text:
                lines += paragraphs(text, width, first=label)
        for each in change.evidence:
            lines.append([column("Evidence", 12, DIM), ink(f"{each.session}:{each.seq}", ACCENT)])
            if each.text:
                lines += paragraphs(each.text, width, first=[ink(" " * 12)])
        return [*lines, [], *blocks.diff(change.diff, width)]

    return draw
