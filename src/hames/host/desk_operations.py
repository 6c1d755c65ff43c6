"""All that a client can ask of a desk. An operation that answers with a list sends it in parts."""

import asyncio
import contextlib
import hashlib
import itertools
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from hames.agent.operations import Table, Trait
from hames.base.waiting import in_thread
from hames.config import Home, Settings, UsageError, load_settings
from hames.features.instructions.commands import Prompt, all_prompts
from hames.features.learning.review import Decision, Objection, decide
from hames.harness import Harness
from hames.harness.places import Places
from hames.host import accounts
from hames.host.connecting import visit
from hames.host.extensions import try_extensions
from hames.journal import Event, Folder, State, catalog, load, read, read_branch_back


class RequestContext(NamedTuple):
    home: Home
    env: Mapping[str, str]
    send: Callable[[Iterable[object]], Awaitable[None]]  # it iterates in a thread

    def journal(self, root: str, session: str) -> Path:
        return Folder.of(self.home, root).existing(session)


operations = Table[RequestContext]()


@operations.add("sessions", Trait.QUERY)
async def _sessions(context: RequestContext, children: bool = True) -> None:
    """Sends the catalog's rows."""
    await context.send(await asyncio.to_thread(catalog.sessions, context.home, children=children))


@operations.add("sessions.stamp", Trait.QUERY)
async def _stamp(context: RequestContext, joined: list[str], opened: list[str]) -> str:
    """A cheap hash that changes whenever the answer of `sessions` may.

    It leaves out the `joined` trees, which the client hears from. In those that were `opened` when
    last listed, any journal may grow; in the others, the root's does first.
    """

    def stamp() -> str:
        sizes: dict[str, object] = {}
        with contextlib.suppress(OSError):
            for root in sorted(set(os.listdir(context.home.sessions)).difference(joined)):
                folder = f"{context.home.sessions}/{root}"
                with contextlib.suppress(OSError):
                    sizes[root] = os.stat(f"{folder}/{root}.jsonl").st_size
                    if root in opened:
                        total = sum(entry.stat().st_size for entry in os.scandir(folder))
                        sizes[root] = (total, catalog.is_open(context.home, root))
        return hashlib.sha256(ascii(sizes).encode()).hexdigest()

    return await asyncio.to_thread(stamp)


@operations.add("find", Trait.QUERY)
async def _find(context: RequestContext, name: str) -> catalog.Found:
    return await asyncio.to_thread(catalog.find, context.home, name)


@operations.add("name.check", Trait.QUERY)
async def _check_name(context: RequestContext, name: str, root: str = "") -> None:
    """Refuses a name that any root but this one has."""
    await asyncio.to_thread(catalog.require_free_name, context.home, name, root)


@operations.add("states", Trait.QUERY)
async def _states(context: RequestContext, root: str, session: str | None = None) -> None:
    """Sends the id and state of one session, or of all in the tree, deleted children too."""
    first = context.journal(root, session or root)

    def state_of(path: Path) -> tuple[str, State]:
        return path.stem, load(path).state

    await context.send(map(state_of, [first] if session else Folder(first.parent).journals()))


@operations.add("account", Trait.QUERY)
async def _account(
    context: RequestContext, root: str, session: str | None = None
) -> accounts.Account:
    return await asyncio.to_thread(accounts.account_of, context.home, root, session)


@operations.add("news")
async def _news(context: RequestContext, cwd: str, mark: bool = True) -> accounts.News:
    return await asyncio.to_thread(accounts.news, context.home, context.env, Path(cwd), mark=mark)


@operations.add("seen", Trait.REPEATABLE)
async def _seen(context: RequestContext, root: str) -> None:
    """The user has seen how this tree stands, so that is no news."""
    context.journal(root, root)
    catalog.mark_seen(context.home, root)


@operations.add("events", Trait.QUERY)
async def _events(context: RequestContext, root: str, session: str) -> None:
    """Sends every event, on all branches."""
    await context.send(read(context.journal(root, session)))


@operations.add("history", Trait.QUERY)
async def _history(context: RequestContext, root: str, session: str, limit: int = 200) -> None:
    """Sends the last events of the current branch."""

    def last(path: Path) -> list[Event]:
        folded = load(path)
        events = read_branch_back(path, folded.size, folded.state)
        return list(itertools.islice(events, limit))[::-1]

    await context.send(await asyncio.to_thread(last, context.journal(root, session)))


@operations.add("visit")
async def _visit(
    context: RequestContext,
    root: str,
    session: str,
    op: Literal["rename", "stop"],
    args: dict[str, Any],
) -> Any:
    """Run a tree's operation that starts no work, without starting a background host."""
    context.journal(root, session)
    async with visit(context.home, context.env, root) as client:
        return await client.call(op, session, **args)


_Flags = dict[str, Any] | None


async def _prompts_in(context: RequestContext, cwd: str, settings: _Flags) -> dict[str, Prompt]:
    chosen = msgspec.convert(settings or {}, Settings)
    return await asyncio.to_thread(
        all_prompts, Places(context.home, Path(cwd), context.env, chosen)
    )


@operations.add("skills", Trait.QUERY)
async def _prompts(context: RequestContext, cwd: str, settings: _Flags = None) -> None:
    """Sends the name and description of each skill, template and command file for `cwd`."""
    found = await _prompts_in(context, cwd, settings)
    await context.send((name, prompt.about) for name, prompt in found.items())


@operations.add("skills.prompt", Trait.QUERY)
async def _fill_prompt(
    context: RequestContext, cwd: str, name: str, request: str = "", settings: _Flags = None
) -> str:
    """The message that /NAME REQUEST sends."""
    if prompt := (await _prompts_in(context, cwd, settings)).get(name):
        return prompt.fill(request)
    raise UsageError(f"There is no skill {name!r}, nor such a command, in {cwd}.")


@operations.add("providers", Trait.QUERY)
async def _providers(context: RequestContext, cwd: str, settings: _Flags = None) -> list[str]:
    """The providers that extensions add for `cwd`. It loads them, as a host would."""
    whole = load_settings(context.home, Path(cwd), settings or {})[0]
    return list(try_extensions(context.home, whole, Path(cwd))[0])


@operations.add("harness.log", Trait.QUERY)
async def _log(context: RequestContext, cwd: str) -> None:
    """Sends every change that concerns `cwd`, oldest first."""
    await context.send(
        await asyncio.to_thread(Harness(context.home, Path(cwd), env=context.env).log)
    )


@operations.add("harness.decide")
async def _decide(
    context: RequestContext, cwd: str, settings: dict[str, Any], decision: Decision
) -> Objection | None:
    """Decide on a change as a host would that had this folder and these flags."""
    whole = load_settings(context.home, Path(cwd), settings)[0]
    store = Harness(context.home, Path(cwd), env=context.env, settings=whole)
    return await in_thread(lambda: decide(store, decision))  # the desk must not exit midway
