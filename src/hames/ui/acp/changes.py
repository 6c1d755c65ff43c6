"""Show the files that a turn or a session changed, as a tool call with their diffs."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from acp import schema

from hames.config import HamesError
from hames.features.changes.listing import Listing
from hames.features.changes.showing import FileDiff, heading, listing_text, split_turn
from hames.host import Client
from hames.journal import Delta, Event, new_id
from hames.journal import events as e
from hames.journal.changes import printable, summary
from hames.ui.acp.blocks import code_block, diff_blocks
from hames.ui.acp.updates import Updates
from hames.wire.text import counted

_MOST_FILES = 30
_LONGEST_DIFF, _LONGEST_IN_ALL = 100_000, 500_000  # characters


class Changes:
    """An event listener that ends each turn with its changes."""

    def __init__(self, client: Client, updates: Updates) -> None:
        self._client, self._updates = client, updates
        self._reading: set[asyncio.Task[None]] = set()
        self._said_unknown = ""

    def __call__(self, session: str, event: Event | Delta) -> None:
        if not isinstance(event, e.Changed):
            return
        if event.files:
            self.show_turn(event, with_diffs=True)
        elif event.unknown and event.unknown != self._said_unknown:
            self._said_unknown = event.unknown
            self._updates.notice(summary(event))

    def show_turn(self, event: e.Changed, *, with_diffs: bool) -> None:
        title, _, listed = summary(event, _MOST_FILES).partition("\n")
        id = f"changes-{event.seq}"
        self._updates.start(id, title.rstrip(":"), "edit", "completed", [code_block(listed)])
        if with_diffs:
            paths = list(event.files)[:_MOST_FILES]
            task = asyncio.create_task(self._add_diffs(id, listed, paths, event.turn))
            self._reading.add(task)
            task.add_done_callback(self._reading.discard)

    async def run_command(self, text: str) -> None:
        """Answer /diff."""
        turn, path = split_turn(text.strip())
        wanted = {"turn": turn, "paths": [path] if path else None, "limit": _MOST_FILES}
        listing = await self._client.get(Listing, "changes", **wanted)
        title = heading(listing, narrowed=bool(path))
        if not listing.files:
            self._updates.say(" ".join([title, *listing.notes]))
            return
        listed = "\n".join([*listing_text(listing).split("\n")[1:], *listing.notes])
        id = new_id()
        self._updates.start(id, title.rstrip(":"), "edit", "completed", [code_block(listed)])
        await self._add_diffs(id, listed, [file.path for file in listing.files], listing.turn)

    async def wait(self) -> None:
        """Wait until the diffs so far are among the updates."""
        if self._reading:
            await asyncio.wait(self._reading)

    def stop(self) -> None:
        for task in self._reading:
            task.cancel()

    async def _add_diffs(
        self, id: str, listed: str, paths: Sequence[str], turn: int | None
    ) -> None:
        diffs: list[Any] = []
        notes = []
        locations = []
        room = _LONGEST_IN_ALL
        for path in paths:
            limit = min(room, _LONGEST_DIFF)
            try:
                diff = await self._client.get(
                    FileDiff, "changes.file", path=path, turn=turn, limit=limit
                )
            except (HamesError, OSError) as error:
                notes.append(f"{printable(path)}: {error}")
                continue
            whole_path = os.path.join(self._updates.cwd, path)
            blocks = list(diff_blocks(whole_path, diff.text, is_new=diff.file.kind == "added"))
            if diff.cut:
                blocks = blocks[:-1]  # half a hunk would show a change that was not made
                lines = counted((diff.file.added or 0) + (diff.file.removed or 0), "changed line")
                notes.append(f"{printable(path)}: too long to show in full ({lines}).")
            elif not blocks and diff.file.note:
                notes.append(f"{printable(path)}: {diff.file.note}.")
            room -= len(diff.text) if blocks else 0
            diffs += blocks
            if diff.file.kind != "deleted":
                locations.append(schema.ToolCallLocation(path=whole_path))
        if notes:
            which = f" --turn {turn}" if turn else ""
            notes.append(f"`hames diff {self._client.root}{which}` has all that is kept.")
        content = [code_block("\n".join([listed, *notes])), *diffs]
        self._updates.change(id, status="completed", content=content, locations=locations)
