"""Ask a model what a trajectory teaches, and validate the edits that it proposes."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from hames.config import HamesError, Redactor, UsageError
from hames.harness.changes import Edit, with_edits
from hames.harness.entries import (
    KINDS,
    Entry,
    Kind,
    Scope,
    fresh_id,
    kind_of,
    validated,
    without_secrets,
)
from hames.harness.ranking import Ranker
from hames.harness.store import find, twin
from hames.harness.trajectory import Trajectory
from hames.wire.schema import parse_answer
from hames.wire.text import clip, encodable, one_line

MOST_EDITS = 8
_FIELDS = ("title", "content", "description", "code", "check")


class _ProposedEdit(msgspec.Struct):
    evidence: list[int]
    action: Literal["create", "update", "delete"] = "create"
    kind: str | None = None
    id: str | None = None
    title: str | None = None
    content: str | None = None
    description: str | None = None
    code: str | None = None
    check: str | None = None
    scope: Scope | None = None
    expected: str | None = None


@dataclass
class Refinement:
    edits: list[Edit] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # the reason for each


async def refine(
    trajectory: Trajectory,
    entries: Sequence[Entry],
    ask: Callable[[str], Awaitable[str]],
    check: Callable[[Entry], Awaitable[str]],
    *,
    trigger: str,
    scope: Scope | None = None,
    kinds: Sequence[Kind] = KINDS,
    redactor: Redactor | None = None,
    room: int = 12_000,
) -> Refinement:
    """Return valid edits to `entries`, from one call of `ask`. Nothing is stored.

    `check` returns why a skill's code fails, as `check_skill` does. `scope` is that of new entries,
    if the model is not to choose. `room` is the characters that the entries may take in the prompt.
    """
    prompt = (Path(__file__).parent / "refine.md").read_text("utf-8")
    reply = await ask(
        prompt.format(
            entries=listing(entries, f"{trigger} {trajectory.text}", room),
            record=trajectory.text,
            trigger=trigger,
            most=MOST_EDITS,
            kinds=", ".join(kinds),
        )
    )
    try:
        answer = parse_answer(encodable(reply), {"type": ["object", "array"]})
        proposals = answer.get("edits") if isinstance(answer, dict) else answer
        if not isinstance(proposals, list):
            raise ValueError("it has no list of edits")
    except ValueError as error:
        return Refinement(refused=[f"The refiner's answer is unusable: {error}."])
    rules: dict[str, Any] = {"scope": scope, "kinds": kinds, "redactor": redactor}
    return await validated_edits(proposals, trajectory, entries, check, trigger=trigger, **rules)


async def validated_edits(
    proposals: list[Any],
    trajectory: Trajectory,
    entries: Sequence[Entry],
    check: Callable[[Entry], Awaitable[str]],
    *,
    trigger: str,
    scope: Scope | None,
    kinds: Sequence[Kind],
    redactor: Redactor | None,
) -> Refinement:
    """Turn a model's proposals into edits, and give the reason for each that is refused."""
    made = Refinement()
    if len(proposals) > MOST_EDITS:
        made.refused.append(f"Edits after the first {MOST_EDITS} are left out.")
    for number, raw in enumerate(proposals[:MOST_EDITS], 1):
        try:
            known = with_edits(entries, made.edits)
            edit = _edit(raw, trajectory, known, scope, redactor or Redactor())
            if edit.entry.kind not in kinds:
                raise UsageError(f"Entries of the kind {edit.entry.kind} are switched off.")
            if edit.after and edit.after.code and edit.before != edit.after:
                if not edit.after.check:
                    raise UsageError(f"Skill {edit.after.title!r} has code, but no check.")
                if failure := await check(edit.after):
                    raise HamesError(failure)
                edit.checked = True
        except HamesError as error:
            made.refused.append(without_secrets(f"Edit {number} is refused: {error}"))
            continue
        earlier = next((each for each in made.edits if each.entry.id == edit.entry.id), None)
        if earlier:  # one edit for each entry
            made.edits.remove(earlier)
            edit.before = earlier.before
            edit.evidence = tuple(dict.fromkeys(earlier.evidence + edit.evidence))
            edit.checked |= earlier.checked and earlier.after == edit.after
        if edit.before != edit.after:
            made.edits.append(edit)
    for edit in made.edits:
        edit.trigger = one_line(without_secrets(trigger), 300)
        edit.quarantine = trajectory.suspicion
    return made


def _edit(
    raw: Any,
    trajectory: Trajectory,
    known: list[Entry],
    scope: Scope | None,
    redactor: Redactor,
) -> Edit:
    try:
        proposed = msgspec.convert(raw, _ProposedEdit, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{error}.") from None
    if not proposed.evidence:
        raise UsageError("It cites no evidence.")
    if missing := [seq for seq in proposed.evidence if seq not in trajectory.lines]:
        raise UsageError(f"It cites line {missing[0]} as evidence, which is not in the record.")
    given = {name: value for name in _FIELDS if (value := getattr(proposed, name)) is not None}
    before: Entry | None
    if proposed.action == "create":
        kind = kind_of(proposed.kind or "")
        blank = Entry(kind, "", "", fresh_id(kind[0]), scope or proposed.scope or "session")
        after = validated(replace(blank, **given), redactor)
        if before := twin(known, after) or _find_duplicate(known, after):
            kept = {name: value for name, value in given.items() if value and name != "title"}
            same = _words(before.content) == _words(after.content) and not after.code
            after = before if same else validated(replace(before, **kept), redactor)
    else:
        before = find(known, proposed.id or proposed.title or "", "An update or deletion needs one")
        after = (
            validated(replace(before, **given), redactor) if proposed.action == "update" else before
        )
    return Edit(
        before=before,
        after=None if proposed.action == "delete" else after,
        evidence=tuple(map(trajectory.cite, list(dict.fromkeys(proposed.evidence))[:10])),
        expected=one_line(without_secrets(redactor.text(proposed.expected or "")), 300),
    )


def _words(text: str) -> list[str]:
    return [word.strip(".,;`'\"") for word in text.casefold().split()]


def _find_duplicate(known: Sequence[Entry], new: Entry) -> Entry | None:
    """Find an entry that says the same under another title. Different numbers make it distinct."""
    words = set(_words(new.content))
    for entry in known if len(words) >= 4 else ():
        if entry.kind == new.kind and entry.code == new.code:
            theirs = set(_words(entry.content))
            close = len(words & theirs) >= 0.8 * len(words | theirs)
            if close and not re.search(r"\d", "".join(words ^ theirs)):
                return entry
    return None


def listing(entries: Sequence[Entry], about: str, room: int) -> str:
    lines: list[str] = []
    for entry in dict.fromkeys([*Ranker(entries).best(about), *reversed(entries)]):
        line = f"## {entry.id} ({entry.kind}, {entry.scope})\n{clip(entry.text, 2500)}"
        if (room := room - len(line)) < 0:
            return "\n".join([*lines, f"({len(entries) - len(lines)} more are left out.)"])
        lines.append(line)
    return "\n".join(lines) or "(none)"
