"""The session and the prompt that a front end starts with."""

import msgspec

from hames.agent import Attachment, Opening
from hames.config import Home
from hames.host import Client
from hames.journal import catalog
from hames.ui.terminal import warn
from hames.wire.schema import Schema


class Launch(msgspec.Struct):
    """What the user asked for, whichever front end runs it."""

    home: Home
    opening: Opening
    session: str | None = None  # a child to address, in place of the root
    prompt: str = ""
    attachments: tuple[Attachment, ...] = ()
    goal: str | None = None
    goal_budget: int | None = None
    accepts_plan: bool = False
    returns: Schema | None = None

    async def begin(self, client: Client) -> None:
        """Set the goal and send the prompt. Without either, resume unfinished work."""
        if self.goal is not None:
            await client.call("goal", text=self.goal, max_tokens=self.goal_budget)
        accepts = self.accepts_plan and not await _is_accepted(client)
        if accepts:
            schema = {"returns": self.returns} if self.returns and not self.prompt else {}
            await client.call("plan.accept", None, **schema)
        if text := self.prompt or (self.goal and "Work on the goal."):
            if text.startswith("/"):  # perhaps one of the user's own commands
                text = await client.call("expand", text=text)
            message = {"text": text, "attachments": self.attachments, "returns": self.returns}
            await client.call("send", self.session, **message)
        elif not accepts:
            await client.call("resume", self.session)

    def warn_if_name_taken(self, session: str) -> None:
        if (name := self.opening.name) and (others := catalog.namesakes(self.home, name, session)):
            warn(f"Session {others[0]} is named {name!r} too. Use ids, or `hames rename` one.")


async def _is_accepted(client: Client) -> bool:
    """Whether the plan was accepted before, and its work is not done."""
    plan = (await client.status()).plan
    return bool(plan and plan.status == "accepted")
