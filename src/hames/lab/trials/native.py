"""hames itself as the agent of a trial."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from hames.agent import Attachment, Opening, open_tree
from hames.agent.requests import caller
from hames.config import Home, Provider, Settings, saved_secrets
from hames.features.contracts import Failures
from hames.harness import install
from hames.host import Client, Embedded
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.lab.environments import Agent
from hames.lab.extensions import for_trial
from hames.lab.trials.folders import TrialFolder
from hames.lab.trials.lessons import lessons_of
from hames.lab.trials.spec import Attempt, Failure, OnSpend, TrialSpec
from hames.lab.trials.tally import Tally
from hames.models import Endpoint, Models, Usage
from hames.models.presets import ProviderFunction

# A prompt that cannot fit the window is this model and harness at their limit, not an outage.
_OWN_FAULTS = ("", "model", "overflow")
_LASTING = ("auth", "quota", "unknown_model")


class SharedModels(Models):
    """Model access shared by many trials, from the user's real home.

    Keys stay in memory, and connections, rate limits and an embedded server are shared. It outlives
    each trial's tree.
    """

    def __init__(
        self,
        home: Home,
        env: Mapping[str, str],
        providers: Mapping[str, Any],
        functions: Mapping[str, ProviderFunction] = {},
    ) -> None:
        super().__init__(home, env, lambda _: None, functions)
        self.providers = msgspec.convert(providers, dict[str, Provider])
        self.secrets = saved_secrets(home)

    def resolve(self, settings: Settings, name: str | None = None) -> Endpoint:
        return super().resolve(msgspec.structs.replace(settings, providers=self.providers), name)

    async def aclose(self) -> None:
        """Do nothing when one trial's tree closes."""

    async def shut_down(self) -> None:
        await super().aclose()


def without_headers(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Remove provider headers, which may hold keys, from settings bound for journals and plans."""
    tables = settings.get("providers", {}).items()
    bare = {name: {k: v for k, v in table.items() if k != "headers"} for name, table in tables}
    return dict(settings) | ({"providers": bare} if bare else {})


def calling_agent() -> Agent:
    """Return the agent whose cell called the function that is running."""
    session = caller.get()
    name = session.name if session.parent else "the root agent"
    return Agent(session.id, name, lambda: session.state.removed)


class _Waiting:
    """Follows how the root waits for its model, to tell an outage from a trial that was slow."""

    def __init__(self) -> None:
        self._failure = ""  # of its last call
        self._heard: float | None = None  # when a call last began or streamed, if one is under way
        self._silence = 0.0  # at the end of the run

    def follow(self, event: Event | Delta) -> None:
        match event:
            case e.Notice(kind="retry"):
                self._failure = event.text.partition(" Trying again in ")[0]
            case e.Replied() | e.CellStarted():
                self._failure, self._heard = "", None
            case e.CellEnded():
                self._failure, self._heard = "", time.monotonic()
            case e.Delivered() | Delta(kind="text" | "reasoning" | "code"):
                self._heard = time.monotonic()
            case e.Ended() if self._heard:
                self._silence = time.monotonic() - self._heard

    def outage(self, max_time: float | None) -> str:
        if not self._failure and max_time and self._silence > max_time / 2:
            return f"The provider sent nothing for {self._silence:.0f} s."
        return self._failure


async def attempt(
    spec: TrialSpec,
    dirs: TrialFolder,
    prompt: str,
    env: Mapping[str, str],
    models: SharedModels,
    functions: Mapping[str, Callable[..., Any]],
    on_spend: OnSpend,
) -> Attempt:
    denied = []
    waiting = _Waiting()
    tally = Tally(dirs.path.name, spec.harness, spec.settings)
    answered = False  # the root's last reply ran nothing, and no call has begun since

    def before_call(_: object) -> None:
        nonlocal answered
        if answered:
            answered = False
            on_spend(Usage(), False)

    def listener(session: str, event: Event | Delta) -> None:
        nonlocal answered
        tally.add(session, event)
        if session == dirs.path.name:
            waiting.follow(event)
            if isinstance(event, e.Replied):
                answered = not event.message.calls
        if isinstance(event, e.Replied | e.Charged):
            on_spend(event.usage, answered)
        elif isinstance(event, e.CellEnded) and event.denied:
            denied.append("tried to read a hidden path")

    settings = dirs.confined(without_headers(spec.settings))
    settings |= {"frozen": not spec.learns, "checkpoints": False, "notify": None}
    if settings.get("wait_for_provider") is None:  # a wait would be scored as the trial's time
        settings["wait_for_provider"] = False
    settings.setdefault("other_agents_files", False)  # or they would be an unrecorded factor
    settings["protect"] = [*settings.get("protect", ()), *spec.task.protect]
    install(dirs.home, spec.harness)
    opening = Opening(
        cwd=str(dirs.workspace), settings=settings, id=dirs.path.name, warm=False, needs_model=False
    )
    tree = await open_tree(dirs.home, env, opening, lambda *_: for_trial(spec.extensions), listener)
    async with Client(Embedded(tree)) as client:
        tree.models = models
        tree.hooks.before_call(before_call)
        tree.syncer.is_needed = False
        tree.redactor.add(models.secrets)
        models.redactors.add(tree.redactor)
        for name, function in functions.items():
            tree.hooks.function(function, name)
            tree.hooks.functions[name].__doc__ = function.__doc__  # it shows the use already
        tree.endpoint(None)
        context = [Attachment("context", text=spec.task.context)] if spec.task.context else None
        await client.call("send", text=prompt, attachments=context)
        await client.wait()
    result = await client.wait()  # closing checks the protected paths once more
    for session in tree.sessions:
        models.forget(session)
    lessons = lessons_of(tree) if spec.learns else ()
    failure: Failure = ""
    if result.status == "error" and result.failure not in _OWN_FAULTS:
        failure = "machine" if result.failure == "machine" else "provider"
    text = result.text
    if result.status == "limit" and (outage := waiting.outage(tree.settings.max_time)):
        failure = "provider"
        text = f"{outage} The trial's time ran out meanwhile."
    if broken := tree.part(Failures):  # the trial did not measure what the variant says
        failure = "machine"
        text = broken[0]
    return Attempt(
        status=result.status,
        text=text,
        failure=failure,
        fatal=bool(broken) or result.failure in _LASTING,
        usage=result.usage,
        turns=result.turns,
        tampering=(*denied[:1], *(f"changed {path}" for path in result.tampered)),
        used=dict(tally.used) | ({"lessons": len(lessons)} if lessons else {}),
        versions=tally.versions,
        lessons=lessons,
    )
