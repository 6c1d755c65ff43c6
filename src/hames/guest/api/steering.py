"""The session's own compaction and goal."""

from typing import Any

from hames.guest.link import link


class Compact:
    """await compact.run("keep the failing test names") summarises your context after this cell.

    It also happens by itself when the context fills. Variables and `history` are untouched.
    """

    async def run(self, instructions: str = "") -> None:
        await link.ask("compact", instructions=instructions)
        link.notes.append("Your context will be compacted before your next turn.")


class Goal:
    """The goal that the user set. The host keeps you working until it is complete or blocked.

    await goal.get()            # its text, status and budget; None if there is no goal
    await goal.complete()       # runs the user's gates, and raises if one fails
    await goal.block(reason)    # you cannot go on without a person; it works without a goal too
    """

    async def get(self) -> dict[str, Any] | None:
        goal: dict[str, Any] | None = await link.ask("goal.get")
        return goal

    async def complete(self) -> None:
        link.notes.append(await link.ask("goal.complete"))

    async def block(self, reason: str) -> None:
        link.notes.append(await link.ask("goal.block", reason=reason))


compact = Compact()
goal = Goal()
