"""The operations behind `/diff`, and the command as text."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

from msgspec import Meta, Struct

from hames.agent import Hames, Session
from hames.agent.operations import Trait
from hames.base.parsing import regex
from hames.config import UsageError
from hames.features.changes.listing import LAST_TURN, FileChange, Listing
from hames.journal.changes import printable
from hames.wire.text import counted

if TYPE_CHECKING:
    from hames.features.changes.work import Work

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0)]

_TURN = regex(r"(?:--)?turn(?:\s+(?:([0-9]{1,9})|last)(?:\s+|$)|$)", re.I)
_LISTED_AS_TEXT, _SHOWN_AS_TEXT = 100, 20_000  # files, and characters


class FileDiff(Struct):
    file: FileChange
    text: str  # in git's format. Escape its control characters before drawing it
    cut: int = 0  # how many lines are left out at its end


def setup(hames: Hames) -> None:
    hames.operations.add("changes", Trait.QUERY)(_list)
    hames.operations.add("changes.file", Trait.QUERY)(_file)
    hames.command(_command, "diff", "[turn [N]] [PATH]")


async def look(session: Session, turn: int | None, at: Callable[[Work], T]) -> T:
    """Read the tree's changes in a thread, and return what `at` makes of them there."""

    from hames.features.changes.work import opened

    def read() -> T:
        with opened(session.tree.home, session.tree.root.id, turn) as work:
            return at(work)

    return await asyncio.to_thread(read)


def split_turn(text: str) -> tuple[int | None, str]:
    """Take `turn`, `turn last` or `turn N` from the start of a command's text."""
    if found := _TURN.match(text):
        return int(found[1] or LAST_TURN), text[found.end() :]
    return None, text


async def _list(
    session: Session,
    turn: Count | None = None,
    paths: list[str] | None = None,
    offset: Count = 0,
    limit: Count = 1000,
) -> Listing:
    """A page of the changed files. `turn` is None for the whole session, and 0 for the last."""

    def page(work: Work) -> Listing:
        work.narrow(paths or ())
        return work.listing(offset, limit)

    return await look(session, turn, page)


async def _file(
    session: Session, path: str, turn: Count | None = None, limit: Count = 500_000
) -> FileDiff:
    """One file's diff, in whole lines up to `limit` characters. `path` is as it was listed."""

    def compare(work: Work) -> FileDiff:
        if not (change := next((each for each in work.changes if each.name == path), None)):
            raise UsageError(f"{printable(path)} is not among the changed files.")
        comparison = work.compare(change)
        text = session.tree.redactor.text(comparison.readable())
        if len(text) <= limit:
            return FileDiff(comparison.row(), text)
        end = text.rfind("\n", 0, limit) + 1
        return FileDiff(comparison.row(), text[:end], text.count("\n", end))

    return await look(session, turn, compare)


async def _command(session: Session, text: str) -> str:
    """The files that this session changed, or one file's diff"""
    turn, path = split_turn(text)
    listing = await _list(session, turn, [path] if path else None, limit=_LISTED_AS_TEXT)
    if path and listing.total == 1:
        diff = await _file(session, listing.files[0].path, listing.turn, _SHOWN_AS_TEXT)
        rest = how_to_see_all(session.tree.root.id, listing.turn)
        cut = [f"{counted(diff.cut, 'more line')}; {rest}."] if diff.cut else []
        return "\n".join([row_text(diff.file), diff.text.rstrip("\n"), *cut, *listing.notes])
    which = f"turn {listing.turn} " if listing.turn else ""
    hint = [f"/diff {which}PATH shows one."] if listing.total else []
    return "\n".join([listing_text(listing, narrowed=bool(path)), *listing.notes, *hint])


def how_to_see_all(root: str, turn: int | None) -> str:
    which = f" --turn {turn}" if turn else ""
    return f"`hames diff {root}{which}` shows all"


def row_text(file: FileChange) -> str:
    counts = "" if file.added is None else f"  +{file.added} -{file.removed}"
    note = f"  ({file.note})" if file.note else ""
    return f"{file.kind:<8}{printable(file.path)}{counts}{note}"


def heading(listing: Listing, *, narrowed: bool = False) -> str:
    who = f"Turn {listing.turn}" if listing.turn else "This session"
    there = " there" if narrowed else ""
    if not listing.total:
        return f"{who} changed no file{there}." if listing.complete else "No change is on record."
    counts = ""
    if len(listing.files) == listing.total:
        added = sum(file.added or 0 for file in listing.files)
        removed = sum(file.removed or 0 for file in listing.files)
        counts = f", +{added} -{removed}"
    return f"{who} changed {counted(listing.total, 'file')}{there}{counts}:"


def listing_text(listing: Listing, *, narrowed: bool = False) -> str:
    """The heading, and a line for each file. The notes are left to the caller."""
    lines = [heading(listing, narrowed=narrowed), *(f"  {row_text(f)}" for f in listing.files)]
    if more := listing.total - len(listing.files):
        lines.append(f"  and {more:,} more")
    return "\n".join(lines)
