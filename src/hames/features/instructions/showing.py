"""Put instruction files into the context, which only grows: in the preface, or later in notes.

The context itself says what has been shown, so that holds across restarts, forks and rewinds.
"""

import asyncio
import os
import re
from collections.abc import Sequence
from pathlib import Path

from hames.agent import Session
from hames.agent.cells import CellMedia
from hames.agent.hooks import Delivery, FinishedCell
from hames.agent.policy import message_limit
from hames.base.parsing import regex
from hames.features.contracts import places_of
from hames.features.instructions import reach
from hames.features.instructions.files import Rules, Search
from hames.harness.places import Places
from hames.journal import BYTES_PER_TOKEN, host_note
from hames.models import User
from hames.wire.text import clip, encodable, one_line

_MOST_ROOM = 40_000
_HEADING_ROOM = 1000
_NOTE = regex(r"^<hames>\n((Instructions from [^\n]+, for [^\n]+):\n.*?)\n</hames>$", re.M | re.S)


def standing_rules(session: Session) -> list[str]:
    """The files that hold for all work in the working folder."""
    if not session.settings.instruction_files:
        return []
    places = places_of(session)
    found: dict[str, Path] = {}
    for rules in Search(places).at_start():
        if not rules.globs:
            found.setdefault(rules.text, rules.path)
    _warn(session, places)
    limit = _share(sorted(map(len, found)), _room(session))
    return [
        f"Instructions from {path}:\n{_fitted(session, path, text, limit)}"
        for text, path in found.items()
    ]


async def for_request(session: Session, delivery: Delivery) -> None:
    asked = "\n".join(message.text for message in delivery.messages if message.wakes_stopped)
    if asked and session.settings.instruction_files:
        paths = reach.in_request(asked, session.cwd)
        delivery.ids[:0] = await _tell_rules(session, paths)


async def for_cell(session: Session, cell: FinishedCell) -> None:
    if session.settings.instruction_files:
        diffs = session.part(CellMedia).diffs
        paths = reach.in_cell(cell.code, diffs, session.cwd)
        await _tell_rules(session, paths)


def carried_over(session: Session) -> list[str]:
    """The latest notes, for the next context. Any other comes again when work reaches it."""
    notes: dict[str, str] = {}
    for message in reversed(session.view.messages):
        for note, heading in _NOTE.findall(message.text) if isinstance(message, User) else ():
            notes.setdefault(heading, note)
    room = session.window * BYTES_PER_TOKEN // 16
    kept = []
    for note in notes.values():
        if len(note) <= room:
            room -= len(note)
            kept.append(host_note(note))
    return kept


async def _tell_rules(session: Session, paths: Sequence[Path]) -> list[str]:
    """Send the rules for these paths that the model lacks. Returns the notes' ids."""
    if not paths:
        return []
    room = min(_room(session), message_limit(session.settings, session.window) - _HEADING_ROOM)
    limit = room = max(room, _HEADING_ROOM)
    places = places_of(session)
    found = await asyncio.to_thread(_rules_for, places, paths)
    _warn(session, places)
    ids = []
    for rules in found:
        where = ", ".join(rules.globs) or "work"
        heading = f"Instructions from {rules.path}, for {one_line(where, 200)} in {rules.folder}"
        note = f"{heading}:\n{_fitted(session, rules.path, rules.text, limit)}"
        if _was_told(session, note):
            continue
        if room <= 0:  # it is shown when work next reaches it
            note = f"Read {rules.path} before {one_line(where, 200)} in {rules.folder}."
        if room > 0 or not _was_told(session, note):
            ids.append(session.tell(note, "passive"))
        room -= len(note)
    return ids


def _rules_for(places: Places, paths: Sequence[Path]) -> list[Rules]:
    """The rules that hold for these paths and are not in the preface, widest first."""
    search = Search(places)
    start = search.at_start()
    found = [rules for rules in start if rules.globs]
    folders = {each for path in paths for each in (path, *path.parents)}
    for folder in sorted(folders - set(places.up_to_root)):
        if folder.is_relative_to(places.root) and os.path.realpath(folder) == str(folder):
            found += search.in_folder(folder)
    standing = {rules.text for rules in start if not rules.globs}
    needed = (r for r in found if r.text not in standing and any(map(r.covers, paths)))
    unique: dict[tuple[str, Path], Rules] = {}
    for rules in needed:
        unique.setdefault((rules.text, rules.folder), rules)
    return list(unique.values())


def _was_told(session: Session, note: str) -> bool:
    note = session.tree.redactor.text(encodable(note))  # as the journal has it
    said = [message.text for message in session.view.messages if isinstance(message, User)]
    said += [message.text for message in session.state.inbox.values()]
    return any(note in text for text in said)


def _room(session: Session) -> int:
    return min(_MOST_ROOM, session.window * BYTES_PER_TOKEN // 5)


def _share(lengths: Sequence[int], room: int) -> int:
    """The length to cut texts to, shortest first: each leaves what it does not need to the rest."""
    for done, length in enumerate(lengths):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return _MOST_ROOM


def _fitted(session: Session, path: Path, text: str, limit: int) -> str:
    if len(text) > limit and not session.parent:
        warning = f"{path} is cut to {limit:,} characters to fit."
        session.notice(encodable(warning), "warning", once=True)
    return clip(text, limit, "read the file")


def _warn(session: Session, places: Places) -> None:
    for problem in places.problems[:10]:
        session.tree.root.notice(encodable(problem), "warning", once=True)
