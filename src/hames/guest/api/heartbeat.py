"""Prompts that the agent sets for its own future."""

from typing import Any

from hames.guest.link import link


class Heartbeat:
    """await rlm_heartbeat.create("Check the training run", interval="5m") wakes you regularly."""

    async def create(self, instruction: str, interval: str = "5m") -> dict[str, Any]:
        return dict(await link.ask("heartbeat.create", instruction=instruction, interval=interval))


rlm_heartbeat = Heartbeat()
