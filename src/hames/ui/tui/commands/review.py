"""The continual harness: review what agents want to keep."""

import re

from msgspec.structs import replace

from hames.config import HamesError
from hames.features.learning.review import Action, Decision, Objection
from hames.harness import Change, person
from hames.harness.changes import WAITING
from hames.ui.tui import blocks, labels
from hames.ui.tui.chat import Chat
from hames.ui.tui.dialogs import Confirm, Question
from hames.ui.tui.lines import (
    ACCENT,
    BAD,
    DIM,
    GOOD,
    WARNING,
    StyledLine,
    column,
    paragraphs,
    styled,
)
from hames.ui.tui.link import Link
from hames.ui.tui.picker import Drawing, Picker, Row, matching

_MARKS = {"quarantined": ("!", BAD), "pending": ("?", WARNING), "applied": ("✓", GOOD)}
_KEYS = {"a": "approve", "r": "reject", "u": "roll back"}
_ACTIONS: dict[str, tuple[Action, str]] = {
    "a": ("approve", "Approved"),
    "r": ("reject", "Rejected"),
    "u": ("rollback", "Rolled back"),
}
_YES = {"quarantine": "Lift the quarantine", "conflict": "Overwrite the later changes"}


async def harness(chat: Chat, _: str) -> None:
    link = chat.link
    cwd = (await link.root_opening()).cwd
    outcome = StyledLine()
    search = ""
    cursor = 0
    stay_on = ""
    while True:
        changes = await link.desk.all(list[Change], "harness.log", cwd=cwd)
        # Hide a change that depends on another, since the two are decided together.
        log = [change for change in reversed(changes) if not change.follows]
        log.sort(key=lambda change: change.status not in WAITING)
        rows = [*map(_row, log)]
        shown = (n for n, row in enumerate(matching(rows, search)) if row.value.id == stay_on)
        picker = Picker(
            "Harness", rows, _KEYS, preview=_show, cursor=next(shown, cursor), search=search
        )
        picker.nothing = "Agents have learned nothing here yet."
        picker.news = outcome
        if not (picked := await chat.ask_without_typeahead(picker)):
            return
        # After a decision on a waiting change, select the next one.
        search, cursor = picker.search, picker.cursor
        stay_on = "" if picked[1].status in WAITING else picked[1].id
        try:
            if done := await _decide(chat, *picked):
                chat.note(done)
            outcome = [styled(done, GOOD)]
        except HamesError as error:
            outcome = [styled(str(error), BAD)]


async def _decide(chat: Chat, key: str, change: Change) -> str:
    """Approve, reject or roll back a change. Return a summary, or "" if the user backs out."""
    (action, done) = _ACTIONS[key]
    reason = None
    if action == "reject":
        question = Question(f"Reject: {change.summary}", "Why? You may leave this empty.")
        if (reason := await chat.ask(question)) is None:
            return ""
    decision = Decision(action, change.id, person(chat.link.env), reason or "")
    while objection := await _submit(chat.link, decision):
        why = change.quarantine if objection.hold == "quarantine" else ""
        why = why or re.sub(r"(?<=\.) [^.]* --(force|clear)\b[^.]*\.$", "", objection.why)
        if not await chat.ask_without_typeahead(Confirm(change.summary, why, _YES[objection.hold])):
            return ""
        decision = replace(decision, despite=(*decision.despite, objection.hold))
    return f"{done}: {change.summary}."


async def _submit(link: Link, decision: Decision) -> Objection | None:
    if link.has_host:
        answer = await link.call("harness.decide", decision=decision)
    else:  # do not start a host just for a review
        given = await link.root_opening()
        answer = await link.desk.call(
            "harness.decide", cwd=given.cwd, settings=given.settings, decision=decision
        )
    return Objection(**answer) if answer else None


def _row(change: Change) -> Row:
    glyph, style = _MARKS.get(change.status, ("·", DIM))
    state = column(f"{glyph} {change.status.replace('_', ' ')}", 15, style)
    right = [styled(f"{change.scope} {labels.age(change.time):>4}", DIM)]
    return Row(
        change, [state, styled(change.summary)], right, f"{change.id} {change.entry.content}"
    )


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

    def draw(width: int, height: int) -> list[StyledLine]:
        lines: list[StyledLine] = []
        for name, text in facts.items():
            label = [column(name, 12, BAD if name == "Quarantine" else DIM)]
            if text:
                lines += paragraphs(text, width, first=label)
        for each in change.evidence:
            lines.append(
                [column("Evidence", 12, DIM), styled(f"{each.session}:{each.seq}", ACCENT)]
            )
            if each.text:
                lines += paragraphs(each.text, width, first=[styled(" " * 12)])
        return [*lines, [], *blocks.diff(change.diff, width)]

    return draw
