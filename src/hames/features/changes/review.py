"""Have a read-only child review a session's changes, and show the user what it finds."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from hames.agent import Attachment, Hames, Session, inputs, recover
from hames.agent.hooks import Command
from hames.agent.operations import Trait
from hames.agent.prompt import template
from hames.agent.turn import learn_window
from hames.config import HamesError
from hames.features.changes.listing import Listing
from hames.features.changes.showing import Count, heading, listing_text, look, split_turn
from hames.features.contracts import Children
from hames.journal import events as e
from hames.journal import read
from hames.wire.text import clip, counted

if TYPE_CHECKING:
    from hames.features.changes.work import Work

_LISTED = 50  # files that the prompt names
_LONGEST_FILE, _LONGEST_DIFF = 1_000_000, 20_000_000  # characters
_LONGEST_REQUESTS = 6000


class Reviewer(Struct):
    id: str
    name: str
    files: int


def setup(hames: Hames) -> None:
    hames.operations.add("review", Trait.STARTS_HOST | Trait.DURABLE)(_start)
    about = "Have a read-only agent review the changes"
    hames.commands["review"] = Command(_command, "[WHAT TO LOOK FOR]", about, gives_way=True)
    hames.on_event.of(e.Received)(_show_findings)


async def _command(session: Session, text: str) -> str:
    turn, focus = split_turn(text)
    reviewer = await _start(session, focus, turn)
    files = counted(reviewer.files, "changed file")
    return f"{reviewer.name} is reading {files}. Its findings will be shown in this session."


async def _start(
    session: Session, focus: str = "", turn: Count | None = None, model: str | None = None
) -> Reviewer:
    """Start a review of the tree's work. It ends with a `reviewed` event of the root's."""
    root = session.tree.root
    listing, diff = await look(root, turn, lambda work: _material(root, work))
    if not listing.total:
        raise HamesError(" ".join([f"Nothing was reviewed. {heading(listing)}", *listing.notes]))
    requests = await asyncio.to_thread(_requests, root.journal.path, listing.turn)
    prompt = template("review", __file__).format(
        requests="\n".join(f"> {line}" for line in clip(requests, _LONGEST_REQUESTS).split("\n")),
        files="\n".join([listing_text(listing), *listing.notes]),
        focus=focus.strip() and f"Above all, the user wants this looked at: {focus.strip()}\n\n",
    )
    child = await root.tree.part(Children).start_for_user("review", model)
    await learn_window(child)
    attached = await asyncio.to_thread(inputs.store, child, [Attachment("diff", text=diff)])
    child.receive(
        "user", prompt, wakes_stopped=True, attached=attached.description, inputs=attached.inputs
    )
    if not any(_could_go_on(each) for each in root.tree.sessions.values() if each is not child):
        recover(root.tree)  # which has the keeper restart a host that dies
    return Reviewer(child.id, child.name, listing.total)


def _could_go_on(session: Session) -> bool:
    """Whether it has unfinished work or schedules, which a review must not set going."""
    state = session.state
    return bool(state.has_work or state.jobs or state.schedules or state.ended_by_provider)


def _material(root: Session, work: Work) -> tuple[Listing, str]:
    parts = []
    room = _LONGEST_DIFF
    for change in work.changes:
        if room > 0:
            diff = root.tree.redactor.text(work.compare(change).readable())
            parts.append(clip(diff, _LONGEST_FILE, "read the file itself"))
            room -= len(parts[-1])
        else:
            parts.append(f"Left out for its length: {change.name} was {change.kind}.\n")
    return work.listing(limit=_LISTED), "".join(parts)


def _requests(journal: Path, turn: int | None) -> str:
    """What the user asked for and decided by the end of that turn, less what they took back."""
    unread: dict[str, str] = {}
    questions: dict[str, str] = {}
    asked: list[str] = []
    ended = 0
    for event in read(journal):
        if isinstance(event, e.Received) and event.source in ("user", "schedule"):
            unread[event.id] = event.text
        elif isinstance(event, e.Delivered):
            asked += [unread.pop(id) for id in event.ids if id in unread]
        elif isinstance(event, e.Question) and not (event.access or event.topic):
            questions[event.id] = event.text
        elif isinstance(event, e.QuestionClosed) and event.outcome == "answered":
            if question := questions.pop(event.id, ""):
                asked.append(f"The agent asked: {question}\nThe user answered: {event.text}")
        elif isinstance(event, e.Plan) and event.status == "accepted":
            asked.append(f"The plan that the user accepted:\n{event.text}")
        elif isinstance(event, e.Goal):
            asked.append(f"The goal: {event.text}")
        elif isinstance(event, e.Ended) and (ended := ended + 1) == turn:
            break
    return "\n\n".join(dict.fromkeys(asked))


def _show_findings(session: Session, event: e.Received) -> None:
    """A reviewer's answer waits in the root's inbox for its next turn. The user sees it now."""
    if (event.source, event.delivery) == ("answer", "passive"):
        child = session.children.get(event.sender)
        if child and child.state.start.for_user and child.state.outcome:
            session.record(e.Reviewed(child.id, child.state.outcome.status, event.text))
