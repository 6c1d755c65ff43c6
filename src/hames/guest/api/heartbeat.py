"""Prompts that the agent schedules for itself."""

from typing import Any

from hames.guest.link import link

Beat = dict[str, Any]


class Heartbeat:
    """Wakes you with an instruction at set times, after you have ended your turn.

    beat = await rlm_heartbeat.create("Check the training run", interval="5m")
    await rlm_heartbeat.list()      # dicts with id, text, when, paused, owner
    await rlm_heartbeat.update(beat, instruction=None, interval=None, paused=None)
    await rlm_heartbeat.delete(beat)        # or its id. Do so when its purpose is served

    interval also takes "in 30m" or "at 09:00" (once), and cron: "0 9 * * 1-5".
    delivery="steer" does not wait for your turn to end. Missed ticks arrive as one.
    A background job wakes you when it ends, and needs no heartbeat.
    """

    async def create(
        self, instruction: str, interval: str | float = "5m", *, delivery: str = "follow_up"
    ) -> Beat:
        asked = {"instruction": instruction, "interval": _text(interval), "delivery": delivery}
        return dict(await link.ask("heartbeat.create", **asked))

    async def update(
        self,
        beat: Beat | str,
        instruction: str | None = None,
        interval: str | float | None = None,
        paused: bool | None = None,
    ) -> Beat:
        asked = {"instruction": instruction, "interval": _text(interval), "paused": paused}
        return dict(await link.ask("heartbeat.update", id=_id(beat), **asked))

    async def delete(self, beat: Beat | str) -> None:
        await link.ask("heartbeat.delete", id=_id(beat))

    async def list(self) -> list[Beat]:
        return [*await link.ask("heartbeat.list")]


def _id(beat: Beat | str) -> str:
    return str(beat.get("id")) if isinstance(beat, dict) else beat


def _text(interval: str | float | None) -> str | None:
    return f"{interval}s" if isinstance(interval, int | float) else interval


rlm_heartbeat = Heartbeat()
