"""hames itself as the agent of a trial."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from hames.agent import Attachment, Opening
from hames.config import Home, Provider, Settings, saved_keys
from hames.harness import install
from hames.host import Embedded, embed
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.lab.trials.order import Attempt, Failure, OnSpend, Order
from hames.lab.trials.site import Site
from hames.models import Endpoint, Models

# A prompt that cannot fit the window is this model and harness at their limit, not an outage.
_OWN_FAULTS = ("", "model", "overflow")
_LASTING = ("auth", "quota", "unknown_model")


class SharedModels(Models):
    """Serves many trials from the user's real home, so keys stay in memory, and connections,
    rate limits and an embedded server are shared. It outlives each trial's tree.
    """

    def __init__(self, home: Home, env: Mapping[str, str], providers: Mapping[str, Any]) -> None:
        super().__init__(home, env, lambda _: None)
        self.providers = msgspec.convert(providers, dict[str, Provider])
        self.secrets = list(saved_keys(home).values())

    def resolve(self, settings: Settings, name: str | None = None) -> Endpoint:
        return super().resolve(msgspec.structs.replace(settings, providers=self.providers), name)

    async def aclose(self) -> None:
        """A tree is closing."""

    async def shut_down(self) -> None:
        await super().aclose()


def without_headers(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Headers may hold keys, and settings are written to journals and plans."""
    tables = settings.get("providers", {}).items()
    bare = {name: {k: v for k, v in table.items() if k != "headers"} for name, table in tables}
    return dict(settings) | ({"providers": bare} if bare else {})


async def attempt(
    order: Order,
    site: Site,
    prompt: str,
    env: Mapping[str, str],
    models: SharedModels,
    functions: Mapping[str, Callable[..., Any]],
    on_spend: OnSpend,
) -> Attempt:
    denied = []
    retrying: dict[str, str] = {}  # the sessions whose last call failed, and why

    def listener(session: str, event: Event | Delta) -> None:
        if isinstance(event, e.Notice) and event.kind == "retry":
            retrying[session] = event.text
        elif isinstance(event, e.Replied | e.CellEnded):
            retrying.pop(session, None)
        if isinstance(event, e.Replied | e.Charged):
            on_spend(event.usage)
        elif isinstance(event, e.CellEnded) and event.denied:
            denied.append("tried to read a hidden path")

    settings = site.confined(without_headers(order.settings))
    settings |= {"frozen": True, "checkpoints": False}
    if settings.get("wait_for_provider") is None:  # a wait would be scored as the trial's time
        settings["wait_for_provider"] = False
    settings["protect"] = [*order.settings.get("protect", ()), *order.task.protect]
    install(site.home, order.harness)
    opening = Opening(
        cwd=str(site.workspace), settings=settings, id=site.path.name, warm=False, needs_model=False
    )
    async with await embed(site.home, env, opening, listener) as client:
        assert isinstance(client.transport, Embedded)
        tree = client.transport.tree
        tree.models = models
        tree.redactor.add(models.secrets)
        tree.functions.update(functions)
        tree.endpoint(None)
        context = [Attachment("context", text=order.task.context)] if order.task.context else None
        await client.call("send", text=prompt, attachments=context)
        await client.wait()
    result = await client.wait()  # closing checks the protected paths once more
    for session in tree.sessions:
        models.forget(session)
    failure, text = _failure(result.status, result.failure), result.text
    if result.status == "limit" and tree.root.id in retrying:  # an outage used up its time
        failure, text = "provider", f"{retrying[tree.root.id]} {text}"
    return Attempt(
        status=result.status,
        text=text,
        failure=failure,
        fatal=result.failure in _LASTING,
        usage=result.usage,
        turns=result.turns,
        tampering=(*denied[:1], *(f"changed {path}" for path in result.tampered)),
    )


def _failure(status: str, kind: str) -> Failure:
    if status != "error" or kind in _OWN_FAULTS:
        return ""
    return "machine" if kind == "machine" else "provider"
